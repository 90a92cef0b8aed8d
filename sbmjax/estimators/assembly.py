"""The fields of a `Posterior` that follow from its memberships or draws."""

from functools import partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Scalar

from sbmjax.estimators.distributions import Draws, Independent, PartitionDistribution
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy, expected_log_joint, log_joint
from sbmjax.models.statistics import Statistics, statistics
from sbmjax.partitions.labels import best_matching, canonical
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64, with_float
from sbmjax.support.status import Status


class Fields(TypedDict):
    distribution: PartitionDistribution
    labels: Int[Array, "n"]
    num_blocks_probs: Float[Array, "most+1"]
    connectivity: Float[Array, "k k"]
    log_evidence: Scalar
    status: Int[Array, ""]
    diagnostics: dict[str, Array]


@partial(jax.jit, static_argnames="largest_first")
def of_membership(
    model: Model,
    graph: Graph,
    membership: Float[Array, "n k"],
    components: Int[Array, ""] | None = None,
    *,
    largest_first: bool = False,
) -> Fields:
    """The labels are each node's likeliest block. By default the components are the fewest that hold the memberships."""
    real, width = graph.node_mask, membership.shape[1]
    membership = jnp.where(real[:, None], membership, 0)
    labels = lax.argmax(membership, 1, jnp.int32)
    if components is None:
        components = model.blocks.fewest_components(jnp.sum((membership > 0).any(0), dtype=jnp.int32))
    sizes = sum_by(labels, real.astype(jnp.int32), width)
    order = jnp.argsort(-sizes if largest_first else sizes == 0, dtype=jnp.int32)
    labels = take(sum_by(order, jnp.arange(width, dtype=jnp.int32), width), labels) * real
    membership = membership.at[:, order].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def evidence(model: Model, graph: Graph, membership: Array, components: Array) -> Scalar:
        bound = expected_log_joint(model, graph, statistics(graph, membership, width), components) + entropy(membership)
        return bound + model.blocks.log_prob_components(components, graph.num_nodes)

    distribution = Independent(membership)
    log_evidence = in_float64(evidence, model, graph, membership, components, as_given=[2])
    fields = _common(model, graph, distribution, labels, jnp.where(jnp.isfinite(log_evidence), Status.OK, Status.NOT_FINITE))
    return fields | {"log_evidence": log_evidence, "diagnostics": {"components": components}}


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
    return _common(model, graph, Draws(draws, visits / len(draws)), labels, status)


def rounded_statistics(graph: Graph, membership: Float[Array, "n k"]) -> Statistics:
    """Statistics computed in float64 and rounded to the caller's float type. No gradient passes through them."""
    graph, membership = lax.stop_gradient((graph, membership))
    with jax.enable_x64(True):
        return with_float(statistics(graph, membership, membership.shape[1]), membership.dtype)


def _common(model: Model, graph: Graph, distribution: PartitionDistribution, labels: Array, status: Any) -> Fields:
    probs, length = distribution.num_blocks_probs(graph.node_mask), model.blocks.max_components(graph.size) + 1
    return {
        "distribution": distribution,
        "labels": labels,
        "num_blocks_probs": jnp.pad(probs, (0, max(length - len(probs), 0))),
        "connectivity": distribution.expect(lambda one: model.for_graph(graph).connectivity(rounded_statistics(graph, one))),
        "log_evidence": jnp.array(jnp.nan, probs.dtype),
        "status": jnp.where(graph.status == Status.OK, status, graph.status).astype(jnp.int32),
        "diagnostics": {},
    }
