"""Mean-field variational Bayes for a given number of components."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import bound_of_membership, entropy, expected_log_joint
from sbmjax.models.statistics import Statistics, statistics
from sbmjax.support.compiling import jit_by_size
from sbmjax.support.precision import in_float64, with_float
from sbmjax.support.sharding import placed

_SMALLEST_RATE = 2.0**-8
_HORIZON = 8  # updates
_NEGLIGIBLE = 1e-10  # smaller probabilities become zero, so that impossible events can have none


class Totals(NamedTuple):
    """All that the ELBO needs to know of the memberships."""

    stats: Statistics
    entropy: Scalar


class MeanField(eqx.Module):
    """Independent block probabilities, and how their improvement stands."""

    membership: Float[Array, "n k"]
    trial: Float[Array, "n k"]  # what the next update tries
    totals: Totals  # of `membership`
    bound: Scalar  # the ELBO of `membership`
    components: Int[Array, ""]  # the columns in use
    rate: Scalar  # the share of a full update that leads from `membership` to `trial`
    updates: Int[Array, ""]
    converged: Bool[Array, ""]


@partial(jax.jit, static_argnames="width")
def start(model: Model, graph: Graph, labels: Int[Array, "n"], num_blocks: Int[Array, ""], width: int) -> MeanField:
    """Certainty in `labels`. The first update computes its bound."""
    membership = placed(jax.nn.one_hot(jnp.where(graph.node_mask, labels, -1), width), graph.mesh)
    one = jnp.ones((), membership.dtype)
    components = model.mixture.fewest_components(num_blocks)
    totals = Totals(Statistics.zeros(width, directed=graph.directed, hiding=graph.hiding), 0 * one)
    return MeanField(membership, membership, totals, -jnp.inf * one, components, one, jnp.int32(0), jnp.bool(False))


@jit_by_size
def improve(
    model: Model, graph: Graph, state: MeanField, tolerance: ArrayLike, until: ArrayLike, floor: Scalar | None = None
) -> MeanField:
    """Update until a full update would gain under `tolerance` nats a node, or `until` updates have been made in all.

    It also stops once the bound is too far below `floor` to get there at its present pace.
    Several updates share a call because fresh memory for the n-by-K temporaries costs more than their arithmetic.
    """

    def update(state: MeanField) -> MeanField:
        # Moving all nodes at once can overshoot, when neighbours swap blocks. But the direction is one of ascent, so
        # a trial that lowers the bound is halved until it does not.
        bound, totals, logits = evaluate(model, graph, state.trial, state.components)
        target = jnp.where(graph.node_mask[:, None], jax.nn.softmax(placed(logits, graph.mesh)), 0)
        gain, rounding = bound - state.bound, 2 * jnp.finfo(bound.dtype).eps * jnp.abs(bound)
        accepted = gain >= -rounding
        converged = jnp.where(accepted, gain <= state.rate * tolerance * graph.num_nodes, state.rate <= _SMALLEST_RATE)
        if floor is not None:
            converged |= accepted & (bound + _HORIZON * gain < floor)
        rate = jnp.where(accepted, jnp.minimum(1.25 * state.rate, 1), state.rate / 2)
        membership, share = jnp.where(accepted, state.trial, state.membership), jnp.where(accepted, rate, 0.5)
        towards = jnp.where(accepted, jnp.where(target < _NEGLIGIBLE, 0, target), state.trial)
        return MeanField(
            membership,
            (1 - share) * lax.optimization_barrier(membership) + share * towards,  # so both change in place
            jax.tree.map(partial(jnp.where, accepted), totals, state.totals),
            jnp.where(accepted, bound, state.bound),
            state.components,
            rate,
            state.updates + 1,
            converged,
        )

    return lax.while_loop(lambda state: ~state.converged & (state.updates < until), update, state)


def evaluate(
    model: Model, graph: Graph, membership: Float[Array, "n k"], components: ArrayLike
) -> tuple[Scalar, Totals, Float[Array, "n k"]]:
    """The ELBO at `membership`, its totals, and the logits of every node's best probabilities given the others'.

    They are the gradient of the expected log joint. Through the block statistics that gradient is the shared
    kernel, with the expectations of the parameters: one neighbour sum, and products with K-by-K matrices.
    """

    def energy(membership: Array) -> tuple[Scalar, Statistics]:
        stats = statistics(graph, membership, membership.shape[1])
        if model.exchangeable:  # or the loop would compute it only to carry it
            stats = replace(stats, spread=jnp.zeros_like(stats.spread))
        return expected_log_joint(with_float(model, jnp.float64).interior(), graph, stats, components), stats

    with jax.enable_x64(True):
        (value, stats), logits = jax.value_and_grad(energy, has_aux=True)(membership)
        totals = Totals(stats, entropy(membership))
        bound, totals = with_float((value + totals.entropy, totals), membership.dtype)
    barred = jnp.where(jnp.arange(membership.shape[1]) < components, 0, -1e30).astype(logits.dtype)
    return bound, totals, logits + barred[None]


@jax.jit
def certainty(graph: Graph, membership: Float[Array, "n k"]) -> Scalar:
    """The mean probability that two draws give a node the same block."""
    return (membership**2).sum() / graph.num_nodes


def differentiable_bound(model: Model, graph: Graph, field: MeanField) -> Scalar:
    """The ELBO, as a function of the model and of any relaxed edge values."""
    if graph.matrix is None:
        return in_float64(expected_log_joint, model, graph, field.totals.stats, field.components) + field.totals.entropy
    return in_float64(bound_of_membership, model, graph, field.membership, field.components)
