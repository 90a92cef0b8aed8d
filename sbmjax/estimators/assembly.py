"""The fields of a `Posterior` that follow from its memberships or draws."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Scalar

from sbmjax.estimators.distributions import Draws, Independent, PartitionDistribution
from sbmjax.estimators.mean_field import MeanField
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy, expected_log_joint, log_joint
from sbmjax.models.statistics import Statistics, statistics
from sbmjax.partitions.labels import best_matching, canonical
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64, matmul, with_float
from sbmjax.support.status import Status


class Fields(TypedDict):
    distribution: PartitionDistribution
    labels: Int[Array, "n"]
    num_blocks_probs: Float[Array, "most+1"]
    connectivity: Float[Array, "k k"]
    log_evidence: Scalar
    status: Int[Array, ""]
    diagnostics: dict[str, Array]


@jax.jit
def of_membership(model: Model, graph: Graph, membership: Float[Array, "n k"]) -> Fields:
    """With the fewest components that hold the memberships, and the blocks in their given order."""
    # Rows that fall short of one, say from rounding, would push the bound above the evidence.
    membership = jnp.where(graph.node_mask[:, None], jnp.maximum(membership, 0), 0)
    membership /= jnp.where(graph.node_mask, membership.sum(1), 1)[:, None]
    components = model.blocks.fewest_components(jnp.sum((membership > 0).any(0), dtype=jnp.int32))
    bound = in_float64(_bound_of_membership, model, graph, membership, components)
    stats = rounded_statistics(graph, membership)
    return _of_independent(model, graph, membership, stats, components, bound, lambda sizes: sizes == 0)


def of_mean_field(model: Model, graph: Graph, field: MeanField) -> Fields:
    """With the largest block first."""
    stats, components = field.totals.stats, field.components
    if graph.matrix is None:
        bound = in_float64(expected_log_joint, model, graph, stats, components) + field.totals.entropy
    else:  # gradients reach the edge values through the statistics
        bound = in_float64(_bound_of_membership, model, graph, field.membership, components)
    return _of_independent(model, graph, field.membership, stats, components, bound, jnp.negative)


@partial(jax.jit, static_argnames="width")
def of_draws(model: Model, graph: Graph, draws: Int[Array, "draws n"], width: int) -> Fields:
    real = graph.node_mask
    draws = jax.vmap(canonical)(jnp.where(real[None], draws, draws[:, :1]))
    status = jnp.where(draws.max() < width, Status.OK, Status.CAPACITY_REACHED)
    draws = jnp.minimum(draws, width - 1)
    labels = draws[jnp.argmax(lax.map(partial(log_joint, model, graph, capacity=width), draws))]

    def align(membership: Array, draw: Array) -> tuple[Array, Array]:
        overlap = sum_by(draw * width + labels, real.astype(jnp.float32), width * width).reshape(width, width)
        aligned = best_matching(overlap)[draw]
        return membership.at[jnp.arange(graph.size), aligned].add(real), aligned

    visits, draws = lax.scan(align, jnp.zeros((graph.size, width)), draws)
    distribution = Draws(draws, visits / len(draws))
    connectivity = distribution.expect(lambda one: model.for_graph(graph).connectivity(rounded_statistics(graph, one)))
    return _fields(model, graph, distribution, labels, connectivity, jnp.array(jnp.nan, visits.dtype), status, {})


def rounded_statistics(graph: Graph, membership: Float[Array, "n k"]) -> Statistics:
    """Statistics computed in float64 and rounded to the caller's float type. No gradient passes through them."""
    graph, membership = lax.stop_gradient((graph, membership))
    with jax.enable_x64(True):
        return with_float(statistics(graph, membership, membership.shape[1]), membership.dtype)


def _bound_of_membership(model: Model, graph: Graph, membership: Array, components: Array) -> Scalar:
    stats = statistics(graph, membership, membership.shape[1])
    return expected_log_joint(model, graph, stats, components) + entropy(membership)


def _of_independent(
    model: Model,
    graph: Graph,
    membership: Float[Array, "n k"],
    stats: Statistics,
    components: Int[Array, ""],
    bound: Scalar,
    sort_key: Callable[[Array], Array],
) -> Fields:
    """The labels are each node's likeliest block. Blocks are sorted by a key of their sizes, empty ones last."""
    real, blocks = graph.node_mask, jnp.arange(membership.shape[1], dtype=jnp.int32)
    labels = lax.argmax(membership, 1, jnp.int32)
    _, order = lax.sort_key_val(sort_key(sum_by(labels, real.astype(jnp.int32), len(blocks))), blocks)
    labels = take(sum_by(order, blocks, len(blocks)), labels) * real
    # A product with a permutation matrix is exact, and several times faster than gathering columns.
    distribution = Independent(matmul(membership, (blocks[:, None] == order[None]).astype(membership.dtype)))
    connectivity = take(take(model.for_graph(graph).connectivity(stats), order).T, order)
    log_evidence = bound + model.blocks.log_prob_components(components, graph.num_nodes)
    status = jnp.where(jnp.isfinite(log_evidence), Status.OK, Status.NOT_FINITE)
    return _fields(model, graph, distribution, labels, connectivity, log_evidence, status, {"components": components})


def _fields(
    model: Model,
    graph: Graph,
    distribution: PartitionDistribution,
    labels: Array,
    connectivity: Array,
    log_evidence: Scalar,
    status: Array,
    diagnostics: dict[str, Array],
) -> Fields:
    probs, length = distribution.num_blocks_probs(graph.node_mask), model.blocks.max_components(graph.size) + 1
    return {
        "distribution": distribution,
        "labels": labels,
        "num_blocks_probs": jnp.pad(probs, (0, max(length - len(probs), 0))),
        "connectivity": connectivity,
        "log_evidence": log_evidence,
        "status": jnp.where(graph.status == Status.OK, status, graph.status).astype(jnp.int32),
        "diagnostics": diagnostics,
    }
