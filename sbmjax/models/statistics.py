"""Block statistics: all that a model needs to know of a graph and a partition."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from sbmjax.graphs.adjacency import Adjacency, Weights
from sbmjax.graphs.graph import Graph
from sbmjax.support.indexing import add_to, sum_by
from sbmjax.support.precision import column_sums, gram, inner_products

type Assignment = Int[Array, "n"] | Float[Array, "n k"]  # hard labels, or independent block probabilities


class Statistics(eqx.Module):
    """Totals by block and by pair of blocks; their expectations when the labels are uncertain.

    Entry (k, l) is from block k to block l. If the graph is undirected the matrices are symmetric, their diagonals
    count each edge or pair of nodes inside a block once, and degrees have one side; otherwise two, out and in.
    """

    sizes: Float[Array, "k"]
    degrees: Float[Array, "k side"]
    edges: Float[Array, "k k"]
    pairs: Float[Array, "k k"]  # those that are observed
    hidden: Float[Array, "k k"] | None
    spread: Float[Array, "k side"]  # the covariance of `degrees` with `sizes + degrees`; zero for hard labels

    @classmethod
    def of_ordered_pairs(
        cls, sizes: Array, arcs: Array, pairs: Array, hidden: Array | None, *, directed: bool, spread: Any = 0
    ) -> Statistics:
        """From totals over ordered pairs of nodes, in which an undirected edge comes up twice."""
        degrees = jnp.stack([arcs.sum(axis) for axis in (1, 0)[: 1 + directed]], 1)
        matrices = arcs, pairs if hidden is None else jnp.maximum(pairs - hidden, 0), hidden
        edges, pairs, hidden = matrices if directed else jax.tree.map(_halved_within, matrices)
        return cls(sizes, degrees, edges, pairs, hidden, jnp.zeros_like(degrees) + spread)

    @classmethod
    def zeros(cls, width: int, *, directed: bool, hiding: bool = False) -> Statistics:
        matrix = jnp.zeros((width, width))
        return cls.of_ordered_pairs(matrix[0], matrix, matrix, matrix if hiding else None, directed=directed)

    @property
    def directed(self) -> bool:
        return self.degrees.shape[-1] == 2

    @property
    def within(self) -> Bool[Array, "k k"]:
        return jnp.eye(len(self.sizes), dtype=bool)

    @property
    def num_blocks(self) -> Int[Array, ""]:
        return jnp.sum(self.sizes > 0, dtype=jnp.int32)

    def total(self, terms: Float[Array, "k k"]) -> Float[Array, ""]:
        """The sum over pairs of blocks: over k <= l, or if directed over all."""
        return (terms if self.directed else jnp.where(self.within, terms, terms / 2)).sum()

    def sides(self, matrix: Float[Array, "k k"]) -> list[Float[Array, "k k"]]:
        """`matrix` as a block's own rows see it, on each side."""
        return [matrix, matrix.T] if self.directed else [matrix]

    def mirrored(self, matrix: Float[Array, "k k"]) -> Float[Array, "k k"]:
        """`matrix`, made symmetric from its upper half unless the graph is directed."""
        return matrix if self.directed else jnp.triu(matrix) + jnp.triu(matrix, 1).T


class Counts(eqx.Module):
    """The exact integer totals of hard labels, over ordered pairs of nodes."""

    sizes: Int[Array, "k"]
    arcs: Int[Array, "k k"]
    hidden: Int[Array, "k k"] | None
    directed: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls, graph: Graph, labels: Int[Array, "n"], width: int, neighbor_labels: Int[Array, "slot chunk"] | None = None
    ) -> Counts:
        """Count labels that are all below `width`. A caller that has looked up the neighbours' may pass them."""
        adjacency = graph.adjacency

        def total(weights: Weights) -> Array:
            def add(table: Array, piece: Adjacency, weights: Weights, seen: Array | None) -> Array:
                seen = piece.at_neighbors(labels) if seen is None else seen
                return add_to(table, piece.at_owners(labels) * width + seen, piece.values(weights, jnp.int32))

            table = jnp.zeros(width * width, jnp.int32)
            return adjacency.fold(add, table, weights, neighbor_labels, chunk_bytes=128).reshape(width, width)

        sizes = sum_by(labels, graph.node_mask.astype(jnp.int32), width)
        return cls(sizes, total(graph.sides[0]), total(graph.hidden_sides[0]) if graph.hiding else None, graph.directed)

    @classmethod
    def zeros(cls, graph: Graph, width: int) -> Counts:
        matrix = jnp.zeros((width, width), jnp.int32)
        return cls(jnp.zeros(width, jnp.int32), matrix, matrix if graph.hiding else None, graph.directed)

    def along_blocks(self, change: Callable[[Array], Array]) -> Counts:
        """With `change`, which acts on the first axis, applied along every axis."""
        return jax.tree.map(lambda array: change(array) if array.ndim == 1 else change(change(array).T).T, self)

    def statistics(self, dtype: DTypeLike) -> Statistics:
        sizes, arcs, hidden = jax.tree.map(lambda array: array.astype(dtype), (self.sizes, self.arcs, self.hidden))
        pairs = sizes[:, None] * (sizes[None] - jnp.eye(len(sizes), dtype=dtype))
        return Statistics.of_ordered_pairs(sizes, arcs, pairs, hidden, directed=self.directed)


def statistics(graph: Graph, assignment: Assignment, width: int) -> Statistics:
    """The statistics, in float64, of hard labels below `width` or of memberships that are zero for padding.

    Call it inside a float64 block.
    """
    if assignment.ndim == 1 and graph.matrix is None:
        return Counts.of(graph, assignment, width).statistics(jnp.float64)
    membership = assignment if assignment.ndim == 2 else as_membership(graph, assignment, width)
    if graph.matrix is None:
        arcs = _sparse_product(graph.adjacency, graph.sides, membership)
    else:
        arcs = inner_products(membership, graph.neighbor_sum(membership))
    return statistics_given_arcs(graph, membership, arcs)


def statistics_given_arcs(graph: Graph, membership: Float[Array, "n k"], arcs: Float[Array, "k k"]) -> Statistics:
    """The same, with the expected arcs between blocks given."""
    degrees, sizes = graph.side_degrees.astype(membership.dtype), column_sums(membership)
    variances = membership * (1 - membership)
    spread = jnp.stack([column_sums((side * (side + 1))[:, None] * variances) for side in degrees.T], 1)
    pairs = sizes[:, None] * sizes[None] - gram(membership)
    hidden = _sparse_product(graph.adjacency, graph.hidden_sides, membership) if graph.hiding else None
    return Statistics.of_ordered_pairs(sizes, arcs, pairs, hidden, directed=graph.directed, spread=spread)


def as_membership(graph: Graph, assignment: Assignment, width: int) -> Float[Array, "n k"]:
    """Block probabilities, with rows of zeros for padding. Call it inside a float64 block."""
    membership = jax.nn.one_hot(assignment, width, dtype=jnp.float64) if assignment.ndim == 1 else assignment
    return jnp.where(graph.node_mask[:, None], membership, 0)


def _halved_within(ordered: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return jnp.where(jnp.eye(len(ordered), dtype=bool), ordered / 2, ordered)


@jax.custom_jvp
def _sparse_product(adjacency: Adjacency, sides: list[Weights], membership: Float[Array, "n k"]) -> Float[Array, "k k"]:
    """membership' A membership."""
    return inner_products(membership, adjacency.neighbor_sum(membership, sides[0]))


@_sparse_product.defjvp
def _sparse_product_derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # The neighbour sums serve the derivative too, so autodiff has no gather to transpose.
    adjacency, sides, membership = primals
    sums = [adjacency.neighbor_sum(membership, weights) for weights in sides]
    products, changes = jax.jvp(lambda left: [inner_products(left, one) for one in sums], (membership,), tangents[2:])
    return products[0], changes[0] + changes[-1].T
