import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import sbmjax as sbm
from sbmjax.estimators.exact import estimator
from sbmjax.partitions import hamming
from tests import oracles
from tests.oracles import cases, close

KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("float64")


@cases("theory", "posterior")
def test_reference_posteriors(given, expected):
    graph, n, level = sbm.Graph.from_edges(given["edges"], given["n"]), given["n"], 1 - given["alpha"]
    for kind, values in expected.items():
        posterior = sbm.Exact().fit(
            sbm.PlantedPartition(given["p"], given["q"], oracles.size_prior(given["model"], kind)), graph
        )
        assert posterior.log_evidence == close(values["log_evidence"])
        assert {count: posterior.num_blocks_probs.tolist()[int(count)] for count in values["posterior_l"]} == close(
            values["posterior_l"]
        )
        assert posterior.labels.tolist() in values["map"]
        assert posterior.same_block(*np.triu_indices(n, 1)).tolist() == close(values["coclustering"])
        best = posterior.credible_set(1e-9)
        assert (best.size, best.mass / best.size) == (len(values["map"]), close(values["map_mass"]))
        found = posterior.credible_set(level)
        assert found.size == values["credible_size_with_ties"]
        spare = (found.size - values["credible_size"]) * np.exp(found.threshold - posterior.log_evidence)
        assert found.mass - spare == close(values["credible_mass"])


@pytest.mark.parametrize("name", oracles.sampled(oracles.reference_cases("evidence"), "bridge"))
def test_reference_evidence(name):
    case = oracles.reference_cases("evidence")[name]
    expected, n = case["expected"], case["input"]["graph"]["n"]
    for at, components in enumerate(case["input"]["K"]):
        posterior = sbm.fit(*oracles.reference_problem(case, components), sbm.Exact(), key=KEY)
        assert posterior.log_evidence == close(expected["log_evidence"][at], abs=1e-9)
        np.testing.assert_allclose(posterior.same_block(*np.indices((n, n))), expected["coclustering"][at], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "blocks", "by_subsets"),
    [
        ("degree-corrected", None, False),
        pytest.param("planted-mixed", 2, False, marks=pytest.mark.exhaustive),
        pytest.param("planted-known", sbm.Mixture(range(2, 5), 0.5), True, marks=pytest.mark.exhaustive),
        ("planted-known", sbm.SizeWindow(4, width=0.2), True),
    ],
)
def test_every_question_matches_brute_force(name, blocks, by_subsets, monkeypatch):
    monkeypatch.setattr(estimator, "_needs_subsets", lambda *_: by_subsets)
    graph, model = sbm.Graph.from_edges(oracles.BRIDGE), oracles.MODELS[name][0](blocks)
    posterior, listed = sbm.Exact().fit(model, graph), oracles.partitions(6)
    scores = np.array([sbm.log_joint(model, graph, labels) for labels in listed])
    probs = np.exp(scores - logsumexp(scores))
    assert posterior.log_evidence == close(logsumexp(scores))
    assert sbm.log_joint(model, graph, posterior.labels) == close(scores.max())
    np.testing.assert_allclose(
        posterior.num_blocks_probs, np.bincount(listed.max(1) + 1, probs)[: len(posterior.num_blocks_probs)], atol=1e-12
    )
    np.testing.assert_allclose(posterior.same_block(2, np.arange(6)), probs @ (listed == listed[:, 2:3]))
    np.testing.assert_allclose(posterior.membership.sum(1), 1)
    for target, radius in ([0, 0, 1, 1, 2, 2], 0), ([0, 0, 1, 1, 2, 2], 2), ([0, 0, 0, 1, 1, 1], 1):
        assert posterior.mass(target, radius) == close(probs @ [hamming(labels, target) <= radius for labels in listed])
    found = posterior.credible_set(0.97)
    inside = np.array([found.contains(labels) for labels in listed])
    assert (found.size, found.mass) == (inside.sum(), close(probs[inside].sum()))
    assert probs[inside & (scores > found.threshold + 1e-9)].sum() < 0.97 <= found.mass
    ball = posterior.credible_ball(0.9, key=KEY)
    assert posterior.mass(posterior.labels, int(ball.radius)) >= 0.88
    assert [ball.contains(labels) for labels in listed] == [
        hamming(labels, ball.center) <= ball.radius for labels in listed
    ]
    counts = (oracles.codes(posterior.sample(5000, key=KEY))[:, None] == oracles.codes(listed)[None]).sum(0)
    assert min(stats.binomtest(count, 5000, chance).pvalue for count, chance in zip(counts, probs, strict=True)) > 1e-5


def test_edge_probabilities_average_over_all_partitions():
    graph, model, listed = sbm.Graph.from_edges(oracles.BRIDGE), sbm.BlockModel(3, (1, 1)), oracles.partitions(6)
    probs = np.exp([sbm.log_joint(model, graph, labels) for labels in listed])
    cells = [oracles.totals(graph.to_scipy().toarray(), labels)[tuple(sorted(labels[[0, 4]]))] for labels in listed]
    expected = np.average([(edges + 1) / (pairs + 2) for edges, pairs in cells], weights=probs)
    assert sbm.Exact().fit(model, graph).edge_probability(0, 4) == close(expected)


@pytest.mark.parametrize("by_subsets", [False, True])
def test_the_evidence_is_differentiable_in_p_q_and_the_edges(by_subsets, monkeypatch):
    monkeypatch.setattr(estimator, "_needs_subsets", lambda *_: by_subsets)
    matrix = sbm.Graph.from_edges(oracles.BRIDGE).to_scipy().toarray()

    @jax.jit
    def evidence(point):
        model = sbm.PlantedPartition(point[0], point[1], sbm.Mixture(3, point[3]))
        return sbm.Exact().fit(model, sbm.Graph.from_dense(matrix * point[2])).log_evidence

    point, direction = np.array([0.7, 0.2, 0.9, 1.5]), np.array([1.0, -0.5, 0.3, 2.0])
    assert jax.grad(evidence)(point) @ direction == close(
        float(oracles.central_difference(evidence, point, direction)), rel=1e-6
    )
    if by_subsets:
        with pytest.raises(NotImplementedError, match="first derivative"):
            jax.hessian(evidence)(point)


def test_too_large_a_graph_is_refused_at_once(compilations):
    for model, size in (sbm.BlockModel(), 13), (sbm.PlantedPartition(0.5, 0.1, 2), 29), (sbm.DegreeCorrected(2), 10**5):
        with pytest.raises(ValueError, match=r"limit is 12 nodes.*Gibbs"):
            sbm.fit(model, nx.path_graph(size), sbm.Exact(), key=KEY)
    assert not compilations


@pytest.mark.exhaustive
def test_subset_convolution_in_float32_with_extreme_probabilities():
    graph = nx.disjoint_union(nx.complete_graph(9), nx.complete_graph(5))
    graph.remove_edge(0, 1)
    with jax.enable_x64(False):
        for p, q in (1.0, 0.1), (0.99, 0.0):
            model = sbm.PlantedPartition(p, q, 4)
            posterior = sbm.fit(model, graph, sbm.Exact(), key=KEY)
            best = float(sbm.log_joint(model, posterior.graph, posterior.labels))
            assert float(posterior.log_evidence + np.log(posterior.mass(posterior.labels))) == close(best, rel=1e-5)
            assert posterior.credible_set(0.5).contains(posterior.labels)
            assert (posterior.same_block(0, 1) == 0) == (p == 1)
