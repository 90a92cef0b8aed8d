"""Direction, counts and hidden pairs, against definitions written out pair by pair."""

import itertools
import math

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import sbmjax as sbm
from sbmjax import simulate
from sbmjax.estimators.search import merge
from sbmjax.models.statistics import Counts
from sbmjax.partitions import nmi
from tests import oracles
from tests.oracles import close

KEY = jax.random.key(0)
COUNTS = np.array([[0, 2, 1, 0, 0], [1, 0, 0, 0, 3], [0, 1, 0, 1, 0], [0, 0, 0, 0, 2], [1, 0, 0, 4, 0]])
LABELS, HIDDEN = np.array([0, 0, 1, 1, 0]), [(0, 1), (1, 3)]
FAMILIES = {
    "bernoulli": (sbm.Bernoulli(), stats.bernoulli.pmf, stats.beta(2, 3)),
    "poisson": (sbm.Poisson(), stats.poisson.pmf, stats.gamma(2, scale=1 / 3)),
    "own": (oracles.Geometric(), lambda count, t: (1 - t) * t**count, stats.beta(2, 3)),
}


def problem(counted, directed, hidden):
    matrix = COUNTS if directed else np.triu(COUNTS) + np.triu(COUNTS).T
    matrix = matrix if counted else np.minimum(matrix, 1)
    graph = sbm.as_graph(matrix, weight=True, directed=directed)
    pairs = (itertools.permutations if directed else itertools.combinations)(range(5), 2)
    return matrix, graph.hide(HIDDEN) if hidden else graph, [pair for pair in pairs if not (hidden and pair in HIDDEN)]


@pytest.mark.parametrize(
    ("name", "directed", "hidden"),
    [
        ("bernoulli", True, True),
        ("bernoulli", False, True),
        ("poisson", True, False),
        ("poisson", False, True),
        ("own", False, False),
    ],
)
def test_densities_match_quadrature_and_the_elbo_stays_below_the_evidence(name, directed, hidden, float64):
    family, chance, prior = FAMILIES[name]
    matrix, graph, pairs = problem(family.takes_counts, directed, hidden)
    model, cells = sbm.BlockModel(2, (2, 3), family), {}
    for i, j in pairs:
        cells.setdefault(tuple(LABELS[[i, j]] if directed else sorted(LABELS[[i, j]])), []).append(matrix[i, j])
    marginals = [
        integrate.quad(
            lambda t, values=values: chance(np.array(values), t).prod() * prior.pdf(t), *prior.support(), epsabs=0
        )[0]
        for values in cells.values()
    ]
    expected = np.log(marginals).sum() + oracles.log_prob_labels(LABELS, 2) + math.log(2)
    assert sbm.log_joint(model, graph, LABELS) == close(expected, rel=1e-7)
    parameters = np.array([[0.6, 0.2], [0.4 if directed else 0.2, 0.7]])
    likelihood = sum(np.log(chance(matrix[i, j], parameters[LABELS[i], LABELS[j]])) for i, j in pairs)
    assert sbm.log_likelihood(model, graph, LABELS, parameters) == close(likelihood)
    evidence = logsumexp([sbm.log_joint(model, graph, labels) for labels in oracles.partitions(5)])
    assert sbm.Exact().fit(model, graph).log_evidence == close(evidence)
    assert sbm.elbo(model, graph, logits=60.0 * np.eye(2)[LABELS]) == close(expected - math.log(2), rel=1e-7)
    assert all(
        sbm.elbo(model, graph, logits=logits) < evidence for logits in np.random.default_rng(0).normal(size=(9, 5, 2))
    )


@pytest.mark.parametrize("directed", [False, True])
def test_degree_corrected_counts_match_an_average_over_the_prior(directed, float64):
    matrix, graph, _ = problem(True, directed, False)
    model, rng, total = sbm.DegreeCorrected(2), np.random.default_rng(0), graph.total_count
    # Given their number, edges fall independently: on a pair of blocks by its share, then on nodes by propensity.
    arcs = np.argwhere(matrix if directed else np.triu(matrix))
    counts, ends = matrix[*arcs.T], LABELS[arcs]
    cells = ends @ [2, 1] if directed else ends.sum(1)

    def mean_of_product(powers):
        return np.prod(rng.dirichlet(np.ones(len(powers)), 400_000) ** powers, axis=1).mean()

    sides = [matrix.sum(1), matrix.sum(0)][: 1 + directed]
    expected = np.log(mean_of_product(np.bincount(cells, counts)))
    expected += sum(np.log(mean_of_product(degrees[block == LABELS])) for degrees in sides for block in (0, 1))
    expected += (
        math.lgamma(total + 1) - sum(math.lgamma(count + 1) for count in counts) - math.log((total + 1) * (total + 2))
    )
    expected += 0 if directed else math.log(2) * counts[ends[:, 0] == ends[:, 1]].sum()
    assert sbm.log_joint(model, graph, LABELS) == close(
        expected + oracles.log_prob_labels(LABELS, 2) + math.log(2), abs=0.03
    )
    evidence = sbm.Exact().fit(model, graph).log_evidence
    assert all(sbm.elbo(model, graph, logits=logits) < evidence for logits in 3 * rng.normal(size=(20, 5, 2)))


def test_directed_gradients_and_merge_gains(float64):
    _, graph, _ = problem(True, True, True)
    model, (logits, direction) = sbm.BlockModel(edges=sbm.Poisson()), np.random.default_rng(0).normal(size=(2, 5, 3))

    def bound(logits):
        return sbm.elbo(model, graph, logits=logits)

    assert np.sum(jax.grad(bound)(logits) * direction) == close(
        float(oracles.central_difference(bound, logits, direction)), rel=1e-6
    )
    labels, partners = np.int32([0, 0, 1, 2, 1]), np.zeros((32, 1), np.int32)
    gains = jax.jit(
        lambda: merge.merge_gains(model.for_graph(graph), graph, Counts.of(graph, labels, 32), partners, 0)
    )()
    merged, apart = (bound(90.0 * np.eye(max(each) + 1)[each]) for each in (np.where(labels == 2, 0, labels), labels))
    assert gains[2, 0] == close(float(merged - apart), rel=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_what_is_at_a_hidden_pair_changes_nothing(directed):
    matrix, graph, _ = problem(True, directed, True)
    other = matrix.copy()
    for i, j in HIDDEN:
        other[i, j] = other[(i, j) if directed else (j, i)] = 5 - matrix[i, j]
    twin = sbm.as_graph(other, weight=True, directed=directed).hide(HIDDEN[:1]).hide(HIDDEN)
    assert jax.tree.all(jax.tree.map(np.array_equal, graph, twin))
    traced = jax.jit(sbm.Graph.hide)(problem(True, directed, False)[1], np.array(HIDDEN))
    assert (traced.num_hidden, traced.total_count) == (2, graph.total_count)
    assert (traced.to_scipy() != graph.to_scipy()).nnz == 0


def test_an_approximate_model_never_claims_an_exact_evidence():
    posterior = sbm.Exact().fit(sbm.DegreeCorrected(2), problem(True, False, True)[1])
    assert posterior.evidence_kind == "estimate"
    assert "hidden pairs approximately" in str(posterior)
    with pytest.raises(ValueError, match="Poisson"):
        sbm.fit(sbm.BlockModel(), posterior.graph, key=KEY)


def test_directed_simulation_at_the_limits():
    full, empty = (simulate.planted([4], p, 0.0, key=KEY, directed=True)[0] for p in (1.0, 0.0))
    assert (full.directed, full.num_edges, empty.directed, empty.num_edges, empty.num_nodes) == (True, 12, True, 0, 4)
    assert simulate.w_graph(30, lambda u, v: 1.0 * (u < v), key=KEY, directed=True)[0].num_edges == 435


def test_blocks_that_differ_only_in_direction_are_recovered():
    cycle = 0.1 * np.eye(3) + 0.2 * np.roll(np.eye(3), 1, 1)
    graph, truth = simulate.blocks([60] * 3, cycle, key=KEY, directed=True)
    posterior = sbm.fit(sbm.BlockModel(), graph, key=KEY)
    assert nmi(posterior.labels, truth) >= 0.95
    first = [truth.tolist().index(block) for block in range(3)]
    np.testing.assert_allclose(posterior.edge_probability(*np.ix_(first, first)), cycle * (1 - np.eye(3)), atol=0.03)


def test_blocks_that_differ_only_in_counts_are_recovered():
    rng, truth = np.random.default_rng(0), np.arange(120) // 40
    edges = np.argwhere(np.triu(rng.random((120, 120)) < 0.3, 1))
    counts = 1 + rng.poisson(np.where(truth[edges[:, 0]] == truth[edges[:, 1]], 4, 0.5))
    assert (
        nmi(sbm.fit(sbm.DegreeCorrected(3), sbm.Graph.from_edges(edges, weights=counts), key=KEY).labels, truth) >= 0.95
    )


def test_simulated_counts_are_poisson():
    graph, _ = simulate.blocks([200], [[0.7]], key=KEY, edges=sbm.Poisson())
    found = np.bincount(np.minimum(graph.to_scipy().toarray()[np.triu_indices(200, 1)], 4).astype(int))
    assert (
        stats.chisquare(
            found, found.sum() * np.append(stats.poisson.pmf(range(4), 0.7), stats.poisson.sf(3, 0.7))
        ).pvalue
        > 1e-4
    )


def test_a_hidden_count_leaves_no_trace():
    assert not sbm.Graph.from_edges([(0, 1), (1, 2)], weights=[2, 1]).hide([(0, 1)]).counted


def test_a_large_graph_is_counted_in_pieces_with_the_same_result():
    rng = np.random.default_rng(0)
    edges, labels = rng.integers(100_000, size=(300_000, 2)), rng.integers(3, size=100_000)
    graph = sbm.Graph.from_edges(edges, directed=True, weights=rng.integers(1, 4, len(edges)))
    counts, members = jax.jit(Counts.of, static_argnums=2)(graph, labels.astype(np.int32), 3), np.eye(3)[labels]
    assert np.array_equal(counts.arcs, members.T @ graph.to_scipy() @ members)
