"""Mean-field variational Bayes for a given number of components."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy, expected_log_joint
from sbmjax.models.statistics import statistics
from sbmjax.support.precision import with_float

_SMALLEST_RATE = 2.0**-8
_NEGLIGIBLE = 1e-10  # smaller probabilities become zero, so that impossible events can have none


class MeanField(eqx.Module):
    """Independent block probabilities, and how their improvement stands."""

    membership: Float[Array, "n k"]
    target: Float[Array, "n k"]  # where each node would go if the others stayed put
    bound: Scalar  # the ELBO of `membership`
    components: Int[Array, ""]  # the columns in use
    rate: Scalar  # how much of the way to `target` the next step tries
    steps: Int[Array, ""]
    converged: Bool[Array, ""]


@partial(jax.jit, static_argnames="width")
def start(model: Model, graph: Graph, labels: Int[Array, "n"], num_blocks: Int[Array, ""], width: int) -> MeanField:
    """Certainty in `labels`. The first step computes its bound."""
    membership = jax.nn.one_hot(jnp.where(graph.node_mask, labels, -1), width)
    one = jnp.ones((), membership.dtype)
    components = model.blocks.fewest_components(num_blocks)
    return MeanField(membership, membership, -jnp.inf * one, components, one, jnp.int32(0), jnp.bool(False))


@jax.jit
def step(model: Model, graph: Graph, state: MeanField, tolerance: ArrayLike) -> MeanField:
    """Move all nodes at once towards their targets, or halve the rate if that would lower the bound.

    A full parallel step can overshoot, when neighbours swap blocks. But its direction is one of ascent, so a shorter
    one gains. It has converged when the gain for a whole step is below `tolerance` nats a node.
    """
    trial = (1 - state.rate) * state.membership + state.rate * state.target
    bound, target = bound_and_target(model.interior(), graph, trial, state.components)
    gain, rounding = bound - state.bound, 2 * jnp.finfo(bound.dtype).eps * jnp.abs(bound)
    accepted = gain >= -rounding
    converged = jnp.where(accepted, gain <= state.rate * tolerance * graph.num_nodes, state.rate <= _SMALLEST_RATE)
    return MeanField(
        jnp.where(accepted, trial, state.membership),
        jnp.where(accepted, jnp.where(target < _NEGLIGIBLE, 0, target), state.target),
        jnp.where(accepted, bound, state.bound),
        state.components,
        jnp.where(accepted, jnp.minimum(1.25 * state.rate, 1), state.rate / 2),
        state.steps + 1,
        converged,
    )


def bound_and_target(
    model: Model, graph: Graph, membership: Float[Array, "n k"], components: ArrayLike
) -> tuple[Scalar, Float[Array, "n k"]]:
    """The ELBO at `membership`, and every node's best probabilities given the others'.

    Their logits are the gradient of the expected log joint. Through the block statistics that gradient is the shared
    kernel, with the expectations of the parameters: one neighbour sum, and products with K-by-K matrices.
    """

    def energy(membership: Array) -> Scalar:
        stats = statistics(graph, membership, membership.shape[1])
        return expected_log_joint(with_float(model, jnp.float64), graph, stats, components)

    with jax.enable_x64(True):
        value, logits = jax.value_and_grad(energy)(membership)
        bound = (value + entropy(membership)).astype(membership.dtype)
    in_use = (jnp.arange(membership.shape[1]) < components)[None]
    return bound, jnp.where(graph.node_mask[:, None], jax.nn.softmax(jnp.where(in_use, logits, -1e30)), 0)
