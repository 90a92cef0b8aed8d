"""The fields of a `Posterior` that follow from its memberships or draws."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Scalar

from sbmjax.estimators.results.distributions import Draws, Independent, PartitionDistribution, weighted_sum
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import bound_of_membership, log_joints
from sbmjax.models.priors import Mixture
from sbmjax.models.statistics import Assignment, Statistics, statistics
from sbmjax.partitions.labels import canonical
from sbmjax.partitions.matching import best_matching, overlaps
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64, matmul, with_float
from sbmjax.support.status import Status

_DRAWS_FOR_CONNECTIVITY = 128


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
    stats = rounded_statistics(graph, membership, membership.shape[1])
    if not isinstance(model.blocks, Mixture):
        return of_independent(model, graph, membership, stats, None, sort_key=lambda sizes: sizes == 0)
    components = model.blocks.fewest_components(jnp.sum((membership > 0).any(0), dtype=jnp.int32))
    bound = in_float64(bound_of_membership, model, graph, membership, components)
    return of_components(model, graph, membership, stats, components, bound, lambda sizes: sizes == 0)


def of_components(
    model: Model,
    graph: Graph,
    membership: Float[Array, "n k"],
    stats: Statistics,
    components: Int[Array, ""],
    log_evidence_given_components: Scalar,
    sort_key: Callable[[Array], Array] = jnp.negative,
) -> Fields:
    log_evidence = log_evidence_given_components + model.mixture.log_prob_components(components, graph.num_nodes)
    results = of_independent(model, graph, membership, stats, log_evidence, sort_key=sort_key)
    results["diagnostics"] = {"components": components}
    return results


def of_independent(
    model: Model,
    graph: Graph,
    membership: Float[Array, "n k"],
    stats: Statistics,
    log_evidence: Scalar | None,
    *,
    labels: Int[Array, "n"] | None = None,
    sort_key: Callable[[Array], Array] = jnp.negative,
) -> Fields:
    """By default, the labels are each node's likeliest block and the largest block is first."""
    membership, labels, order = _sorted(graph, membership, labels, sort_key)
    distribution = Independent(membership)
    connectivity = take(take(model.for_graph(graph).connectivity(stats).T, order).T, order)
    return fields(
        model, graph, distribution, labels, distribution.num_blocks_probs(graph.node_mask), connectivity, log_evidence
    )


@partial(jax.jit, static_argnames="width")
def of_any_draws(model: Model, graph: Graph, draws: Int[Array, "draws n"], width: int) -> Fields:
    """Of draws whose blocks have any numbers."""
    draws = lax.map(canonical, jnp.where(graph.node_mask[None], draws, draws[:, :1]))
    held = jnp.minimum(draws, width - 1)
    probs = jnp.bincount(held.max(1) + 1, length=width + 1) / len(draws)
    results = of_draws(model, graph, held, log_joints(model, graph, held, width), probs)
    return with_status(results, jnp.where(draws.max() < width, Status.OK, Status.CAPACITY_REACHED))


def of_draws(
    model: Model,
    graph: Graph,
    draws: Int[Array, "draws n"],
    scores: Float[Array, "draws"],
    num_blocks_probs: Float[Array, "k+1"],
) -> Fields:
    """Blocks are matched to those of the most probable draw, which is the point estimate if sizes are constrained."""
    real, width = graph.node_mask, len(num_blocks_probs) - 1
    best, nodes = draws[jnp.argmax(scores)].astype(jnp.int32), jnp.arange(graph.size, dtype=jnp.int32)

    def align(visits: Array, draw: Array) -> tuple[Array, Array]:
        # Ties go to the first columns, so that small passing blocks share one.
        overlap = overlaps(draw, best, real, (width, width)).astype(jnp.float32)
        aligned = take(best_matching(overlap), draw.astype(jnp.int32))
        return visits.at[nodes * width + aligned].add(real), aligned.astype(label_type(width))

    visits, draws = lax.scan(align, jnp.zeros(graph.size * width, jnp.int32), draws)
    membership = visits.reshape(graph.size, width).astype(scores.dtype) / len(draws)
    point = None if isinstance(model.blocks, Mixture) else best
    membership, labels, order = _sorted(graph, membership, point, jnp.negative)
    draws = take(jnp.argsort(order).astype(draws.dtype), draws.astype(jnp.int32))

    def connectivity(draw: Array) -> Array:
        return model.for_graph(graph).connectivity(rounded_statistics(graph, draw.astype(jnp.int32), width))

    some = draws[:: -(-len(draws) // _DRAWS_FOR_CONNECTIVITY)]
    mean = weighted_sum(connectivity, some, jnp.full(len(some), 1 / len(some), scores.dtype))
    results = fields(model, graph, Draws(membership, draws, scores), labels, num_blocks_probs, mean, None)
    return with_status(results, jnp.where(jnp.isfinite(scores.max()), Status.OK, Status.NOT_FINITE))


def fields(
    model: Model,
    graph: Graph,
    distribution: PartitionDistribution,
    labels: Array,
    num_blocks_probs: Array,
    connectivity: Array,
    log_evidence: Scalar | None,
) -> Fields:
    missing = max(model.blocks.max_components(graph.size) + 1 - len(num_blocks_probs), 0)
    results: Fields = {
        "distribution": distribution,
        "labels": labels,
        "num_blocks_probs": jnp.pad(num_blocks_probs, (0, missing)),
        "connectivity": connectivity,
        "log_evidence": jnp.array(jnp.nan, connectivity.dtype) if log_evidence is None else log_evidence,
        "status": graph.status,
        "diagnostics": {},
    }
    finite = log_evidence is None or jnp.isfinite(log_evidence)
    return with_status(results, jnp.where(finite, Status.OK, Status.NOT_FINITE))


def with_status(results: Fields, *statuses: Array) -> Fields:
    """The first failure stands."""
    for status in statuses:
        results["status"] = jnp.where(results["status"] == Status.OK, status, results["status"]).astype(jnp.int32)
    return results


def rounded_statistics(graph: Graph, assignment: Assignment, width: int) -> Statistics:
    """Statistics computed in float64 and rounded to the caller's float type. No gradient passes through them."""
    (graph, assignment), dtype = lax.stop_gradient((graph, assignment)), jnp.result_type(float)
    with jax.enable_x64(True):
        return with_float(statistics(graph, assignment, width), dtype)


def label_type(width: int) -> DTypeLike:
    return jnp.uint8 if width <= 256 else jnp.int16


def _sorted(
    graph: Graph, membership: Float[Array, "n k"], labels: Int[Array, "n"] | None, sort_key: Callable[[Array], Array]
) -> tuple[Float[Array, "n k"], Int[Array, "n"], Int[Array, "k"]]:
    """Memberships and labels with the blocks sorted by a key of their sizes, and that order."""
    real, blocks = graph.node_mask, jnp.arange(membership.shape[1], dtype=jnp.int32)
    labels = lax.argmax(membership, 1, jnp.int32) if labels is None else labels
    _, order = lax.sort_key_val(sort_key(sum_by(labels, real.astype(jnp.int32), len(blocks))), blocks)
    # A product with a permutation matrix is exact, and several times faster than gathering columns.
    membership = matmul(membership, (blocks[:, None] == order[None]).astype(membership.dtype))
    return membership, take(sum_by(order, blocks, len(blocks)), labels) * real, order
