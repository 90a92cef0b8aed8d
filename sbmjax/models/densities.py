"""The likelihood, the joint probability and the ELBO.

All work under `jit`, `vmap` and `grad`, and are computed in float64 whatever the caller's float type. Concrete
arguments are checked and raise; traced ones that are invalid give NaN.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Scalar

from sbmjax.graphs.adjacency import round_up
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import as_block_matrix, as_memberships, require_rows, require_width
from sbmjax.models.base import Model, require_problem
from sbmjax.models.statistics import Assignment, Statistics, as_membership, statistics
from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.limits import require_count
from sbmjax.support.precision import column_sums, in_float64, with_float
from sbmjax.support.special import quick_log
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_parameter, constant, is_traced, namespace

TRACED_CAPACITY = 256


def log_likelihood(
    model: Model,
    graph: Graph,
    labels: ArrayLike,
    connectivity: Float[ArrayLike, "k k"] | None = None,
    *,
    propensities: Float[ArrayLike, "n *side"] | None = None,
    capacity: int | None = None,
) -> Scalar:
    """log p(graph | labels, parameters).

    Args:
        labels: A block per node, shape (n,); or block probabilities, shape (n, K), for the expected log-likelihood.
        connectivity: The parameter for each pair of blocks. A `PlantedPartition` with known p and q needs none.
        propensities: For `DegreeCorrected`, one per node, or if directed two (out, in). The default is each node's
            share of its block's degree.
        capacity: As in `log_joint`; it matters only without `connectivity`.
    """
    require_problem(model, graph)
    assignment = as_array(labels)
    matrix = None
    if connectivity is not None:
        matrix = as_block_matrix(model.as_connectivity(connectivity), directed=graph.directed)
    if propensities is not None:
        values = require_rows(
            graph, as_parameter(propensities, "propensities"), "propensities", ndim=1 + graph.directed
        )
        if graph.directed and values.shape[1] != 2:
            raise ValueError(f"propensities needs two columns in a directed graph, out and in; got {values.shape}.")
        propensities = values.reshape(graph.size, -1)
    if assignment.ndim == 2:
        assignment = as_memberships(graph, assignment, "labels")
        width = assignment.shape[1]
        if matrix is not None and len(matrix) != width:
            raise ValueError(f"labels has {width} columns, so connectivity must be {width} by {width}.")
    elif matrix is None:
        assignment, width = _renumbered(graph, assignment, capacity)
    else:
        assignment, width = _as_indices(graph, assignment, len(matrix)), len(matrix)
    return _log_likelihood(model, graph, assignment, matrix, propensities, width)


def log_joint(model: Model, graph: Graph, labels: ArrayLike, *, capacity: int | None = None) -> Scalar:
    """log p(graph, partition), with unknown parameters integrated out. Its sum over all partitions is the evidence.

    The names of the blocks do not matter. A partition with more blocks than the prior allows gives -inf.

    Args:
        labels: A block per node.
        capacity: The most blocks that traced labels may have; with more, the result is NaN. The default is 256.
    """
    require_problem(model, graph)
    return _log_joint(model, graph, *_renumbered(graph, labels, capacity))


def elbo(model: Model, graph: Graph, *, logits: Float[ArrayLike, "n k"]) -> Scalar:
    """A lower bound on log p(graph | Q components), at the memberships `softmax(logits)`; Q is the width of `logits`.

    The distributions of the parameters are at their optimum for those memberships. Every constant is included, and the
    prior on Q is not. For `BlockModel` this is the ILvb of Latouche, Birmele and Ambroise, "Variational Bayesian
    inference and complexity control for stochastic block models". A logit of -inf rules a block out.
    """
    require_problem(model, graph)
    values = require_rows(graph, as_array(logits), "logits", ndim=2).astype(float, copy=False)
    require_width(graph, values.shape[1])
    if not is_traced(values) and not np.isfinite(values.max(1)[: _rows_to_check(graph)]).all():
        raise ValueError("logits has NaN or +inf entries, or a row that is all -inf. Give every node a finite logit.")
    return _elbo(model, graph, values)


def expected_log_joint(model: Model, graph: Graph, stats: Statistics, components: ArrayLike) -> Scalar:
    """The ELBO less the entropy of the memberships. Call it inside a float64 block."""
    labels = model.mixture.block_terms(stats.sizes).sum() + model.mixture.normaliser(components, graph.num_nodes)
    return model.for_graph(graph).expected_log_marginal(graph, stats) + labels


def bound_of_membership(model: Model, graph: Graph, membership: Float[Array, "n k"], components: Array) -> Scalar:
    """The ELBO. Call it inside a float64 block."""
    stats = statistics(graph, membership, membership.shape[1])
    return expected_log_joint(model, graph, stats, components) + entropy(membership)


def bound_of_logits(model: Model, graph: Graph, logits: Float[Array, "n k"], components: ArrayLike) -> Scalar:
    """The ELBO. Call it inside a float64 block."""
    real = graph.node_mask[:, None]
    # With -inf, or with the entropy taken from the probabilities, gradients at a ruled-out block would be NaN.
    log_membership = jax.nn.log_softmax(jnp.where(real, jnp.maximum(logits, -1e30), 0))
    membership = jnp.where(real, jnp.exp(log_membership), 0)
    stats = statistics(graph, membership, logits.shape[1])
    return expected_log_joint(model, graph, stats, components) - (membership * log_membership).sum()


def log_joints(model: Model, graph: Graph, draws: Int[Array, "draws n"], width: int) -> Float[Array, "draws"]:
    """`log_joint` of many labellings, all below `width`. No gradient passes through it."""
    dtype = jnp.result_type(float)
    with jax.enable_x64(True):
        model, graph = with_float(constant((model, graph)), jnp.float64)
        model, prior = model.for_graph(graph), model.blocks
        by_count = prior.count_terms(jnp.arange(width + 1, dtype=jnp.int32), graph.num_nodes, graph.size)
        by_count += model.constant(graph)

        def evaluate(labels: Array) -> Scalar:
            stats = statistics(graph, labels.astype(jnp.int32), width)
            return (
                model.varying_terms(graph, stats)
                + by_count[stats.num_blocks]
                + prior.size_terms(stats.sizes, graph.size)
            )

        return jax.lax.map(evaluate, draws).astype(dtype)


def entropy(membership: Float[Array, "n k"]) -> Scalar:
    """Call it inside a float64 block."""
    return -column_sums(membership * quick_log(jnp.where(membership > 0, membership, 1))).sum()


@partial(jax.jit, static_argnames="width")
def _log_likelihood(
    model: Model,
    graph: Graph,
    assignment: Assignment,
    connectivity: Array | None,
    propensities: Array | None,
    width: int,
) -> Scalar:
    def evaluate(model: Model, graph: Graph, assignment: Assignment, *parameters: Any) -> Scalar:
        assignment = assignment if assignment.ndim == 1 else as_membership(graph, assignment, width)
        return model.log_likelihood(graph, assignment, width, *parameters)

    assignment, valid = _clipped(assignment, width) if assignment.ndim == 1 else (assignment, True)
    return _or_nan(in_float64(evaluate, model, graph, assignment, connectivity, propensities), graph, valid)


@partial(jax.jit, static_argnames="width")
def _log_joint(model: Model, graph: Graph, labels: Int[Array, "n"], width: int) -> Scalar:
    def evaluate(model: Model, graph: Graph, labels: Array) -> Scalar:
        stats = statistics(graph, labels, width)
        log_prior = model.blocks.log_prob_partition(stats.sizes, graph.num_nodes, graph.size)
        return model.for_graph(graph).log_marginal(graph, stats) + log_prior

    labels, valid = _clipped(labels, width)
    return _or_nan(in_float64(evaluate, model, graph, labels), graph, valid)


@jax.jit
def _elbo(model: Model, graph: Graph, logits: Float[Array, "n k"]) -> Scalar:
    return _or_nan(in_float64(bound_of_logits, model, graph, logits, np.int32(logits.shape[1])), graph, True)


def _or_nan(value: Scalar, graph: Graph, valid: ArrayLike) -> Scalar:
    return value * jnp.where(valid & (graph.status == Status.OK), 1, jnp.nan).astype(value.dtype)


def _clipped(labels: Int[Array, "n"], width: int) -> tuple[Int[Array, "n"], Array]:
    clipped = jnp.clip(labels, 0, width - 1)
    return clipped.astype(jnp.int32), jnp.all(clipped == labels)


def _renumbered(graph: Graph, labels: ArrayLike, capacity: int | None) -> tuple[Int[Array, "n"], int]:
    """Labels without gaps, and a width that holds them."""
    array = require_rows(graph, as_labels(labels), "labels", ndim=1)
    if graph.true_size is not None:
        xp = namespace(array, graph.true_size)
        array = array if is_traced(array) else distinct(array)[1]
        array = xp.where(xp.arange(graph.size) < graph.num_nodes, array, array[0])
    blocks = distinct(array)[1].astype(np.int32)
    if is_traced(blocks):
        width = TRACED_CAPACITY if capacity is None else require_count(capacity, "capacity")
    else:
        width = round_up(int(blocks.max()) + 1)
    return blocks, require_width(graph, min(width, graph.size), rows=0)


def _as_indices(graph: Graph, labels: ArrayLike, width: int) -> Int[Array, "n"]:
    array = require_rows(graph, as_labels(labels), "labels", ndim=1)
    if array.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers that index connectivity; got {array.dtype}.")
    if not is_traced(array):
        checked = array[: _rows_to_check(graph)]
        if checked.size and (checked.min() < 0 or checked.max() >= width):
            raise ValueError(f"labels are out of range: connectivity has blocks 0 to {width - 1}.")
    if graph.true_size is not None:
        array = jnp.where(graph.node_mask, array, 0)
    return array.astype(np.int32)


def _rows_to_check(graph: Graph) -> int:
    """The rows of padding may hold anything."""
    return 0 if is_traced(graph.true_size) else graph.num_nodes
