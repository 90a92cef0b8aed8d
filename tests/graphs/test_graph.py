import pickle

import igraph
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import sbmjax as sbm
from sbmjax.graphs import adjacency
from sbmjax.models.statistics import Counts
from sbmjax.support.sharding import on_one_cpu
from tests.oracles import BRIDGE, edge_set, named_edges

MATRIX = nx.to_numpy_array(nx.Graph(BRIDGE), nodelist=range(6))
build_traced = jax.jit(lambda pairs: sbm.Graph.from_edges(pairs, 12))


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=80))
def test_from_edges_gives_the_simple_graph_traced_or_not(pairs):
    expected = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
    graph = sbm.Graph.from_edges(pairs, 12)
    assert edge_set(graph) == edge_set(build_traced(np.array(pairs + [(0, 0)] * (80 - len(pairs))))) == expected
    assert graph.num_edges + graph.source.repeats + graph.source.self_loops == len(pairs)


@pytest.mark.parametrize("size", [9, 16_385, 32_769])
def test_neighbor_sum_matches_scipy(size):
    rng = np.random.default_rng(0)
    hub = np.stack([np.zeros(size - 2, int), np.arange(1, size - 1)], 1)
    pairs = np.concatenate([rng.integers(0, size - 1, (3 * size, 2)), hub])
    matrix = sparse.coo_array((np.ones(len(pairs)), pairs.T), (size, size))
    matrix = sparse.triu(matrix + matrix.T, 1).astype(bool).astype(float)
    graph, values = sbm.Graph.from_edges(pairs, size), rng.integers(-9, 9, (size, 3)).astype(np.float32)
    assert np.array_equal(jax.jit(sbm.Graph.neighbor_sum)(graph, values), (matrix + matrix.T) @ values)
    assert np.array_equal(graph.neighbor_sum(jnp.ones(size)), graph.degrees)


@pytest.mark.parametrize("directed", [False, True])
def test_sums_and_counts_taken_in_pieces_are_whole(directed, monkeypatch):
    monkeypatch.setattr(adjacency, "_BYTES_IN_CACHE", 256)
    rng = np.random.default_rng(0)
    graph = sbm.Graph.from_edges(rng.integers(203, size=(2000, 2)), directed=directed)
    matrix, values = graph.to_scipy(), rng.integers(-9, 9, (2, 203, 3)).astype(np.float32)
    assert "scan" in str(jax.make_jaxpr(graph.neighbor_sum)(values[0])) or not on_one_cpu()
    assert np.array_equal(jax.vmap(graph.neighbor_sum)(values), [matrix @ one for one in values])
    assert np.array_equal(jax.vjp(graph.neighbor_sum, values[0])[1](values[1])[0], matrix.T @ values[1])
    labels = rng.integers(3, size=203, dtype=np.int32)
    for seen in None, graph.adjacency.at_neighbors(labels):
        assert np.array_equal(Counts.of(graph, labels, 3, seen).arcs, np.eye(3)[labels].T @ matrix @ np.eye(3)[labels])


@pytest.mark.parametrize(
    "source",
    [
        MATRIX,
        MATRIX.astype(bool),
        MATRIX + 2 * np.eye(6),
        MATRIX.tolist(),
        jnp.asarray(MATRIX),
        sparse.csr_array(MATRIX),
        sparse.lil_matrix(MATRIX),
        sparse.coo_array((MATRIX.ravel(), np.indices((6, 6)).reshape(2, -1))),
        nx.from_numpy_array(MATRIX),
        nx.MultiGraph(BRIDGE * 2),
        igraph.Graph(BRIDGE),
        BRIDGE,
        [(*pair, 2.5) for pair in BRIDGE],
        pd.DataFrame(BRIDGE),
        pd.DataFrame(BRIDGE, columns=["To", "From"], dtype=float).assign(kind="x")[["kind", "From", "To"]],
        pd.DataFrame(MATRIX),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_kind_of_source_gives_the_same_graph(source):
    graph = sbm.as_graph(source)
    assert list(graph.names) == list(range(6))
    assert edge_set(graph) == set(BRIDGE)


def test_names_keep_a_documented_order():
    graph = sbm.as_graph([("b", "a"), ("a", "c")])
    assert list(graph.names) == ["b", "a", "c"]
    assert (graph.index("a"), graph.index(["c", "b"]).tolist()) == (1, [2, 0])
    assert list(sbm.as_graph([(10, 7), (7, 1_000_000)]).names) == [7, 10, 1_000_000]
    assert list(sbm.as_graph([(1, "1"), (1, (0, 2))]).names) == [1, "1", (0, 2)]
    with pytest.raises(KeyError, match="No node is named 'd'"):
        graph.index(["a", "d"])


def test_networkx_and_pickle_round_trips_keep_names_and_isolated_nodes():
    original = nx.grid_2d_graph(2, 3)
    original.add_node("alone")
    graph = pickle.loads(pickle.dumps(sbm.as_graph(original)))
    assert list(graph.to_networkx()) == list(original)
    assert named_edges(graph) == set(map(frozenset, original.edges))
    assert graph.index((1, 0)) == 3


def test_names_are_no_part_of_the_pytree():
    assert jax.tree.structure(sbm.as_graph([("a", "b")])) == jax.tree.structure(sbm.as_graph([("x", "y"), ("x", "x")]))


def test_repr_says_what_was_left_out():
    graph = sbm.as_graph([(0, 1, 2.5), (1, 0, 1), (1, 2, 1), (2, 2, 1)])
    expected = "3 nodes, 2 edges; 1 self-loop dropped; 1 repeated edge merged; weights in the third column unused"
    assert repr(graph) == f"Graph({expected})"


def test_stack_pads_nodes_only_when_sizes_differ():
    graphs = [sbm.Graph.from_edges(BRIDGE), sbm.as_graph(nx.complete_graph(20)), sbm.Graph.from_edges([], 1)]
    stack = sbm.Graph.stack(graphs)
    assert (stack.num_nodes.tolist(), stack.num_edges.tolist()) == ([6, 20, 1], [7, 190, 0])
    assert jax.vmap(lambda graph: graph.neighbor_sum(jnp.ones(20)).sum())(stack).tolist() == [14, 380, 0]
    assert sbm.Graph.stack([graphs[0], sbm.Graph.from_edges([], 6)]).num_nodes == 6


def test_direction_and_weights_are_ignored_only_on_request():
    assert edge_set(sbm.as_graph([[0, 1], [0, 0]], directed=False)) == {(0, 1)}
    assert edge_set(sbm.as_graph(-3 * MATRIX, weight=False)) == set(BRIDGE)
    assert jax.jit(lambda x: sbm.as_graph(x, directed=False, weight=False).num_edges)(3 * np.triu(MATRIX)) == 7


def test_traced_positions_out_of_range_set_the_status():
    assert build_traced(np.full((80, 2), -1)).status == sbm.Status.INVALID_GRAPH


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbm.as_graph(2 * MATRIX), "weight=False"),
        (lambda: sbm.as_graph(2.5 * MATRIX, weight=True), "whole numbers.*Round them"),
        (lambda: sbm.as_graph(-MATRIX, weight=True), "not negative"),
        (lambda: sbm.as_graph(1e9 * MATRIX, weight=True), "too large"),
        (lambda: sbm.as_graph(nx.Graph([(0, 1, {"weight": 0})])), "weight=False"),
        (lambda: sbm.as_graph(nx.Graph(BRIDGE), weight="strength"), "names no edge values"),
        (lambda: sbm.as_graph(MATRIX * np.nan), "NaN"),
        (lambda: sbm.as_graph(pd.DataFrame({"a": [1, None], "b": [2, 3]})), "missing"),
        (lambda: sbm.as_graph([("a", None)]), "missing"),
        (lambda: sbm.as_graph(np.array(BRIDGE)), "square.*from_edges"),
        (lambda: sbm.as_graph([[0, 1], [1, 2], [2, 0]]), "square"),
        (lambda: sbm.as_graph(nx.Graph()), "no nodes"),
        (lambda: sbm.as_graph([]), "no nodes"),
        (lambda: sbm.as_graph(np.zeros((0, 0))), "no nodes"),
        (lambda: sbm.as_graph("graph.csv"), "read_graph"),
        (lambda: sbm.as_graph(sparse.coo_array((10**12, 10**12))), "too large"),
        (lambda: sbm.Graph.from_edges([(0, 3)], 3), "3 is out of range"),
        (lambda: sbm.Graph.from_edges([(0, -1)]), "-1 is out of range"),
        (lambda: sbm.Graph.from_edges([(0, 0.5)]), "integers"),
        (lambda: sbm.Graph.from_edges([("a", "b")]), "as_graph"),
        (lambda: sbm.Graph.from_edges([(0, 10**12)]), "too large"),
        (lambda: sbm.Graph.from_edges(BRIDGE, weights=np.arange(6)), "each of the 7 edges"),
        (lambda: sbm.Graph.from_dense(np.triu(MATRIX)), "symmetric"),
        (lambda: sbm.Graph.from_edges(BRIDGE).hide([(0, 6)]), "6 is out of range"),
        (lambda: sbm.Graph.stack([sbm.as_graph(BRIDGE), sbm.as_graph(BRIDGE, directed=True)]), "Convert all alike"),
        (lambda: sbm.Graph.stack([]), "at least one"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
