"""Graphs from the objects of other libraries."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy import networkx as nx
lazy import pandas as pd
lazy from scipy import sparse

from sbmjax.graphs.graph import Graph, require_graph, require_square
from sbmjax.graphs.pairs import mark
from sbmjax.graphs.records import EdgeRecords, Weight, find_weights, number_nodes
from sbmjax.graphs.tables import default_ends, ends_in_doubt, records_from_table
from sbmjax.support.status import Status
from sbmjax.support.tracing import is_traced, on_device


def as_graph(x: Any, *, directed: bool | None = None, weight: Weight = None) -> Graph:
    """Convert `x` to a `Graph`. Self-loops are dropped and repeated edges merged; the graph's `repr` says how many.

    Args:
        x: A `Graph`; a NumPy, JAX or SciPy adjacency matrix; a NetworkX or igraph graph; a data frame of edges; or a
            list of pairs of names, as tuples. A traced matrix gives a relaxed graph (`Graph.from_dense`).
        directed: By default, what the source says: a `DiGraph` or an asymmetric matrix is directed, and a list of
            edges is not. `False` treats arcs as edges.
        weight: `True` or a name makes the weights counts, and adds up those of repeated edges; where there are no
            weights, `True` counts the repeats. `False` ignores weights where that would otherwise be refused as
            unsafe: a matrix with entries other than 0 and 1, or weights that are not all positive.

    >>> as_graph([("b", "a"), ("a", "c"), ("c", "a")])
    Graph(3 nodes, 2 edges; 1 repeated edge merged)
    """
    if isinstance(x, Graph):
        return _converted(x, directed, weight)
    if hasattr(x, "shape") and is_traced(x):
        require_square(x.shape)
        if weight:
            pairs = np.argwhere(np.ones(x.shape, bool) if directed else np.triu(np.ones(x.shape, bool)))
            counts = x if directed is not False else jnp.where((x == x.T).all(), x, x + x.T)
            graph = Graph.from_edges(pairs, len(x), directed=bool(directed), weights=counts[*pairs.T])
            valid = directed is not None or (x == x.T).all()
            return replace(graph, status=jnp.where(valid, graph.status, Status.INVALID_GRAPH).astype(jnp.int32))
        x = x != 0 if weight is False else x
        return Graph.from_dense(jnp.maximum(x, x.T) if directed is False else x, directed=bool(directed))
    return _records(x).to_graph(directed=directed, weight=weight)


def _converted(graph: Graph, directed: bool | None, weight: Weight) -> Graph:
    """The graph with direction added or removed, or with its counts dropped."""
    directed, counted = graph.directed if directed is None else directed, graph.counted and weight is not False
    if (directed, counted) == (graph.directed, graph.counted):
        return graph
    require_graph(graph)
    if graph.matrix is not None:
        return Graph.from_dense(jnp.maximum(graph.matrix, graph.matrix.T), directed=directed)
    pairs, values, hidden = graph.arcs()
    adjacency, marks = mark(
        pairs, values, hidden if graph.hiding else None, graph.size, directed=directed, counted=counted
    )
    plain = not (directed or counted or graph.hiding)
    converted = replace(graph, adjacency=adjacency, marks=None if plain else marks)
    return replace(jax.tree.map(on_device, converted), source=graph.source)


def _records(x: Any) -> EdgeRecords:
    # Recognising libraries by their classes' modules imports none that the caller has not.
    libraries = {kind.__module__.partition(".")[0] for kind in type(x).__mro__}
    if "networkx" in libraries and isinstance(x, nx.Graph):
        return records_from_networkx(x)
    if "igraph" in libraries and hasattr(x, "get_edgelist"):
        return _records_from_igraph(x)
    if "pandas" in libraries and isinstance(x, pd.DataFrame):
        return _records_from_frame(x)
    if "scipy" in libraries and sparse.issparse(x):
        return records_from_matrix(x)
    if isinstance(x, str | os.PathLike):
        raise TypeError(f"{x!r} looks like a path. Read a file with read_graph.")
    if hasattr(x, "__array__"):
        return records_from_matrix(np.asarray(x))
    if hasattr(x, "__iter__") and not isinstance(x, dict | bytes):
        rows = list(x)
        if all(isinstance(row, tuple) for row in rows):
            return _records_from_tuples(rows)
        if all(hasattr(row, "__len__") and len(row) == len(rows) for row in rows):
            return records_from_matrix(np.asarray(rows))
        raise ValueError("A list of lists is an adjacency matrix, and must be square. Write pairs of names as tuples.")
    raise TypeError(
        f"Cannot make a graph from {type(x).__name__}. Give an adjacency matrix, a NetworkX or igraph graph, "
        "a data frame of edges, or a list of pairs of names."
    )


def records_from_matrix(matrix: Any) -> EdgeRecords:
    require_square(matrix.shape)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"An adjacency matrix must hold real numbers; got {matrix.dtype}.")
    matrix = sparse.csr_array(matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ValueError("The adjacency matrix has NaN or infinite entries. Replace them with 0 or 1.")
    pattern = matrix.astype(bool)
    symmetric = (pattern != pattern.T).nnz == 0
    entries = matrix.tocoo()
    return EdgeRecords(
        np.stack(entries.coords, axis=1),
        range(matrix.shape[0]),
        directed=not symmetric,
        columns={"the matrix": entries.data},
        weights="the matrix",
        weights_must_be_chosen=True,
        mirrored=symmetric,
        directed_by_weights=symmetric and (matrix != matrix.T).nnz > 0,
    )


def records_from_networkx(graph: nx.Graph) -> EdgeRecords:
    positions = {name: position for position, name in enumerate(graph)}
    edges = list(graph.edges(data=True))
    attributes = {name for _, _, data in edges for name in data}
    return _attributed_records(
        [(positions[source], positions[target]) for source, target, _ in edges],
        tuple(graph),
        graph.is_directed(),
        {name: [data.get(name) for _, _, data in edges] for name in attributes},
    )


def _records_from_igraph(graph: Any) -> EdgeRecords:
    names = usable_names(graph.vs["name"] if "name" in graph.vs.attributes() else None, range(graph.vcount()))
    attributes = {name: graph.es[name] for name in graph.es.attributes()}
    return _attributed_records(graph.get_edgelist(), names, graph.is_directed(), attributes)


def _attributed_records(
    pairs: list[tuple[int, int]], names: Sequence[Hashable], directed: bool, attributes: dict[Any, list[Any]]
) -> EdgeRecords:
    # An edge without a weight has weight 1, in NetworkX as in igraph.
    columns = {
        name: [1 if value is None else value for value in values]
        for name, values in attributes.items()
        if all(value is None or isinstance(value, Real) for value in values)
    }
    ends = np.array(pairs, np.int64).reshape(-1, 2)
    return EdgeRecords(ends, names, directed, columns, find_weights(columns), two_way=np.full(len(ends), not directed))


def _records_from_frame(frame: pd.DataFrame) -> EdgeRecords:
    labelled = not isinstance(frame.columns, pd.RangeIndex) or len(frame.columns) > 3
    if labelled and len(frame) == len(frame.columns) and set(map(str, frame.index)) == set(map(str, frame.columns)):
        in_row_order = frame.rename(columns=str)[list(map(str, frame.index))]
        return replace(records_from_matrix(in_row_order.to_numpy(float)), names=tuple(frame.index.tolist()))
    if len(frame.columns) < 2:
        raise ValueError(f"A data frame of edges needs a column for each end; this one has {len(frame.columns)}.")
    if ends_in_doubt(frame, ends := default_ends(frame.columns)):
        raise ValueError("It is unclear which columns hold the nodes. Name them source and target, or pass only those.")
    return records_from_table(frame, ends)


def _records_from_tuples(rows: list[tuple[Any, ...]]) -> EdgeRecords:
    lengths = {len(row) for row in rows}
    if lengths - {2} and (lengths != {3} or not all(isinstance(row[2], Real) for row in rows)):
        raise ValueError("Every edge must be a pair of names, or every edge a triple that ends with a numeric weight.")
    pairs, names = number_nodes(*(np.fromiter((row[end] for row in rows), object, len(rows)) for end in (0, 1)))
    if lengths != {3}:
        return EdgeRecords(pairs, names)
    return EdgeRecords(pairs, names, columns={"the third column": [row[2] for row in rows]}, weights="the third column")


def usable_names(labels: Sequence[Any] | None, ids: Sequence[Hashable]) -> Sequence[Hashable]:
    """The labels if every node has one of its own, since equal names would merge nodes; otherwise the ids."""
    if labels is None or not all(isinstance(label, str | int | float) and label != "" for label in labels):
        return ids
    return tuple(labels) if len(set(labels)) == len(labels) else ids
