"""Checks on the arrays that users pass along with a graph."""

from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sbmjax.graphs.graph import Graph
from sbmjax.support.limits import MAX_BLOCKS, TooLargeError, require_memory
from sbmjax.support.tracing import as_parameter, is_traced

# How far probabilities may be from summing to one, and a matrix from symmetry: room for a finite difference.
_SLACK = 0.02


def require_rows(graph: Graph, array: Any, name: str, *, ndim: int) -> Any:
    """`array`, if it has a row per node."""
    if array.ndim != ndim or len(array) != graph.size or array.size == 0:
        shape = f"({graph.size},)" if ndim == 1 else f"({graph.size}, K)"
        raise ValueError(
            f"{name} has the wrong length or shape: the graph has {graph.size} nodes, "
            f"so it must have shape {shape}; got {array.shape}."
        )
    return array


def require_width(graph: Graph, width: int, *, rows: int | None = None) -> int:
    """`width`, if there is memory for that many blocks: arrays of `rows` (by default, a row per node) and of pairs."""
    remedy = "Use fewer blocks: a smaller blocks= or capacity=."
    if width > MAX_BLOCKS:
        raise TooLargeError(
            f"{width:,} blocks is too large a number to hold in memory; the limit is {MAX_BLOCKS:,}. {remedy}"
        )
    # A fit holds about ten arrays of memberships at its peak: those of an update, and those of the state before it.
    rows = 10 * graph.size + graph.adjacency.num_chunks if rows is None else rows
    require_memory(4 * width * (rows + 24 * width), f"{width:,} blocks on {graph.size:,} nodes", remedy)
    return width


def as_memberships(graph: Graph, values: ArrayLike, name: str) -> Float[Array, "n k"]:
    """Block probabilities, a row per node."""
    membership = require_rows(graph, as_parameter(values, name, low=-_SLACK, high=1 + _SLACK), name, ndim=2)
    require_width(graph, membership.shape[1])
    if not is_traced(membership, graph.true_size) and np.any(abs(membership[: graph.num_nodes].sum(1) - 1) > _SLACK):
        raise ValueError(f"Every row of {name} must sum to 1. Normalise them, for example with jax.nn.softmax.")
    return membership


def as_block_matrix(matrix: Array, *, directed: bool) -> Float[Array, "k k"]:
    """A matrix with an entry for each pair of blocks, which is symmetric unless `directed`."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"connectivity must be a square matrix, a row per block; got shape {matrix.shape}.")
    if directed:
        return matrix
    if not is_traced(matrix) and np.any(abs(matrix - matrix.T) > _SLACK * (matrix + matrix.T)):
        raise ValueError("connectivity must be symmetric, as the graph is undirected; or pass directed=True.")
    return (matrix + matrix.T) / 2
