import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm
from sbmjax.partitions import hamming
from tests import oracles

KEY = jax.random.key(0)
CLIQUES = sbm.as_graph(nx.ring_of_cliques(3, 8))
TRUTH = np.arange(24) // 8


@pytest.mark.parametrize("name", oracles.sampled(oracles.MODELS, "block-default", "planted-known"))
def test_cliques_are_found_with_the_bound_of_their_memberships(name):
    model = oracles.MODELS[name][0](range(1, 6))
    posterior = sbm.Variational().fit(model, CLIQUES, key=KEY)
    assert posterior.converged
    assert posterior.membership.shape == (24, 5)
    assert np.array_equal(posterior.labels, posterior.membership.argmax(1))
    assert hamming(posterior.labels, TRUTH) == 0
    np.testing.assert_allclose(posterior.membership.sum(1), 1, 1e-6)
    np.testing.assert_allclose(posterior.num_blocks_probs, [0, 0, 0, 1, 0, 0], atol=1e-6)
    bound = sbm.elbo(model, CLIQUES, logits=jnp.log(posterior.membership[:, :3]))
    assert posterior.log_evidence == pytest.approx(float(bound) - np.log(5), rel=1e-6)
    assert np.array_equal(sbm.Variational().fit(model, CLIQUES, key=KEY).membership, posterior.membership)


@pytest.mark.exhaustive
def test_a_users_own_loop_never_lowers_the_bound():
    model, graph, estimator = (
        sbm.BlockModel(),
        sbm.as_graph(nx.karate_club_graph()),
        sbm.Variational(tolerance=0, max_steps=90),
    )
    state, bounds = estimator.init(model, graph, key=KEY), []
    while not estimator.done(state):
        state = estimator.step(model, graph, state, key=KEY)
        bounds.append(float(estimator.finish(model, graph, state).log_evidence))
    assert np.all(np.diff(bounds) > -1e-4)
    assert bounds[-1] == estimator.fit(model, graph, key=KEY).log_evidence


def test_evidence_is_differentiable_at_the_optimum(float64):
    def evidence(point):
        matrix = CLIQUES.to_scipy().toarray() * point[2]
        model = sbm.PlantedPartition(point[0], point[1], blocks=3)
        return sbm.Variational(tolerance=1e-12).fit(model, sbm.Graph.from_dense(matrix), key=KEY).log_evidence

    point, direction = np.array([0.6, 0.2, 0.9]), np.array([1.0, -0.5, 0.3])
    slope = jax.grad(evidence)(point) @ direction
    assert slope == pytest.approx(float(oracles.central_difference(evidence, point, direction)), rel=1e-5)


@pytest.mark.exhaustive
def test_evidence_of_a_sparse_graph_is_differentiable_under_jit():
    def evidence(p):
        return sbm.fit(sbm.PlantedPartition(p, 0.05, blocks=3), CLIQUES, key=KEY).log_evidence

    assert jax.jit(jax.grad(evidence))(0.9) == pytest.approx(84 / 0.9, rel=1e-4)  # 84 pairs inside, all linked


def test_too_small_a_capacity_is_a_status_and_the_door_makes_room():
    estimator = sbm.Variational(capacity=2)
    cramped = estimator.fit(sbm.BlockModel(), CLIQUES, key=KEY)
    assert (cramped.status, cramped.converged, cramped.num_blocks) == (sbm.Status.CAPACITY_REACHED, False, 2)
    assert sbm.fit(sbm.BlockModel(), CLIQUES, estimator, key=KEY).num_blocks == 3
    assert sbm.Variational(capacity=3).fit(sbm.BlockModel(), CLIQUES, key=KEY).converged
    assert estimator.fit(sbm.BlockModel(2), CLIQUES, key=KEY).converged


@pytest.mark.parametrize("name", ["block", "planted", "degree-corrected"])
@pytest.mark.exhaustive
def test_evidence_is_a_lower_bound_on_tiny_graphs(name):
    make, log_marginal = oracles.MODELS[name]
    for seed in range(5):
        graph = sbm.as_graph(nx.gnp_random_graph(5, 0.5, seed=seed))
        exact = oracles.log_evidence(log_marginal, graph.to_scipy().toarray(), 3)
        assert exact - 6 < sbm.fit(make(3), graph, key=KEY).log_evidence <= exact


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbm.Variational(capacity=0), "at least 1"),
        (lambda: sbm.Variational(tolerance=-1), "tolerance"),
        (lambda: sbm.Variational(2).fit(sbm.BlockModel(3), CLIQUES, key=KEY), "capacity=2"),
        (lambda: sbm.fit(sbm.BlockModel(), CLIQUES, sbm.Variational(10**6), key=KEY), "too large"),
        (lambda: sbm.fit(sbm.BlockModel(10**6), CLIQUES, key=KEY), "too large"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
