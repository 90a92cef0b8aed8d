"""The sampler against exact posteriors: each move alone, and all together."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import sbmjax as sbm
from benchmarks import calibration
from sbmjax.estimators.gibbs import groups, jumps, merge_split, recall, run, sweeps, walk
from sbmjax.estimators.gibbs.diagnostics import mixing
from sbmjax.estimators.gibbs.landscape import Landscape
from sbmjax.estimators.gibbs.schedule import schedule
from sbmjax.models.densities import log_joints
from tests import oracles

KEY = jax.random.key(0)
EDGES = np.array([(0, 1), (1, 2), (0, 2), (2, 3), (3, 4)])  # node 5 has none
LISTED = oracles.partitions(6)
PLAIN = sbm.Graph.from_edges(EDGES, 6)
DIRECTED = sbm.Graph.from_edges([*EDGES, (1, 0)], 6, directed=True).hide([(0, 3), (2, 3)])
COUNTED = sbm.Graph.from_edges(EDGES, 6, weights=[3, 1, 2, 1, 2])


def exact(model, graph):
    return softmax(np.asarray(jax.jit(log_joints, static_argnums=3)(model, graph, LISTED, 6), float))


def tally(draws):
    return (oracles.codes(draws)[..., None] == oracles.codes(LISTED)).sum(-2)


def remembering(landscape, partitions):
    """With the blocks under other names than a chain's."""
    labels = jnp.pad(landscape.width - 1 - np.minimum(partitions, landscape.width - 1), ((0, 0), (0, 4)))
    draws = jax.vmap(lambda labels: walk.Draw.of(landscape, landscape.chain(labels)))(labels.astype(jnp.int32))
    return recall.Memory.of(draws.labels, draws.digest, draws.score)


def p_value_after_moving(model, graph, name, count=12_000):
    """Exact draws must stay exact, over whole partitions. Being independent, they allow a plain chi-squared test."""
    probs, width, rng = exact(model, graph), min(model.blocks.max_components(6), 6), np.random.default_rng(0)
    starts = LISTED[rng.choice(len(LISTED), count, p=probs)]
    starts = np.take_along_axis(rng.permuted(np.tile(np.arange(width), (count, 1)), axis=1), starts, 1)
    memberships = rng.dirichlet(np.full(width, 4), (width, 6))

    @jax.jit
    def move_all(starts):
        plan, ordered = schedule(graph, 4, 2)
        landscape, _ = Landscape.of(model, ordered, width, 6)
        move = {
            "sweep": lambda chain, key: sweeps.sweep(
                landscape, plan, jax.random.key_data(key)[0] % 2 == 0, chain, sweeps.Tuning.first(), key
            )[0],
            "merge_split": partial(merge_split.merge_split, landscape),
            "groups": partial(groups.move_group, landscape, remembering(landscape, LISTED[[0, 1, 5, 20, 70, 5]])),
            "recall": partial(recall.recall, landscape, remembering(landscape, LISTED[[*range(0, 203, 3), 0, 0, 9]])),
            "jump": partial(jumps.jump, landscape, jumps.Destinations.of(memberships, jnp.arange(1, width + 1), KEY)),
        }[name]

        def moved(start):
            chain = landscape.chain(jnp.pad(start[0][plan.order], (0, 4)).astype(jnp.int32))
            chain, _ = jax.lax.scan(lambda chain, key: (move(chain, key), None), chain, jax.random.split(start[1], 4))
            return chain.labels[jnp.argsort(plan.order)]

        return jax.lax.map(moved, (starts, jax.random.split(KEY, count)))

    ends = move_all(starts)
    assert np.mean(oracles.codes(ends) != oracles.codes(starts)) > 0.1
    counts, common = tally(ends), probs * count >= 10
    assert not counts[probs == 0].any()
    lumped = [np.append(values[common], values[~common].sum() + 10) for values in (counts, probs * count)]
    return stats.chisquare(*lumped).pvalue


WINDOW = sbm.SizeWindow(3, width=0.2)
MOVES = [
    ("sweep", sbm.BlockModel(edge_prior=(1, 2)), DIRECTED),
    ("sweep", sbm.PlantedPartition(0.6, 0.3, sbm.FixedSizes([3, 3], [1, 2, 3], [2, 2, 2])), PLAIN),
    ("merge_split", sbm.DegreeCorrected(), COUNTED),
    ("groups", sbm.PlantedPartition(blocks=range(1, 5)), PLAIN),
    ("jump", sbm.BlockModel(WINDOW), PLAIN),
    ("recall", sbm.BlockModel(), PLAIN),
]


@pytest.mark.parametrize(("name", "model", "graph"), MOVES, ids=[move[0] for move in MOVES])
def test_each_move_alone_keeps_the_posterior(name, model, graph):
    assert p_value_after_moving(model, graph, name) > 1e-4


def test_recall_is_not_fooled_by_partitions_that_share_a_digest(monkeypatch):
    digest = recall.digest
    for module in recall, walk:
        monkeypatch.setattr(module, "digest", lambda *arguments: digest(*arguments) % 64)
    assert p_value_after_moving(sbm.BlockModel(), PLAIN, "recall") > 1e-4


@pytest.mark.parametrize(
    ("module", "move"),
    [
        (jumps, 4),
        pytest.param(sweeps, 0, marks=pytest.mark.exhaustive),
        pytest.param(merge_split, 2, marks=pytest.mark.exhaustive),
        pytest.param(groups, 3, marks=pytest.mark.exhaustive),
    ],
)
def test_that_check_catches_a_dropped_hastings_term(module, move, monkeypatch):
    monkeypatch.setattr(module, "accepts", lambda uniform, log_odds, _: jnp.log1p(-uniform) < log_odds)
    name, model, graph = MOVES[move]
    assert p_value_after_moving(model, graph, name) < 1e-10


def whole_runs():
    models = sbm.BlockModel, sbm.DegreeCorrected, partial(sbm.PlantedPartition, (2, 1), 0.25)
    priors = None, sbm.Mixture(3, 0.5), WINDOW, sbm.SizeWindow(3, False, 1), sbm.FixedSizes([3, 3], [2, 4], [2, 2, 2])
    for (m, model), (p, prior) in ((model, prior) for model in enumerate(models) for prior in enumerate(priors)):
        yield pytest.param(model(prior), PLAIN, marks=pytest.mark.exhaustive, id=f"{m}-{p}")
    yield pytest.param(sbm.PlantedPartition(1.0, 0.2), PLAIN, marks=pytest.mark.exhaustive, id="certain")
    yield pytest.param(sbm.BlockModel(edges=oracles.Geometric()), COUNTED.hide([(0, 4)]), id="own family, hidden")
    for model, graph in (
        (sbm.DegreeCorrected(), DIRECTED),
        (sbm.BlockModel(edges=sbm.Poisson()), COUNTED),
        (sbm.PlantedPartition(), DIRECTED),
    ):
        yield pytest.param(model, graph, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(("model", "graph"), list(whole_runs()))
@pytest.mark.optimised
def test_frequencies_of_whole_partitions_match_the_exact_ones(model, graph):
    posterior, probs = sbm.fit(model, graph, sbm.Gibbs(draws=1024, effective_draws=1500), key=KEY), exact(model, graph)
    assert posterior.converged
    draws, ess = np.asarray(posterior.distribution.labels), float(posterior.diagnostics["ess"])
    assert np.all(
        abs(tally(draws) / len(draws) - probs)
        <= 4.5 * np.sqrt(probs * (1 - probs) / ess) + 2 / len(draws) * (probs > 0)
    )
    by_count = np.bincount(LISTED.max(1) + 1, probs)[: len(posterior.num_blocks_probs)]
    np.testing.assert_allclose(posterior.num_blocks_probs, by_count, atol=4 * np.sqrt(0.25 / ess))
    np.testing.assert_allclose(posterior.distribution.scores[:50], log_joints(model, graph, draws[:50], 6), atol=1e-4)
    assert np.isfinite(sbm.log_joint(model, graph, posterior.labels))
    found = posterior.credible_set(0.8)
    assert probs[list(map(found.contains, LISTED))].sum() == pytest.approx(
        float(found.mass), abs=4 * np.sqrt(0.16 / ess)
    )
    assert posterior.to_arviz().posterior["labels"].shape == (4, 1024, 6)


def test_an_epoch_carries_over_every_other_draw_and_the_counts_between_them():
    totals, labels = jnp.arange(9.0)[None], jnp.arange(9)[None]
    walks = walk.Walk(None, None, walk.Draw(labels, *[None] * 4), totals, jnp.array([[0, 5]]))
    carried, dropped = run._thinned(walks, 4), run._thinned(walks, 0)
    assert carried.draws.labels[0].tolist() == [1, 3, 5, 7, 0, 2, 4, 6, 8]
    assert carried.block_totals[0].tolist() == [1, 5, 9, 13, 0, 0, 0, 0, 0]
    assert (carried.visits.sum(), dropped.visits.sum(), dropped.block_totals.sum()) == (5, 0, 0)


def test_a_loop_that_stops_during_tuning_gives_proper_probabilities_and_says_so():
    model, estimator = sbm.BlockModel(2), sbm.Gibbs(draws=8, start=[0, 0, 0, 1, 1, 1])
    posterior = estimator.finish(model, PLAIN, estimator.init(model, PLAIN, key=KEY))
    assert (posterior.num_blocks_probs.tolist(), posterior.converged) == ([0, 0, 1], False)


def test_diagnostics_match_known_processes():
    noise = np.random.default_rng(0).standard_normal((4, 4000))
    correlated = noise.copy()
    for step in range(1, 4000):
        correlated[:, step] += 0.8 * correlated[:, step - 1]
    judge = jax.jit(mixing)
    assert judge(noise).ess == pytest.approx(16_000, rel=0.1)
    assert judge(correlated).ess == pytest.approx(16_000 / 9, rel=0.2)
    assert judge(correlated).r_hat < 1.01 < 1.3 < judge(noise + np.arange(4)[:, None]).r_hat
    assert judge(0 * noise + np.arange(4)[:, None]).r_hat > 1000
    assert judge(0 * noise + 3)[:2] == (1, 16_000)


def test_windows_hold_no_edge_and_cover_every_node():
    graph = sbm.as_graph(nx.barabasi_albert_graph(300, 4, seed=0))
    plan, _ = jax.jit(schedule, static_argnums=(1, 2))(graph.padded(320, 500), 16, 8)
    windows = np.split(np.asarray(plan.order), np.asarray(plan.starts)[1 : int(plan.count) + 1])[:-1]
    assert sorted(np.concatenate(windows)) == list(range(300))
    assert all(len(nodes) <= 16 and graph.to_scipy()[nodes][:, nodes].nnz == 0 for nodes in windows)


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_chains_that_disagree_are_not_converged_and_memory_is_fixed():
    # Four cliques can pair up in three ways. The isolated nodes keep any partition from coming up twice.
    graph = nx.ring_of_cliques(4, 15)
    graph.add_nodes_from(range(60, 100))
    model, graph = sbm.PlantedPartition(0.4, 0.001, 2), sbm.as_graph(graph)
    estimator = sbm.Gibbs(draws=16, max_sweeps=30)
    state = first = estimator.init(model, graph, key=KEY)
    landscape, plan = state.setting.moves.landscape, state.setting.moves.plan
    labels = jnp.pad((plan.order[None] // np.array([[30], [15], [30], [15]])) % 2, ((0, 0), (0, plan.window)))
    state = replace(state, walks=state.walks._replace(chain=jax.vmap(landscape.chain)(labels)))
    while not estimator.done(state):
        state = estimator.step(model, graph, state, key=KEY)
    assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, first)
    assert estimator.finish(model, graph, state).status == sbm.Status.NOT_MIXED


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_calibration_beyond_enumeration():
    outcome = calibration.calibrate(sbm.Gibbs(chains=2, draws=64, max_sweeps=1500), 100)
    assert min(outcome["rank p-values"].values()) > 1e-3
    assert abs(outcome["happened"] - outcome["stated"]) < 4 * outcome["error"]


@pytest.mark.exhaustive
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["football", "polbooks"])
def test_chains_from_one_block_and_from_thirty_agree(networks, name):
    graph = sbm.read_graph(networks / name / f"{name}.gml")
    first, second = (sbm.fit(sbm.DegreeCorrected(), graph, sbm.Gibbs(start=start), key=KEY) for start in (1, 30))
    assert np.abs(first.num_blocks_probs - second.num_blocks_probs).sum() / 2 < 0.05
