"""Any Optax optimiser on the ELBO."""

from dataclasses import replace
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar
lazy import optax

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.protocol import IterativeEstimator
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.posterior import Posterior, evidence_kind
from sbmjax.estimators.variational import Variational
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model, require_problem
from sbmjax.models.densities import bound_of_logits, bound_of_membership
from sbmjax.support.limits import require_count
from sbmjax.support.precision import in_float64
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_parameter, constant

_DOUBT = 0.02  # of each node in its starting block, which leaves gradients something to work on
_PATIENCE, _ENTRIES_A_STEP = 25, 30_000_000


class AscentState(eqx.Module):
    logits: Float[Array, "n k"]
    optimizer: Any
    best: Float[Array, "n k"]
    bound: Scalar  # of `best`
    earlier: Scalar  # the bound at the last check for progress
    components: Int[Array, ""]
    updates: Int[Array, ""]
    converged: Bool[Array, ""]
    status: Int[Array, ""]


class GradientAscent(IterativeEstimator):
    """Gradient ascent on `elbo`, from the blocks that `Variational` starts from. It keeps the best logits met.

    Args:
        optimizer: Any Optax optimiser, L-BFGS and schedules included. It minimises minus the ELBO, a sum over nodes.
            The default is Adam with a learning rate of 0.5. Reuse one object: each new one is compiled anew.
        capacity: As for `Variational`.
        tolerance: The gain in the ELBO over 25 updates, in nats a node, below which it has converged.
        max_steps: The most updates.
    """

    optimizer: optax.GradientTransformation = eqx.field(static=True)
    capacity: int | None = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        optimizer: optax.GradientTransformation | None = None,
        capacity: int | None = None,
        *,
        tolerance: float = 2e-3,
        max_steps: int = 2000,
    ) -> None:
        if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
            raise TypeError(f"optimizer must come from Optax, as in optax.adam(0.5); got {optimizer!r}.")
        self.optimizer = optimizer or _default_optimizer()
        self.capacity = None if capacity is None else require_count(capacity, "capacity")
        self.tolerance = float(as_parameter(tolerance, "tolerance"))
        self.max_steps = require_count(max_steps, "max_steps")

    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> AscentState:  # noqa: B008
        require_problem(model, graph)
        found = Variational(self.capacity).init(model.with_blocks(model.mixture), graph, key=key, driver=driver)
        return _begin(self, found.mean_field.membership, found.mean_field.components, found.status)

    def step(self, model: Model, graph: Graph, state: AscentState, *, key: PRNGKeyArray) -> AscentState:
        return _ascend(self, *constant((model.tabulated(0), graph)), state)

    def done(self, state: AscentState) -> Bool[Array, ""]:
        return as_array(state.converged) | (as_array(state.updates) >= self.max_steps)

    def finish(self, model: Model, graph: Graph, state: AscentState) -> Posterior:
        kind = evidence_kind(model, graph, "lower bound")
        return Posterior(model, graph, **_results(model, graph, state), evidence_kind=kind, method="GradientAscent")

    def blocks_in(self, state: AscentState) -> Int[Array, ""]:
        return state.components


@cache
def _default_optimizer() -> optax.GradientTransformation:
    return optax.adam(0.5)


@jax.jit
def _begin(ascent: GradientAscent, membership: Float[Array, "n k"], components: Array, status: Array) -> AscentState:
    logits, nothing = jnp.log(membership + _DOUBT / components), jnp.array(-jnp.inf, membership.dtype)
    optimizer = ascent.optimizer.init(logits)
    return AscentState(logits, optimizer, logits, nothing, nothing, components, jnp.int32(0), jnp.bool(False), status)


def _in_use(logits: Float[Array, "n k"], components: Array) -> Float[Array, "n k"]:
    return jnp.where((jnp.arange(logits.shape[1]) < components)[None], logits, -1e30)


@jax.jit
def _ascend(ascent: GradientAscent, model: Model, graph: Graph, state: AscentState) -> AscentState:
    optimizer, components = optax.with_extra_args_support(ascent.optimizer), state.components
    until = jnp.minimum(state.updates + min(_PATIENCE, 1 + _ENTRIES_A_STEP // state.logits.size), ascent.max_steps)

    def loss(logits: Array) -> Scalar:
        return -in_float64(bound_of_logits, model.interior(), graph, _in_use(logits, components), components)

    def update(state: AscentState) -> AscentState:
        value, gradient = jax.value_and_grad(loss)(state.logits)
        change, inner = optimizer.update(
            gradient, state.optimizer, state.logits, value=value, grad=gradient, value_fn=loss
        )
        best, bound = (
            jnp.where(-value > state.bound, *pair) for pair in [(state.logits, state.best), (-value, state.bound)]
        )
        checking = (state.updates + 1) % _PATIENCE == 0
        # An optimiser that has left its best far behind has diverged, not converged.
        still = jnp.maximum(bound - state.earlier, (bound + value) / 10) <= ascent.tolerance * graph.num_nodes
        return replace(
            state,
            logits=optax.apply_updates(state.logits, change),
            optimizer=inner,
            best=best,
            bound=bound,
            earlier=jnp.where(checking, bound, state.earlier),
            updates=state.updates + 1,
            converged=checking & still,
        )

    return lax.while_loop(lambda state: ~state.converged & (state.updates < until), update, state)


@jax.jit
def _results(model: Model, graph: Graph, state: AscentState) -> assembly.Fields:
    membership = jnp.where(graph.node_mask[:, None], jax.nn.softmax(_in_use(state.best, state.components)), 0)
    if model.tied:  # a known 0 or 1 may rule out the least doubt
        possible = jnp.isfinite(
            in_float64(bound_of_membership, *constant((model, graph)), membership, state.components)
        )
        membership = jnp.where(
            possible, membership, jax.nn.one_hot(membership.argmax(1), membership.shape[1]) * graph.node_mask[:, None]
        )
    stats = assembly.rounded_statistics(graph, membership, membership.shape[1])
    bound = in_float64(bound_of_membership, model, graph, membership, state.components)
    results = assembly.of_components(model, graph, membership, stats, state.components, bound)
    results["diagnostics"] |= {"steps": state.updates}
    return assembly.with_status(results, state.status, jnp.where(state.converged, Status.OK, Status.OUT_OF_STEPS))
