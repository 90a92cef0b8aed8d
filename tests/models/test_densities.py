import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import entr, logsumexp, softmax

import sbmjax as sbm
from benchmarks import workloads
from sbmjax.models.statistics import Statistics
from tests import oracles
from tests.oracles import BRIDGE, MODELS, TWO_TRIANGLES, central_difference

GRAPH = sbm.Graph.from_edges(BRIDGE, 7)  # the last node is isolated
MATRIX = GRAPH.to_scipy().toarray()
LABELS = np.array([0, 0, 1, 1, 2, 2, 0])
LOGITS = np.random.default_rng(0).normal(size=(7, 3))
CONNECTIVITY = np.array([[0.6, 0.1, 0.3], [0.1, 0.5, 0.2], [0.3, 0.2, 0.8]])


@pytest.mark.parametrize("name", oracles.sampled(MODELS, "block-default", "planted-mixed", "degree-corrected"))
def test_log_joint_sums_to_the_evidence_over_labellings(name, float64):
    make, log_marginal = MODELS[name]
    graph = sbm.Graph.from_edges([(0, 1), (1, 2), (0, 2), (2, 3)], 5)
    evidences = [oracles.log_evidence(log_marginal, graph.to_scipy().toarray(), count) for count in range(1, 6)]
    for blocks, counts in (None, [1, 2, 3, 4, 5]), (3, [3]), ([2, 4], [2, 4]):
        joints = jax.vmap(lambda labels, blocks=blocks: sbm.log_joint(make(blocks), graph, labels))(
            oracles.partitions(5)
        )
        expected = logsumexp([evidences[count - 1] for count in counts]) - np.log(len(counts))
        assert logsumexp(joints) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", oracles.reference_cases("evidence"))
@pytest.mark.exhaustive
def test_reference_evidence(name, float64):
    case = oracles.reference_cases("evidence")[name]
    for components, expected in zip(case["input"]["K"], case["expected"]["log_evidence"], strict=True):
        model, graph = oracles.reference_problem(case, components)
        joints = jax.vmap(sbm.log_joint, (None, None, 0))(model, graph, oracles.partitions(graph.num_nodes))
        assert logsumexp(joints) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", oracles.sampled(MODELS, "block-default", "planted-mixed", "degree-corrected"))
@given(
    linked=st.lists(st.booleans(), min_size=10, max_size=10),
    logits=st.lists(st.floats(-12, 12), min_size=15, max_size=15),
)
def test_elbo_is_below_the_exact_mean_field_bound_and_so_below_the_evidence(name, linked, logits):
    make, log_marginal = MODELS[name]
    graph = sbm.Graph.from_edges(list(itertools.compress(itertools.combinations(range(5), 2), linked)), 5)
    matrix, logits = graph.to_scipy().toarray(), np.reshape(logits, (5, 3))
    labellings, membership = np.array(list(itertools.product(range(3), repeat=5))), softmax(logits, axis=1)
    joints = [log_marginal(matrix, labels) + oracles.log_prob_labels(labels, 3) for labels in labellings]
    exact_bound = membership[np.arange(5), labellings].prod(1) @ joints + entr(membership).sum()
    with jax.enable_x64(True):
        assert sbm.elbo(make(3), graph, logits=logits) <= exact_bound + 1e-9 <= logsumexp(joints) + 2e-9


@pytest.mark.parametrize("name", oracles.sampled(MODELS, "block-default", "planted-mixed", "degree-corrected"))
def test_elbo_is_tight_at_hard_labels(name, x64):
    make, log_marginal = MODELS[name]
    bound = sbm.elbo(make(3), GRAPH, logits=np.where(np.eye(3)[LABELS], 0, -np.inf))
    gap = log_marginal(MATRIX, LABELS) + oracles.log_prob_labels(LABELS, 3) - float(bound)
    sizes, degrees = np.bincount(LABELS), np.bincount(LABELS, MATRIX.sum(1))
    if name == "degree-corrected":  # it gives away the small terms of Stirling's series
        assert gap == pytest.approx(np.log1p(degrees / sizes).sum() / 2, abs=(1 / (12 * sizes)).sum())
    else:
        assert gap == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("name", oracles.sampled(MODELS, "block-default", "planted-mixed", "degree-corrected"))
def test_elbo_gradient_matches_finite_differences(name, x64):
    def bound(logits):
        return sbm.elbo(MODELS[name][0](3), GRAPH, logits=logits)

    direction = np.random.default_rng(1).normal(size=LOGITS.shape)
    slope = float((jax.grad(bound)(LOGITS) * direction).sum())
    with jax.enable_x64(True):
        assert slope == pytest.approx(float(central_difference(bound, LOGITS, direction)), rel=1e-5)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: sbm.log_joint(sbm.PlantedPartition(x[0], x[1]), GRAPH, LABELS), [0.6, 0.2]),
        (lambda x: sbm.elbo(sbm.BlockModel(sbm.Mixture(3, x[2]), (x[0], x[1])), GRAPH, logits=LOGITS), [0.6, 2.0, 1.5]),
        (lambda x: sbm.log_joint(sbm.DegreeCorrected(sbm.Mixture(None, x[0])), GRAPH, LABELS), [0.7]),
        (lambda x: sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS, x), CONNECTIVITY),
        (lambda x: sbm.log_likelihood(sbm.BlockModel(), GRAPH, x, CONNECTIVITY), softmax(LOGITS, axis=1)),
        (lambda x: sbm.log_likelihood(sbm.DegreeCorrected(), GRAPH, LABELS, x), 3 * CONNECTIVITY),
        (lambda x: sbm.log_likelihood(sbm.DegreeCorrected(), GRAPH, LABELS, CONNECTIVITY, propensities=x), [0.4] * 7),
        (lambda x: sbm.elbo(sbm.BlockModel(3, (1, 1)), sbm.Graph.from_dense(x), logits=LOGITS), MATRIX),
        (lambda x: sbm.log_joint(sbm.DegreeCorrected(), sbm.Graph.from_dense(x), LABELS), 0.1 + 0.8 * MATRIX),
    ],
)
def test_gradients_reach_parameters_priors_and_edge_values(function, point, x64):
    point = np.array(point)
    direction = np.random.default_rng(2).normal(size=point.shape)
    slope = float((jax.grad(function)(point) * direction).sum())
    with jax.enable_x64(True):
        assert slope == pytest.approx(float(central_difference(function, point, direction)), rel=1e-4)


@pytest.mark.exhaustive
def test_default_edge_prior_is_constant_under_grad(float64):
    def slope(model):
        return jax.grad(lambda matrix: sbm.elbo(model, sbm.as_graph(matrix), logits=LOGITS))(MATRIX)

    np.testing.assert_allclose(slope(sbm.BlockModel()), slope(sbm.BlockModel(edge_prior=(1, 21 / 7 - 1))))


@pytest.mark.parametrize(
    ("name", "x64"),
    [
        pytest.param(name, x64, marks=[] if (name, x64) == ("degree-corrected", False) else pytest.mark.exhaustive)
        for name in ["block-default", "planted-mixed", "degree-corrected"]
        for x64 in (False, True)
    ],
    indirect=["x64"],
)
def test_transformations_agree_with_the_plain_call(name, x64):
    model = MODELS[name][0](range(1, 5))

    def value(logits, graph=GRAPH):
        soft, hard = jax.nn.softmax(logits), logits.argmax(1)
        likelihoods = sum(sbm.log_likelihood(model, graph, labels, CONNECTIVITY) for labels in (soft, hard))
        return sbm.elbo(model, graph, logits=logits) + sbm.log_joint(model, graph, hard) + likelihoods

    def scanned(logits):
        return jax.lax.scan(lambda total, _: (total + jax.checkpoint(value)(logits), None), 0.0, length=2)[0] / 2

    logits = jnp.asarray(LOGITS)
    batch, (expected, gradient) = jnp.stack([logits, -logits]), jax.value_and_grad(value)(logits)
    assert expected.dtype == gradient.dtype == (jnp.float64 if x64 else jnp.float32)
    np.testing.assert_allclose(jax.vmap(jax.jit(value))(batch, sbm.Graph.stack([GRAPH] * 2))[0], expected, 1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: jax.vmap(jax.jit(value))(x).sum())(batch)[0], gradient, atol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(scanned)))(batch)[0], gradient, atol=1e-5)
    curvature = jax.jvp(jax.grad(value), (logits,), (logits,))[1]
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            np.asarray(curvature), central_difference(jax.grad(value), LOGITS, LOGITS), atol=1e-4
        )


def test_elbo_of_a_large_graph_is_right_to_float32_rounding():
    edges, truth = workloads.load("planted-1e5")
    logits = (np.random.default_rng(0).normal(size=(len(truth), 10)) + 3 * np.eye(10)[truth]).astype(np.float32)
    membership = softmax(logits.astype(float), axis=1)
    arcs = membership.T @ (sparse.coo_array((np.ones(len(edges)), edges.T), (len(truth),) * 2) @ membership)
    sizes, halved = membership.sum(0), 1 - np.eye(10) / 2
    cells = (arcs + arcs.T) * halved, (np.outer(sizes, sizes) - membership.T @ membership) * halved
    with mpmath.workdps(40):
        expected = sum(
            mpmath.log(mpmath.beta(1 + mpmath.mpf(count), 1 + mpmath.mpf(pairs) - count))
            for count, pairs in zip(*(matrix[np.triu_indices(10)].tolist() for matrix in cells), strict=True)
        )
        expected += sum(mpmath.loggamma(1 + size) for size in sizes.tolist())
        expected = float(expected + mpmath.loggamma(10) - mpmath.loggamma(10 + len(truth))) + entr(membership).sum()
    bound = sbm.elbo(sbm.BlockModel(edge_prior=(1, 1)), sbm.Graph.from_edges(edges), logits=logits)
    assert abs(float(bound) - expected) <= abs(np.spacing(np.float32(expected))) / 2 + 1e-3


def test_likelihoods_match_their_distributions(float64):
    i, j = np.triu_indices(7, 1)
    bernoulli = stats.bernoulli.logpmf(MATRIX[i, j], CONNECTIVITY[LABELS[i], LABELS[j]]).sum()
    assert sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS, CONNECTIVITY) == pytest.approx(bernoulli)
    planted = stats.bernoulli.logpmf(MATRIX[i, j], np.where(LABELS[i] == LABELS[j], 0.7, 0.1)).sum()
    assert sbm.log_likelihood(sbm.PlantedPartition(0.7, 0.1), GRAPH, LABELS * 5) == pytest.approx(planted)
    theta = np.random.default_rng(0).uniform(0.2, 1, 7)
    means = np.outer(theta, theta) * (CONNECTIVITY * (1 + np.eye(3)))[np.ix_(LABELS, LABELS)]
    poisson = stats.poisson.logpmf(MATRIX[i, j], means[i, j]).sum() - np.trace(means) / 2  # no loops were seen
    assert sbm.log_likelihood(sbm.DegreeCorrected(), GRAPH, LABELS, CONNECTIVITY, propensities=theta) == pytest.approx(
        poisson
    )


@pytest.mark.parametrize("options", [{}, {"propensities": np.linspace(0.2, 1, 4)}], ids=["block", "degree-corrected"])
def test_soft_likelihood_is_the_mean_of_hard_ones(options, float64):
    model, graph = sbm.DegreeCorrected() if options else sbm.BlockModel(), sbm.Graph.from_edges(BRIDGE[:3], 4)
    labellings, membership = np.array(list(itertools.product(range(3), repeat=4))), softmax(LOGITS[:4], axis=1)
    hard = jax.vmap(lambda labels: sbm.log_likelihood(model, graph, labels, CONNECTIVITY, **options))(labellings)
    expected = membership[np.arange(4), labellings].prod(1) @ np.asarray(hard)
    assert sbm.log_likelihood(model, graph, membership, CONNECTIVITY, **options) == pytest.approx(expected)


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_degree_corrected_joint_is_the_likelihood_averaged_over_the_prior(float64):
    model, graph, labels = sbm.DegreeCorrected(2), sbm.Graph.from_edges([(0, 1), (1, 2)]), jnp.array([0, 0, 1])

    def likelihood(key):
        rates, propensities = model.draw(Statistics.zeros(2, directed=False), labels, None, key=key)
        connectivity = rates / (1 + jnp.eye(2))
        return jnp.exp(sbm.log_likelihood(model, graph, labels, connectivity, propensities=propensities[:, 0]))

    draws = np.asarray(jax.jit(jax.vmap(likelihood))(jax.random.split(jax.random.key(0), 100_000)))
    marginal = np.exp(sbm.log_joint(model, graph, labels)) / (2 * np.exp(oracles.log_prob_labels([0, 0, 1], 2)))
    assert draws.mean() == pytest.approx(marginal, abs=4 * stats.sem(draws))


@pytest.mark.parametrize("name", ["block-default", "degree-corrected"])
def test_padding_is_invisible(name):
    model, padded = MODELS[name][0](None), GRAPH.padded(10, 16)
    logits, labels = (
        np.pad(LOGITS, ((0, 3), (0, 0)), constant_values=np.nan),
        np.pad(LABELS, (0, 3), constant_values=-1),
    )
    assert sbm.elbo(model, padded, logits=logits) == pytest.approx(sbm.elbo(model, GRAPH, logits=LOGITS))
    assert sbm.log_joint(model, padded, labels) == pytest.approx(sbm.log_joint(model, GRAPH, LABELS))
    likelihood = sbm.log_likelihood(model, GRAPH, LABELS, CONNECTIVITY)
    assert sbm.log_likelihood(model, padded, labels, CONNECTIVITY) == pytest.approx(likelihood)


@pytest.mark.parametrize("name", oracles.sampled(MODELS, "block-default", "planted-mixed", "degree-corrected"))
def test_gradients_are_finite_with_empty_and_single_node_blocks(name):
    graph = sbm.Graph.from_edges([(0, 1), (1, 2), (0, 2), (2, 3)])
    logits = jnp.where(np.eye(4)[[0, 0, 0, 2]], 0, jnp.array([[-200, -200, -200, -np.inf]]))
    value, gradients = eqx.filter_value_and_grad(lambda x: sbm.elbo(x[0], graph, logits=x[1]))(
        (MODELS[name][0](4), logits)
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((value, gradients)))


def test_certain_and_impossible_graphs():
    graph, model = sbm.Graph.from_edges(TWO_TRIANGLES), sbm.PlantedPartition(1.0, 0.0, blocks=2)
    assert sbm.log_likelihood(model, graph, list("aaabbb")) == 0
    assert sbm.log_likelihood(model, graph, list("aabbbb")) == -np.inf
    assert sbm.log_joint(sbm.BlockModel(2), graph, [0, 0, 1, 1, 2, 2]) == -np.inf


def test_gradient_is_finite_at_certain_probabilities():
    graph, labels = sbm.Graph.from_edges(TWO_TRIANGLES), np.arange(6) // 3
    slopes = jax.grad(lambda matrix: sbm.log_likelihood(sbm.BlockModel(), graph, labels, matrix))(np.eye(2))
    assert slopes.tolist() == [[3, -4.5], [-4.5, 3]]


def test_invalid_traced_arguments_give_nan():
    model = sbm.BlockModel()
    assert np.isnan(jax.jit(lambda labels: sbm.log_likelihood(model, GRAPH, labels, CONNECTIVITY))(LABELS - 1))
    assert np.isnan(jax.jit(lambda labels: sbm.log_joint(model, GRAPH, labels, capacity=2))(LABELS))
    assert np.isnan(jax.jit(lambda matrix: sbm.log_joint(model, sbm.as_graph(matrix), LABELS))(np.triu(MATRIX)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbm.BlockModel(0), "at least 1"),
        (lambda: sbm.BlockModel(range(5, 3)), "reversed"),
        (lambda: sbm.BlockModel(range(4)), "at least 1"),
        (lambda: sbm.BlockModel(2.5), "whole number"),
        (lambda: sbm.BlockModel(range(1, 10**12)), "too large"),
        (lambda: sbm.BlockModel(edge_prior=(0, 1)), "edge_prior must lie"),
        (lambda: sbm.BlockModel(edge_prior=1), "two parameters"),
        (lambda: sbm.Mixture(3, concentration=-1), "concentration"),
        (lambda: sbm.PlantedPartition(1.2, 0.1), r"p, as a probability, must lie in \[0, 1\]"),
        (lambda: sbm.PlantedPartition(0.2, np.nan), "NaN"),
        (lambda: sbm.log_joint(sbm.BlockModel(), GRAPH, [0, 1]), "wrong length"),
        (lambda: sbm.log_joint(sbm.BlockModel(), GRAPH, [np.nan] * 7), "NaN"),
        (lambda: sbm.log_joint(sbm.BlockModel, GRAPH, LABELS), "the class BlockModel itself"),
        (lambda: sbm.log_joint(sbm.BlockModel(), MATRIX, LABELS), "as_graph"),
        (lambda: sbm.log_joint(sbm.BlockModel(), sbm.Graph.stack([GRAPH]), LABELS), "vmap"),
        (lambda: sbm.log_joint(sbm.BlockModel(), sbm.Graph.from_edges([], 10**5), np.arange(10**5)), "too large"),
        (lambda: sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS), "connectivity="),
        (lambda: sbm.log_likelihood(sbm.PlantedPartition(0.5), GRAPH, LABELS), "connectivity="),
        (lambda: sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS + 1, CONNECTIVITY), "out of range"),
        (lambda: sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS, 2 * CONNECTIVITY), "probability"),
        (lambda: sbm.log_likelihood(sbm.BlockModel(), GRAPH, LABELS, np.triu(CONNECTIVITY)), "symmetric"),
        (lambda: sbm.log_likelihood(sbm.BlockModel(), GRAPH, np.ones((7, 3)), CONNECTIVITY), "sum to 1"),
        (lambda: sbm.elbo(sbm.BlockModel(), GRAPH, logits=LOGITS.T), "wrong length"),
        (lambda: sbm.elbo(sbm.BlockModel(), GRAPH, logits=LOGITS * np.nan), "NaN"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
