"""Block statistics: all that a model needs to know of a graph and a partition."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from sbmjax.graphs.adjacency import Adjacency
from sbmjax.graphs.graph import Graph
from sbmjax.support.indexing import sum_by
from sbmjax.support.precision import column_sums, inner_products

type Assignment = Int[Array, "n"] | Float[Array, "n k"]  # hard labels, or independent block probabilities


class Statistics(eqx.Module):
    """Totals by block and by pair of blocks; their expectations when the labels are uncertain.

    The matrices are symmetric, and their diagonals count each edge or pair of nodes inside a block once.
    """

    sizes: Float[Array, "k"]
    degrees: Float[Array, "k"]
    edges: Float[Array, "k k"]
    pairs: Float[Array, "k k"]
    spread: Float[Array, "k"]  # the covariance of `degrees` with `sizes + degrees`; zero for hard labels

    @property
    def within(self) -> Bool[Array, "k k"]:
        return jnp.eye(len(self.sizes), dtype=bool)

    @property
    def num_blocks(self) -> Int[Array, ""]:
        return jnp.sum(self.sizes > 0, dtype=jnp.int32)


class Counts(eqx.Module):
    """The exact integer totals of hard labels."""

    sizes: Int[Array, "k"]
    arcs: Int[Array, "k k"]  # every edge, in both directions

    @classmethod
    def of(
        cls, graph: Graph, labels: Int[Array, "n"], width: int, neighbor_labels: Int[Array, "slot chunk"] | None = None
    ) -> Counts:
        """Count labels that are all below `width`. A caller that has looked up the neighbours' may pass them."""
        adjacency = graph.adjacency
        neighbor_labels = adjacency.at_neighbors(labels) if neighbor_labels is None else neighbor_labels
        cells = adjacency.at_owners(labels) * width + neighbor_labels
        arcs = sum_by(cells, adjacency.is_edge.astype(jnp.int32), width * width)
        return cls(sum_by(labels, graph.node_mask.astype(jnp.int32), width), arcs.reshape(width, width))

    def statistics(self, dtype: DTypeLike) -> Statistics:
        sizes, arcs = self.sizes.astype(dtype), self.arcs.astype(dtype)
        within = jnp.eye(len(sizes), dtype=bool)
        pairs = sizes[:, None] * (sizes[None] - within.astype(dtype))
        return Statistics(sizes, arcs.sum(1), _once(arcs), _once(pairs), jnp.zeros_like(sizes))


def statistics(graph: Graph, assignment: Assignment, width: int) -> Statistics:
    """The statistics, in float64, of hard labels below `width` or of memberships that are zero for padding.

    Call it inside a float64 block.
    """
    if assignment.ndim == 1 and graph.matrix is None:
        return Counts.of(graph, assignment, width).statistics(jnp.float64)
    membership = assignment if assignment.ndim == 2 else as_membership(graph, assignment, width)
    degrees = graph.degrees.astype(membership.dtype)
    sizes, arcs = column_sums(membership), _arcs(graph, membership)
    spread = inner_products((degrees * (degrees + 1))[:, None], membership * (1 - membership))[0]
    pairs = sizes[:, None] * sizes[None] - inner_products(membership, membership)
    return Statistics(sizes, arcs.sum(1), _once(arcs), _once(pairs), spread)


def as_membership(graph: Graph, assignment: Assignment, width: int) -> Float[Array, "n k"]:
    """Block probabilities, with rows of zeros for padding. Call it inside a float64 block."""
    membership = jax.nn.one_hot(assignment, width, dtype=jnp.float64) if assignment.ndim == 1 else assignment
    return jnp.where(graph.node_mask[:, None], membership, 0)


def sum_over_block_pairs(terms: Float[Array, "k k"]) -> Float[Array, ""]:
    """The sum of a symmetric matrix over k <= l."""
    return jnp.where(jnp.eye(len(terms), dtype=bool), terms, terms / 2).sum()


def _once(ordered: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return jnp.where(jnp.eye(len(ordered), dtype=bool), ordered / 2, ordered)


def _arcs(graph: Graph, membership: Float[Array, "n k"]) -> Float[Array, "k k"]:
    """membership' A membership."""
    if graph.matrix is not None:
        return inner_products(membership, graph.neighbor_sum(membership))
    return _sparse_arcs(graph.adjacency, membership)


@jax.custom_jvp
def _sparse_arcs(adjacency: Adjacency, membership: Float[Array, "n k"]) -> Float[Array, "k k"]:
    return inner_products(membership, adjacency.neighbor_sum(membership))


@_sparse_arcs.defjvp
def _sparse_arcs_derivative(primals: tuple[Adjacency, Array], tangents: tuple[Adjacency, Array]) -> tuple[Array, Array]:
    # A is symmetric, so the one neighbour sum serves the derivative too, and autodiff has no gather to transpose.
    adjacency, membership = primals
    sums = adjacency.neighbor_sum(membership)
    _, change = jax.jvp(lambda left: inner_products(left, sums), (membership,), (tangents[1],))
    return inner_products(membership, sums), change + change.T
