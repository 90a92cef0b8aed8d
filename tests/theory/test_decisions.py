import itertools

import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import sbmjax as sbm
from sbmjax import theory
from sbmjax.theory import nulls
from tests import oracles
from tests.oracles import cases, close

KEY = jax.random.key(0)
STRONG = sbm.PlantedPartition(0.95, 0.05, sbm.SizeWindow(2))


@cases("theory", "e_value")
def test_e_values(given, expected, float64):
    model = sbm.PlantedPartition(blocks=oracles.size_prior(given["model"], given["prior"]))
    posterior = sbm.fit(model, sbm.Graph.from_edges(given["edges"], given["n"]), sbm.Exact(), key=KEY)
    assert posterior.log_evidence == close(expected["log_evidence"])
    assert theory.e_value(posterior) == close(expected["log_e_erdos_renyi"])
    found, listed = theory.confidence_set(posterior, 1 - given["alpha"], key=KEY), oracles.partitions(given["n"])
    assert "S6" in found.argument
    assert sum(map(found.contains, listed[listed.max(1) < 3])) == expected["confidence_set_size"]


def random_graph(null, density, seed):
    if null == "erdos-renyi":
        return nx.gnp_random_graph(20, density, seed=seed)
    weights = np.linspace(0.3, 1.7, 20)  # under these odds, all graphs with the same degrees are equally likely
    odds = np.outer(weights, weights) * density / (1 - density)
    upper = np.triu(np.random.default_rng(seed).random((20, 20)) < odds / (1 + odds), 1)
    return upper | upper.T


@pytest.mark.parametrize("density", [0.1, 0.6])
@pytest.mark.parametrize("null", ["erdos-renyi", "degrees"])
def test_the_level_holds(null, density, exhaustive):
    graphs = 2000 if exhaustive else 60
    keys = list(jax.random.split(KEY, graphs))
    p_values = [
        theory.test_communities(random_graph(null, density, seed), key=keys[seed], null=null, replicates=9).p_value
        for seed in range(graphs)
    ]
    for level in 0.1, 0.5:
        assert stats.binomtest(int(np.sum(np.array(p_values) <= level)), graphs, level).pvalue > 1e-4


def test_edge_swaps_visit_all_graphs_with_the_same_degrees_equally():
    batch, rng = np.array([[(0, 1), (0, 2), (1, 3), (2, 4), (0, 5)]]).repeat(4000, 0), np.random.default_rng(0)
    for _ in range(60):
        batch = nulls._swapped(batch, 6, rng)
    found = np.unique(np.sort(np.sort(batch) @ [6, 1]), axis=0, return_counts=True)[1]
    graphs = itertools.combinations(itertools.combinations(range(6), 2), 5)
    assert len(found) == sum(
        np.bincount(np.ravel(edges), minlength=6).tolist() == [3, 2, 2, 1, 1, 1] for edges in graphs
    )
    assert stats.chisquare(found).pvalue > 1e-4


@pytest.mark.parametrize("null", ["erdos-renyi", "degrees"])
def test_power(null):
    graphs = [nx.planted_partition_graph(2, 50, 0.25, 0.08, seed=seed) for seed in range(20)]
    assert (
        sum(theory.test_communities(graph, key=KEY, null=null, replicates=39).p_value <= 0.05 for graph in graphs) >= 18
    )
    for graph in nx.empty_graph(1), nx.complete_graph(5), nx.path_graph(2):
        assert theory.test_communities(graph, key=KEY, null=null).p_value == 1


def test_football_is_rejected_in_plain_words(networks):
    graph = sbm.read_graph(networks / "football/football.gml")
    assert "rejects the null hypothesis that every pair" in str(theory.test_communities(graph, key=KEY))
    assert "rejects the null hypothesis that all graphs with these degrees" in str(
        theory.test_communities(graph, key=KEY, null="degrees")
    )


def test_confidence_sets_cover_where_credible_sets_do_not():
    model, truth = sbm.PlantedPartition(0.55, 0.45, sbm.SizeWindow(3, width=1)), np.arange(6) // 2
    credible, confident = [], []
    for seed in range(150):
        posterior = sbm.fit(model, nx.planted_partition_graph(3, 2, 0.55, 0.45, seed=seed), sbm.Exact(), key=KEY)
        credible.append(posterior.credible_set(0.9).contains(truth))
        confident.append(theory.confidence_set(posterior, 0.9, key=KEY).contains(truth))
    assert np.mean(credible) < 0.83 < 0.9 <= np.mean(confident)


@pytest.mark.parametrize(
    ("model", "options", "argument"),
    [
        (STRONG, {}, "S5"),
        (STRONG, {"radius": 1}, "enlarged by 1"),
        (sbm.PlantedPartition(0.95, 0.05, sbm.FixedSizes([7, 7])), {}, "symmetry"),
        (sbm.PlantedPartition(blocks=2), {}, "S6"),
        (sbm.PlantedPartition(blocks=2), {"simulations": 99}, "S7"),
    ],
)
def test_confidence_sets_name_their_argument_and_are_not_trivial(model, options, argument):
    truth = np.arange(14) // 7
    found = theory.confidence_set(sbm.fit(model, nx.barbell_graph(7, 0), sbm.Exact(), key=KEY), 0.9, key=KEY, **options)
    assert argument in found.argument
    assert found.contains(1 - truth)
    assert found.contains(truth ^ (np.arange(14) == 0)) == ("radius" in options)
    assert not found.contains(truth ^ np.isin(np.arange(14), [0, 13]))


def test_approximations_get_no_guarantee_that_needs_the_exact_posterior():
    graph, truth = sbm.as_graph(nx.barbell_graph(7, 0)), np.arange(14) // 7
    exact, drawn = sbm.fit(STRONG, graph, sbm.Exact(), key=KEY), sbm.Posterior.from_draws(STRONG, graph, truth[None])
    assert "S6" in theory.confidence_set(drawn, 0.9, key=KEY).argument
    with pytest.raises(ValueError, match="exact posterior"):
        theory.confidence_set(drawn, 0.9, key=KEY, radius=1)
    assert "exact posterior" in theory.test_num_blocks(drawn, 1).first_kind.reason
    one, two = theory.test_num_blocks(exact, 1), theory.test_num_blocks(exact, 2, odds=4)
    assert (one.rejects, two.rejects) == (True, False)
    assert 0 < two.first_kind.value == close(one.second_kind.value / 2) and one.first_kind.value < 1e-6  # noqa: PT018
    with pytest.raises(ValueError, match="directed=False"):
        theory.test_communities(nx.DiGraph([(0, 1)]), key=KEY)


def test_verify_holds_for_exact_and_fails_for_a_bound_that_is_too_small():
    model = sbm.PlantedPartition(0.9, 0.1, sbm.SizeWindow(2))
    report = theory.verify(model, sbm.Exact(), [8, 10], replicates=2000, key=KEY)
    assert report.holds
    assert report.to_frame().query("quantity == 'wrong labels'")["bound"].between(0.01, 0.5).all()
    assert report.decay["rate"] > 0 < report.decay["bound"]
    assert "too few replicates" in str(report)
    assert not theory.verify(model, sbm.Exact(), 8, replicates=2000, key=KEY, bound=lambda *_, radius: 1e-4).holds


def test_verify_fails_for_an_estimator_that_mislabels_a_node_even_if_it_cannot_be_traced():
    class Careless:
        def fit(self, model, graph, *, key):
            labels = np.array(sbm.Exact().fit(model, graph).labels)
            labels[0] ^= 1
            return sbm.Posterior.from_draws(model, graph, labels[None], capacity=2)

    report = theory.verify(STRONG, Careless(), 10, replicates=12, key=KEY)
    assert set(report.to_frame().query("verdict == 'fails'")["quantity"]) >= {"wrong labels", "wrong point estimate"}


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_verify_holds_for_gibbs():
    model = sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(2))
    report = theory.verify(model, sbm.Gibbs(chains=2, draws=32, max_sweeps=300), 56, replicates=400, key=KEY)
    assert report.holds
    assert 0.01 < report.to_frame().query("quantity == 'wrong labels'")["bound"].item() < 0.5
