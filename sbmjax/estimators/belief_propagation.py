"""Belief propagation that finds the number of blocks."""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators import start
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.protocol import IterativeEstimator
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.distributions import Independent
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.estimators.weak import messages, spectral
from sbmjax.estimators.weak.messages import Messages
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model, require_problem
from sbmjax.support.limits import require_count, require_memory
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, as_parameter, constant, namespace

_CAUTION = "these probabilities are approximate, and close only on sparse graphs with few short cycles"
_MAX_ROUNDS = 1000


class PropagationState(eqx.Module):
    messages: Messages
    status: Int[Array, ""]  # of the search


class _Contest(NamedTuple):
    best: tuple[Messages, Array]  # with its estimate of the evidence
    blocks: Int[Array, ""]  # the number of blocks to try next
    last: Array  # the estimate of the last try


class BeliefPropagation(IterativeEstimator):
    """Belief propagation with learned parameters: for very sparse graphs, where mean field sees nothing.

    It starts from the search's blocks and, if the spectrum shows more, from those too, and keeps the start with the
    higher Bethe estimate of the evidence. Memory is O(mK).

    Args:
        capacity: As for `Variational`.
        tolerance: The mean change in a node's probabilities below which an update has converged.
        max_steps: The most updates.
    """

    capacity: int | None = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(self, capacity: int | None = None, *, tolerance: float = 3e-4, max_steps: int = 500) -> None:
        self.capacity = None if capacity is None else require_count(capacity, "capacity")
        self.tolerance = float(as_parameter(tolerance, "tolerance"))
        self.max_steps = require_count(max_steps, "max_steps")

    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> PropagationState:  # noqa: B008
        require_problem(model, graph)
        (model, graph), key, prior = constant((model, graph)), as_key(key), model.mixture
        width = start.first_width(self.capacity, model, graph, driver)
        found = start.searched(model, graph, width, max_rounds=_MAX_ROUNDS, key=key, driver=driver)

        def begun(labels: Array, num_blocks: Array) -> Messages:
            width = found.width
            if driver.may_resize:
                width = start.message_width(max(start.components_for(model, int(num_blocks)), self.capacity or 1))
            request = f"Messages for {width:,} blocks along {graph.adjacency.neighbors.size:,} arcs"
            require_memory(28 * width * graph.adjacency.neighbors.size, request, "Use Variational().")
            return messages.start(graph, labels, prior.fewest_components(as_array(num_blocks)), width)

        def look(state: PropagationState) -> PropagationState:
            vectors, shown, status = start.second_opinion(model, graph, found, key)

            blocks = as_array(found.num_blocks)

            def settled(state: Messages) -> tuple[Messages, Array]:
                state = messages.run(model, graph, state, self.tolerance, self.max_steps, driver)
                return state, as_array(_results(model, graph, state)["log_evidence"])

            def challenge(contest: _Contest) -> _Contest:
                """The weakest outlier may be noise, so fewer blocks are tried for as long as that gains."""
                rival, estimate = settled(begun(spectral.cluster(graph, vectors, contest.blocks), contest.blocks))
                winner = driver.when(estimate > contest.best[1], lambda _: (rival, estimate), contest.best)
                return _Contest(winner, (contest.blocks - 1) * (estimate > contest.last), estimate)

            def compete(state: PropagationState) -> PropagationState:
                holder = settled(state.messages)
                contest = _Contest(holder, shown, namespace(holder).full_like(holder[1], -np.inf))
                end = driver.loop(
                    challenge,
                    lambda now: now.blocks <= blocks,
                    contest,
                    stage="comparing",
                    blocks=lambda now: now.blocks,
                )
                return replace(state, messages=end.best[0])

            return driver.when(shown > blocks, compete, replace(state, status=status))

        state = PropagationState(begun(found.labels, found.num_blocks), found.status)
        return driver.when(start.may_hide_weak_blocks(graph, found), look, state)

    def step(self, model: Model, graph: Graph, state: PropagationState, *, key: PRNGKeyArray) -> PropagationState:
        return replace(
            state, messages=messages.step(*constant((model, graph)), state.messages, self.tolerance, self.max_steps)
        )

    def done(self, state: PropagationState) -> Bool[Array, ""]:
        return messages.settled(state.messages, self.tolerance, self.max_steps)

    def finish(self, model: Model, graph: Graph, state: PropagationState) -> Posterior:
        run = jnp.where(state.messages.change <= self.tolerance, Status.OK, Status.OUT_OF_STEPS)
        results = assembly.with_status(_results(model, graph, state.messages), state.status, run)
        return Posterior(model, graph, **results, evidence_kind="estimate", method="BeliefPropagation")

    def blocks_in(self, state: PropagationState) -> Int[Array, ""]:
        return state.messages.components


@jax.jit
def _results(model: Model, graph: Graph, state: Messages) -> assembly.Fields:
    beliefs, stats, estimate = messages.evaluate(model, graph, state)
    results = assembly.of_components(model, graph, beliefs, stats, state.components, estimate)
    results["distribution"] = Independent(results["distribution"].membership, _CAUTION)
    results["diagnostics"] |= {"steps": state.updates}
    return results
