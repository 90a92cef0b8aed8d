"""What both exact methods need to know of a graph and of candidate blocks."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.support.precision import matmul, transposed_product


def dense(graph: Graph) -> Float[Array, "kind n n"]:
    """For every ordered pair of nodes: its value, and whether it is observed."""
    identity = jnp.eye(graph.size)
    hidden = graph.adjacency.neighbor_sum(identity, graph.hidden_sides[0]) if graph.hiding else 0
    return jnp.stack([graph.neighbor_sum(identity), 1 - identity - hidden])


def tied_terms(model: Model, graph: Graph, inside: Float[Array, "kind ..."], total: Float[Array, "kind ..."]) -> Scalar:
    """`varying_terms` of a `tied` model, from the totals of `dense` inside the blocks and in all."""
    scale = 1 if graph.directed else 0.5
    terms = (
        model.pair_terms(inside[0] * scale, inside[1] * scale, jnp.bool(True), graph.directed),
        model.pair_terms(
            (total[0] - inside[0]) * scale, (total[1] - inside[1]) * scale, jnp.bool(False), graph.directed
        ),
    )
    return model.collapse(jax.tree.map(jnp.add, *terms), jnp.int32(2), graph)


def membership_of(
    members: Float[Array, "blocks n"], probs: Float[Array, "blocks"], labels: Int[Array, "n"], width: int
) -> Float[Array, "n k"]:
    """What these sets of nodes, which are blocks with these probabilities, add to the memberships.

    A set stands for the block of `labels` that it overlaps most among those that it holds more than half of, or failing
    that exactly half. Otherwise it goes to the first spare column, or if there is none, wherever its members are.
    """
    columns = jax.nn.one_hot(labels, width, dtype=members.dtype)
    overlap, sizes = matmul(members, columns), columns.sum(0)[None]
    claims = jnp.where(2 * overlap >= sizes, overlap * jnp.where(2 * overlap > sizes, len(labels) + 1, 1), 0)
    strongest = claims.max(1, keepdims=True)
    spare = jax.nn.one_hot(labels.max() + 1, width, dtype=members.dtype)[None]
    credit = jnp.where(strongest > 0, claims == strongest, jnp.where(spare.any(), spare, overlap))
    return transposed_product(members, credit * (probs / jnp.maximum(credit.sum(1), 1))[:, None])
