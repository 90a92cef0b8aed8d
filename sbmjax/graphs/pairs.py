"""From pairs of node positions, in any order and with loops and repeats, to an `Adjacency`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from sbmjax.graphs.adjacency import Adjacency, most_chunks
from sbmjax.graphs.source import Source, counted
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, is_traced


def as_pairs(edges: Any) -> Any:
    """An (m, 2) array of whole numbers."""
    pairs = as_array(edges)
    if pairs.size == 0:
        return np.zeros((0, 2), np.int32)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"edges must have shape (m, 2), a pair of node positions a row; got shape {pairs.shape}.")
    if pairs.dtype.kind == "f" and not is_traced(pairs):
        if not np.all(np.isfinite(pairs) & (pairs == np.round(pairs))):
            raise ValueError("edges has NaN or fractional entries; node positions must be integers.")
    elif pairs.dtype.kind not in "iu":
        raise TypeError(f"edges must hold integer node positions; got {pairs.dtype}. Names go through as_graph.")
    return pairs


def simplify(pairs: np.ndarray, num_nodes: int) -> tuple[Adjacency, Source]:
    """The distinct edges, and how many loops and repeats there were."""
    if len(pairs) and (pairs.min() < 0 or pairs.max() >= num_nodes):
        culprit = pairs.min() if pairs.min() < 0 else pairs.max()
        raise ValueError(
            f"Node position {culprit} is out of range for {counted(num_nodes, 'node')}: positions run from 0 to "
            f"{num_nodes - 1}. Raise num_nodes, or pass pairs of names to as_graph."
        )
    distinct = pairs[:, 0] != pairs[:, 1]
    first, second = (pairs[:, end][distinct].astype(np.int64) for end in (0, 1))
    arcs = np.concatenate([first << 32 | second, second << 32 | first])
    arcs.sort()
    arcs = arcs[np.diff(arcs, prepend=-1) != 0]
    adjacency = Adjacency.from_sorted_arcs((arcs >> 32).astype(np.int32), arcs.astype(np.int32), num_nodes)
    source = Source(self_loops=len(pairs) - len(first), repeats=len(first) - len(arcs) // 2)
    return adjacency, source


def simplify_traced(pairs: Int[Array, "m 2"], num_nodes: int) -> tuple[Adjacency, Int[Array, ""]]:
    """The distinct edges, in arrays with room for all the pairs; and a status."""
    in_range = ((pairs >= 0) & (pairs < num_nodes)).all(1)
    pairs = jnp.where((in_range & (pairs[:, 0] != pairs[:, 1]))[:, None], pairs.astype(jnp.int32), num_nodes)
    sources, targets = lax.sort((pairs.ravel(), pairs[:, ::-1].ravel()), num_keys=2)
    repeated = jnp.pad((sources[1:] == sources[:-1]) & (targets[1:] == targets[:-1]), (1, 0))
    (kept,) = jnp.nonzero(~repeated, size=len(sources), fill_value=len(sources))
    sources, targets = (ends.at[kept].get(mode="fill", fill_value=num_nodes) for ends in (sources, targets))
    adjacency = Adjacency.from_sorted_arcs(sources, targets, num_nodes, most_chunks(num_nodes, len(sources)))
    return adjacency, jnp.where(in_range.all(), Status.OK, Status.INVALID_GRAPH).astype(jnp.int32)
