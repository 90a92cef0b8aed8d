import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbmjax as sbm
from sbmjax import simulate
from tests import oracles

KEY = jax.random.key(0)
FALSE_ALARM = 1e-5


def matrices(graphs):
    return np.asarray(jax.vmap(lambda graph: graph.neighbor_sum(jnp.eye(graph.size)))(graphs))


def assert_frequencies(outcomes, probabilities):
    counts = np.bincount(outcomes, minlength=len(probabilities))
    assert stats.chisquare(counts, np.array(probabilities) / np.sum(probabilities) * len(outcomes)).pvalue > FALSE_ALARM


@pytest.mark.exhaustive
def test_from_prior_draws_graphs_and_partitions_with_their_joint_probability():
    model, pairs = sbm.BlockModel(range(1, 4), (1.0, 2.0)), list(itertools.combinations(range(3), 2))
    draw = jax.vmap(lambda key: simulate.from_prior(model, 3, key=key, max_edges=3))
    graphs, labels = jax.jit(draw)(jax.random.split(KEY, 20_000))
    assert (graphs.status == sbm.Status.OK).all()
    cases = list(itertools.product(itertools.product([0, 1], repeat=3), map(tuple, oracles.partitions(3))))
    joints = [sbm.log_joint(model, sbm.Graph.from_edges(list(itertools.compress(pairs, x)), 3), z) for x, z in cases]
    seen = zip(
        matrices(graphs)[:, *np.transpose(pairs)], np.asarray(jax.vmap(sbm.partitions.canonical)(labels)), strict=True
    )
    assert np.exp(joints).sum() == pytest.approx(1)
    assert_frequencies([cases.index((tuple(x), tuple(z))) for x, z in seen], np.exp(np.array(joints, float)))


@pytest.mark.parametrize("size", [4, 5])
def test_every_pair_is_equally_likely_and_independent(size):
    draw = jax.vmap(lambda key: simulate.planted([size], 0.4, 0.0, key=key, max_edges=10)[0])
    linked = matrices(jax.jit(draw)(jax.random.split(KEY, 100_000)))[:, *np.triu_indices(size, 1)].astype(int)
    edges = np.bitwise_count(np.arange(2 ** linked.shape[1])).astype(int)
    assert_frequencies(linked @ 2 ** np.arange(linked.shape[1]), 0.4**edges * 0.6 ** (linked.shape[1] - edges))


def test_edges_between_blocks_are_binomial():
    sizes, connectivity = [300, 0, 1, 700], np.array([[0.1, 1, 0.5, 0.01], [1] * 4, [0.5, 1, 1, 0], [0.01, 1, 0, 0.9]])
    graph, labels = simulate.blocks(sizes, connectivity, key=KEY)
    assert np.bincount(labels).tolist() == sizes
    assert np.any(np.diff(labels) < 0)
    for (k, j), (edges, pairs) in oracles.totals(graph.to_scipy().toarray(), labels.tolist()).items():
        assert stats.binomtest(int(edges), pairs, connectivity[k, j]).pvalue > FALSE_ALARM


@pytest.mark.parametrize(("p", "edges"), [(1.0, 6), (0.0, 0)])
def test_limits_of_probability(p, edges):
    for graph, _ in simulate.planted([2, 2], p, p, key=KEY), simulate.w_graph(4, lambda u, v: p, key=KEY):
        assert (graph.num_nodes, graph.num_edges) == (4, edges)


def test_a_second_draw_under_a_prior_on_sizes_compiles_nothing(compilations):
    for _ in range(2):
        compilations.clear()
        simulate.from_prior(sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(2)), 40, key=KEY)
    assert not compilations


def test_pairs_beyond_int32():
    graph, labels = simulate.planted([46_342] * 2, 3 / 46_342, 0.0, key=KEY)
    assert abs(graph.num_edges - 139_023) < 1_500
    assert np.array_equal(*np.asarray(labels)[np.array(graph.to_scipy().nonzero())])


def test_probabilities_below_float32_uniforms():
    graph, _ = simulate.planted([1_000_000], 1e-9, 0.0, key=KEY)
    assert stats.poisson.ppf(FALSE_ALARM, 500) < graph.num_edges < stats.poisson.isf(FALSE_ALARM, 500)


def test_w_graph_follows_its_function():
    graph, u = simulate.w_graph(3000, lambda u, v: 0.2 * u * v, key=KEY)
    chances = 0.2 * np.outer(u, u) * (1 - np.eye(3000))
    scores = (graph.degrees - chances.sum(1)) / np.sqrt((chances * (1 - chances)).sum(1))
    assert stats.kstest(scores[u > 0.2], "norm").pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    "draw",
    [
        lambda **options: simulate.planted([20, 30], 0.5, 0.1, **options),
        pytest.param(
            lambda **options: simulate.w_graph(50, lambda u, v: u * v, **options), marks=pytest.mark.exhaustive
        ),
        pytest.param(
            lambda **options: simulate.from_prior(sbm.PlantedPartition(blocks=3), 50, **options),
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_jit_gives_the_same_graph_or_says_it_overflowed(draw):
    graph, labels = draw(key=KEY)
    traced, traced_labels = jax.jit(lambda key: draw(key=key, max_edges=graph.num_edges))(KEY)
    assert traced.status == sbm.Status.OK
    assert oracles.edge_set(traced) == oracles.edge_set(graph)
    assert np.array_equal(labels, traced_labels)
    cramped, _ = jax.jit(lambda key: draw(key=key, max_edges=graph.num_edges - 1))(KEY)
    assert cramped.status == sbm.Status.EDGES_OVERFLOWED
    with pytest.raises(ValueError, match="max_edges="):
        sbm.fit(sbm.BlockModel(), cramped, key=KEY)
    with pytest.raises(ValueError, match="max_edges="):
        draw(key=KEY, max_edges=5)
    with pytest.raises(ValueError, match="max_edges="):
        jax.vmap(lambda key: draw(key=key))(KEY[None])


@pytest.mark.exhaustive
def test_degree_corrected_prior_gives_no_edge_with_its_stated_probability():
    draw = jax.vmap(lambda key: simulate.from_prior(sbm.DegreeCorrected(1), 2, key=key, max_edges=1)[0])
    linked = jax.jit(draw)(jax.random.split(KEY, 20_000)).num_edges
    # Each of m edges joins the two nodes with probability 2 theta (1 - theta), for a uniform theta.
    theta, m = (np.arange(2000)[:, None] + 0.5) / 2000, np.arange(5000)[None]
    unlinked = ((1 - 2 * theta * (1 - theta)) ** m / ((m + 1) * (m + 2))).sum(1).mean()
    assert_frequencies(np.asarray(linked), [unlinked, 1 - unlinked])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate.planted([4], 1.5, 0.0, key=KEY), "probability"),
        (lambda: simulate.planted([4, -1], 0.5, 0.0, key=KEY), "at least 0"),
        (lambda: simulate.planted([], 0.5, 0.0, key=KEY), "no nodes"),
        (lambda: simulate.planted([4], 0.5, 0.0, key=0), "jax.random.key"),
        (lambda: simulate.planted([10**6] * 2, 0.5, 0.5, key=KEY), "too large"),
        (lambda: simulate.planted([10**12], 0.0, 0.0, key=KEY), "too large"),
        (lambda: simulate.blocks([4, 4], [[0.5]], key=KEY), "2 sizes"),
        (lambda: simulate.w_graph(9, lambda u, v: 1 + u * v, key=KEY), "probabilities"),
        (lambda: simulate.w_graph(10**6, lambda u, v: 0.5, key=KEY), "too large"),
        (lambda: simulate.from_prior(sbm.BlockModel(2), 9, key=KEY), "edge_prior="),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
