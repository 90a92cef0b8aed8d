"""Graphs on several devices."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from sbmjax.graphs.adjacency import Adjacency
from sbmjax.graphs.graph import Graph
from sbmjax.support.limits import UnsupportedError
from sbmjax.support.sharding import all_devices, placed, whole
from sbmjax.support.tracing import require_concrete


def shard(graph: Graph) -> Graph:
    """Spread a graph over all devices, by nodes; or a stack of graphs, by graphs.

    With several processes, each passes the same graph. One graph's arrays are padded to a multiple of the devices.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"shard takes a Graph or a stack of them; got {type(graph).__name__}. Use as_graph first.")
    require_concrete(graph, "shard")
    mesh, count = all_devices(), jax.device_count()
    if graph.status.ndim:
        if len(graph.status) % count:
            raise ValueError(
                f"{len(graph.status)} graphs do not divide among {count} devices. Stack a multiple of {count}."
            )
        return placed(jax.device_get(graph), mesh)
    if graph.matrix is not None:
        raise UnsupportedError("A relaxed graph cannot be sharded. Use as_graph on a concrete matrix.")
    size, num_chunks = (-(-length // count) * count for length in (graph.size, graph.adjacency.num_chunks))
    padded = jax.device_get(graph.padded(None if size == graph.size else size, num_chunks))
    # The chunks are in order of node, so cutting them evenly gives each device a run of nodes with as many edges.
    axes = eqx.tree_at(_by_chunk, jax.tree.map(lambda _: False, padded), replace_fn=lambda _: True)
    spread = jax.tree.map(lambda array, cut: placed(array, mesh, -1 if cut else None), padded, axes)
    return replace(spread, mesh=mesh, source=graph.source)


def _by_chunk(graph: Graph) -> list[Any]:
    marks = [] if graph.marks is None else jax.tree.leaves((graph.marks.values, graph.marks.hidden))
    return [graph.adjacency.neighbors, graph.adjacency.owners, *marks]


def gathered(graph: Graph) -> Graph:
    """One graph as it was before `shard`, but for spare chunks."""
    if graph.mesh is None:
        return graph
    size, host = graph.num_nodes, jax.device_get(whole(graph, graph.mesh))
    neighbors, owners = (np.minimum(nodes, size - 1) for nodes in (host.adjacency.neighbors, host.adjacency.owners))
    marks = host.marks and replace(host.marks, degrees=host.marks.degrees[:size])
    plain = Graph(Adjacency(neighbors, owners, host.adjacency.offsets[: size + 1]), status=host.status, marks=marks)
    return replace(jax.device_put(plain), source=graph.source)
