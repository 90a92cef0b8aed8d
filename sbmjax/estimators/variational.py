"""Variational Bayes that finds the number of blocks."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators import mean_field, sized, start
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.mean_field import MeanField
from sbmjax.estimators.protocol import IterativeEstimator
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.posterior import Posterior, evidence_kind
from sbmjax.estimators.weak import messages, spectral
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model, require_problem
from sbmjax.models.size_priors import SizePrior
from sbmjax.support.compiling import SMALL, jit_by_size, rehearsing
from sbmjax.support.limits import require_count
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, as_parameter, constant, namespace

# A step makes as many updates as take about a second, so that progress shows and Ctrl-C is answered.
_MOST_UPDATES_A_STEP, _ENTRIES_A_STEP = 32, 100_000_000
_SURE = 0.99  # the mean certainty above which no weak structure is looked for
# In nats a node. With weak structure, a spare component lets mean field fit about a third of this in noise.
_UNSEEN_BLOCK_MARGIN = 0.04
_SHARP_ENOUGH, _MOST_SHARPENING = 2e-3, 100


class VariationalState(eqx.Module):
    mean_field: MeanField
    rounds: Int[Array, ""]
    status: Int[Array, ""]  # of the search
    spectral_blocks: Int[Array, ""]  # what the spectrum shows, or 0 if it was not consulted
    labels: Int[Array, "n"] | None = None  # under a prior on sizes


class Variational(IterativeEstimator):
    """Mean-field variational Bayes, for the number of components with the highest bound that it can find.

    `init` searches for the blocks and their number, and each `step` improves the memberships without lowering the
    ELBO. Mean field is overconfident, so take its uncertainty as approximate. Under a prior on sizes, its labels have
    allowed sizes and its evidence is an estimate.

    Args:
        capacity: The columns of `membership`, and so the most blocks. The default is the most that a finite prior
            allows, or else 32. `sbmjax.fit` adds columns as they are needed; under `jit`, a graph with more blocks
            gives the status `CAPACITY_REACHED`.
        tolerance: The gain in the ELBO, in nats a node, below which a step has converged.
        max_steps: The most mean-field steps.
        max_rounds: The most rounds of splits and merges.
    """

    capacity: int | None = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    max_rounds: int = eqx.field(static=True)

    def __init__(
        self, capacity: int | None = None, *, tolerance: float = 2e-3, max_steps: int = 500, max_rounds: int = 1000
    ) -> None:
        self.capacity = None if capacity is None else require_count(capacity, "capacity")
        self.tolerance = float(as_parameter(tolerance, "tolerance"))
        self.max_steps = require_count(max_steps, "max_steps")
        self.max_rounds = require_count(max_rounds, "max_rounds", least=2)

    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> VariationalState:  # noqa: B008
        require_problem(model, graph)
        (model, graph), key = constant((model, graph)), as_key(key)
        if isinstance(model.blocks, SizePrior):
            return self._init_with_sizes(model, graph, key, driver)
        width = start.first_width(self.capacity, model, graph, driver)

        def from_start(found: start.Start) -> VariationalState:
            field = mean_field.start(model.tabulated(found.width), graph, found.labels, found.num_blocks, found.width)
            return VariationalState(field, found.rounds, found.status, np.int32(0))  # type: ignore[arg-type]

        def rehearsal() -> Posterior:
            labels, one = jax.device_put((np.zeros(graph.size, np.int32), np.int32(1)))
            state = from_start(start.Start(labels, one, one, one, width, width))
            return self.finish(model, graph, self.step(model, graph, state, key=key))

        with rehearsing(rehearsal if driver.may_resize and graph.size * width <= SMALL else None):
            found = start.searched(model, graph, width, max_rounds=self.max_rounds, key=key, driver=driver)
        look = partial(self._try_weak_start, model, graph, found, key, driver)
        return driver.when(start.may_hide_weak_blocks(graph, found), look, from_start(found))

    def step(self, model: Model, graph: Graph, state: VariationalState, *, key: PRNGKeyArray) -> VariationalState:
        if state.labels is not None:
            return state
        xp, field = namespace(state), state.mean_field
        updates = min(_MOST_UPDATES_A_STEP, 1 + _ENTRIES_A_STEP // field.membership.size)
        until = xp.minimum(xp.asarray(field.updates) + updates, self.max_steps)
        problem = constant((model.tabulated(0), graph))
        return replace(state, mean_field=mean_field.improve(*problem, field, self.tolerance, until))

    def done(self, state: VariationalState) -> Bool[Array, ""]:
        xp, field = namespace(state), state.mean_field
        return xp.asarray(field.converged) | (xp.asarray(field.updates) >= self.max_steps)

    def finish(self, model: Model, graph: Graph, state: VariationalState) -> Posterior:
        kind = evidence_kind(model, graph, "lower bound" if state.labels is None else "estimate")
        return Posterior(model, graph, **_results(model, graph, state), evidence_kind=kind, method="Variational")

    def blocks_in(self, state: VariationalState) -> Int[Array, ""]:
        return state.mean_field.components

    def _init_with_sizes(self, model: Model, graph: Graph, key: PRNGKeyArray, driver: Driver) -> VariationalState:
        free, width = sized.relaxed(model, graph.size), model.blocks.max_components(graph.size)
        found = start.searched(free, graph, width, max_rounds=self.max_rounds, key=key, driver=driver)
        fits = sized.fit_each(model, graph, key, found.labels)
        best = jax.tree.map(lambda each: each[jnp.argmax(fits.log_evidence)], fits)
        field = mean_field.start(free, graph, best.labels, best.num_blocks, best.memberships.shape[1])
        field = replace(field, membership=best.memberships, converged=jnp.bool(True))
        status = jnp.where(best.settled, found.status, Status.OUT_OF_STEPS).astype(jnp.int32)
        return VariationalState(field, found.rounds, status, jnp.int32(0), best.labels)

    def _try_weak_start(
        self, model: Model, graph: Graph, found: start.Start, key: PRNGKeyArray, driver: Driver, state: VariationalState
    ) -> VariationalState:
        """Where the spectrum shows more blocks than the search found, refine both starts and keep the better."""
        stage, blocks = "looking for weak structure", as_array(found.num_blocks)
        most = min(found.max_blocks, spectral.MOST_BLOCKS)

        def refined(state: VariationalState) -> VariationalState:
            step = partial(self.step, model, graph, key=key)
            return driver.loop(step, self.done, state, stage=stage, blocks=self.blocks_in)

        def look(state: VariationalState) -> VariationalState:
            vectors, shown, status = start.second_opinion(model, graph, found, key)
            xp = namespace(shown)
            # The weakest eigenvalue may have sunk into the bulk, so one more block than is shown gets a try too.
            last = xp.where(shown > blocks, xp.minimum(shown + 1, most), -1)
            width = start.message_width(int(last)) if driver.may_resize else most

            def compete(contest: tuple[Array, VariationalState]) -> tuple[Array, VariationalState]:
                count, holder = contest
                rough = messages.start(graph, spectral.cluster(graph, vectors, count), count, width)
                sharp = messages.run(model, graph, rough, _SHARP_ENOUGH, _MOST_SHARPENING, driver)
                field = mean_field.start(
                    model.tabulated(found.width), graph, lax.argmax(sharp.beliefs, 1, jnp.int32), count, found.width
                )
                margin = xp.where(count > shown, _UNSEEN_BLOCK_MARGIN * graph.num_nodes, 0)
                return count + 1, _better(refined(replace(holder, mean_field=field)), holder, margin)

            contest = shown, refined(replace(state, status=status, spectral_blocks=shown))
            return driver.loop(compete, lambda now: now[0] > last, contest, stage=stage, blocks=lambda now: now[0])[1]

        state = self.step(model, graph, state, key=key)
        certainty = as_array(mean_field.certainty(graph, state.mean_field.membership))
        return driver.when((blocks == 1) | (certainty < _SURE), look, state)


@jax.jit
def _better(first: VariationalState, second: VariationalState, margin: Array) -> VariationalState:
    wins = first.mean_field.bound > second.mean_field.bound + margin
    return jax.tree.map(partial(jnp.where, wins), first, second)


@jit_by_size
def _results(model: Model, graph: Graph, state: VariationalState) -> assembly.Fields:
    field = state.mean_field
    if state.labels is None:
        bound = mean_field.differentiable_bound(model, graph, field)
        results = assembly.of_components(model, graph, field.membership, field.totals.stats, field.components, bound)
    else:
        stats = assembly.rounded_statistics(graph, field.membership, field.membership.shape[1])
        estimate = sized.estimated_evidence(model, graph, field.membership, field.components)
        results = assembly.of_independent(model, graph, field.membership, stats, estimate, labels=state.labels)
        membership = results["distribution"].membership
        results["distribution"] = sized.Sized(membership, prior=model.blocks, num_blocks=field.components)  # type: ignore[arg-type]
    results["diagnostics"] |= {"rounds": state.rounds, "steps": field.updates, "spectral_blocks": state.spectral_blocks}
    return assembly.with_status(results, state.status, jnp.where(field.converged, Status.OK, Status.OUT_OF_STEPS))
