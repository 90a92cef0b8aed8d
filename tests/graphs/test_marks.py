"""Reading and converting direction and counts."""

import igraph
import jax
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm

ARCS = [(0, 1), (1, 0), (1, 2)]
MATRIX = [[0, 1, 0], [1, 0, 1], [0, 0, 0]]


def dense(graph):
    return graph.to_scipy().toarray().tolist()


@pytest.mark.parametrize("source", [MATRIX, nx.DiGraph(ARCS), igraph.Graph(ARCS, directed=True)], ids=type)
def test_a_source_says_that_it_is_directed(source):
    graph = sbm.as_graph(source)
    assert (graph.directed, graph.num_edges, dense(graph)) == (True, 3, MATRIX)
    assert (graph.side_degrees.tolist(), sorted(graph.to_networkx().edges)) == ([[1, 1], [2, 1], [0, 1]], ARCS)
    assert (
        dense(sbm.as_graph(graph, directed=False))
        == dense(sbm.as_graph(source, directed=False))
        == dense(sbm.as_graph(ARCS))
    )


def test_undirected_sources_become_arcs_both_ways():
    for source in nx.path_graph(3), nx.to_numpy_array(nx.path_graph(3)), sbm.as_graph(ARCS):
        assert sbm.as_graph(source, directed=True).num_edges == 4


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n1,0,3\n1,2,1\n2,0,0\n", {"weight": True}, [[0, 5, 0], [5, 0, 1], [0, 1, 0]]),
        (
            "from;to;Count\n0;1;2,0\n1;0;3\n1;2;1\n",
            {"weight": "Count", "directed": True},
            [[0, 2, 0], [3, 0, 1], [0, 0, 0]],
        ),
        ("0 1\n1 0\n0 1\n1 2\n", {"weight": True}, [[0, 3, 0], [3, 0, 1], [0, 1, 0]]),
        ("*Vertices 3\n*Arcs\n2 3\n*Edges\n1 2\n", {}, MATRIX),
        ("*Vertices 2\n*Matrix\n0 4\n4 0\n", {"weight": True}, [[0, 4], [4, 0]]),
        ("%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 2 4\n2 1 5\n", {"weight": True}, [[0, 4], [5, 0]]),
        ("graph [ directed 1 node [ id 0 ] node [ id 1 ] edge [ source 1 target 0 ] ]", {}, [[0, 0], [1, 0]]),
    ],
)
def test_files(text, options, expected, tmp_path):
    (path := tmp_path / "graph").write_text(text)
    assert dense(sbm.read_graph(path, **options)) == expected


@pytest.mark.parametrize(("count", "message"), [("2,000", "thousands separators"), ("n/a", "from 0 to 1 is missing")])
def test_an_unclear_count_is_refused(count, message, tmp_path):
    (path := tmp_path / "graph.csv").write_text(f"from;to;weight\n0;1;{count}\n1;2;3\n")
    with pytest.raises(ValueError, match=message):
        sbm.read_graph(path, weight=True)


def test_kinds_stack_and_survive_tracing():
    plain = sbm.as_graph(nx.path_graph(4))
    stack = sbm.Graph.stack([plain, sbm.Graph.from_edges(ARCS, weights=[1, 2, 3]), plain.hide([(0, 1), (0, 3)])])
    assert [total.tolist() for total in (stack.num_edges, stack.total_count, stack.num_hidden)] == [
        [3, 2, 2],
        [3, 6, 2],
        [0, 0, 2],
    ]
    build = jax.jit(lambda edges, weights: sbm.Graph.from_edges(edges, 3, directed=True, weights=weights))
    assert dense(build(np.array([*ARCS, (1, 2)]), np.array([1, 2, 3, 4]))) == [[0, 1, 0], [2, 0, 7], [0, 0, 0]]
    assert build(np.array([*ARCS, (1, 2)]), np.array([1, 2, 3, -4])).status == sbm.Status.INVALID_GRAPH
    assert jax.jit(lambda matrix: sbm.as_graph(matrix, directed=True).side_degrees)(np.array(MATRIX)).tolist() == [
        [1, 1],
        [2, 1],
        [0, 1],
    ]
    assert jax.jit(lambda matrix: sbm.as_graph(matrix, weight=True).total_count)(np.array([[0, 4], [4, 0]])) == 4


@pytest.mark.parametrize(
    ("file", "options", "sizes"),
    [
        ("celegans-neural/celegansneural.gml", {}, "297 nodes, 2,345 directed edges"),
        ("email-eu-core/email-Eu-core.txt", {"directed": True}, "1,005 nodes, 24,929 directed edges"),
        ("cora/cora.cites", {"directed": True}, "2,708 nodes, 5,429 directed edges"),
        ("lesmis/lesmis.gml", {"weight": True}, "77 nodes, 254 edges with counts that total 820"),
    ],
)
def test_original_files(networks, file, options, sizes):
    assert sizes in repr(sbm.read_graph(networks / file, **options))
