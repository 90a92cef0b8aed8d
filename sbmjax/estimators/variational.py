"""Variational Bayes that finds the number of blocks."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators import assembly, mean_field
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.mean_field import MeanField
from sbmjax.estimators.posterior import Posterior
from sbmjax.estimators.protocol import IterativeEstimator
from sbmjax.estimators.search.rounds import search
from sbmjax.estimators.weak import cavity, spectral
from sbmjax.graphs.graph import Graph, require_graph
from sbmjax.models.arguments import require_width
from sbmjax.models.base import Model, require_model
from sbmjax.support.compiling import SMALL, jit_by_size, rehearsing
from sbmjax.support.limits import MAX_BLOCKS, require_count
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, as_parameter, is_traced, namespace

DEFAULT_CAPACITY = 32
# A step makes as many updates as take about a second, so that progress shows and Ctrl-C is answered.
_MOST_UPDATES_A_STEP, _ENTRIES_A_STEP = 32, 100_000_000
# The start for weak structure is tried when the search has found few blocks, large ones, and is not sure of them.
_FEW_BLOCKS, _LARGE_BLOCK, _SURE = 12, 50, 0.99
# In nats a node. With weak structure, a spare component lets mean field fit about a third of this in noise.
_UNSEEN_BLOCK_MARGIN = 0.04


class VariationalState(eqx.Module):
    mean_field: MeanField
    rounds: Int[Array, ""]
    status: Int[Array, ""]  # of the search


class Variational(IterativeEstimator):
    """Mean-field variational Bayes, for the number of components with the highest bound that it can find.

    `init` searches for the blocks and their number, and each `step` improves the memberships without lowering the
    ELBO. Mean field is overconfident, so take its uncertainty as approximate.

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
        require_model(model)
        require_graph(graph)
        key = as_key(key)
        model, graph = _constant((model, graph))
        allowed = model.blocks.max_components(graph.size)
        width = require_width(graph, self._first_width(model, graph, driver))
        max_blocks = min(allowed, graph.size, MAX_BLOCKS if driver.may_resize else width)

        def from_labels(labels: Array, num_blocks: Array, rounds: Array, status: Array) -> VariationalState:
            return VariationalState(mean_field.start(model, graph, labels, num_blocks, width), rounds, status)

        def rehearsal() -> Posterior:
            labels, one = jax.device_put((np.zeros(graph.size, np.int32), np.int32(1)))
            return self.finish(model, graph, self.step(model, graph, from_labels(labels, one, one, one), key=key))

        with rehearsing(rehearsal if driver.may_resize and graph.size * width <= SMALL else None):
            found = search(model, graph, key=key, max_blocks=max_blocks, max_rounds=self.max_rounds, driver=driver)
        if driver.may_resize:
            blocks = int(found.best.num_blocks)
            components = next(count for count in model.blocks.components or [blocks] if count >= blocks)
            width = require_width(graph, max(width, _round_up_width(components)))

        xp = namespace(found)
        crowded = xp.asarray(found.crowded) & (max_blocks < min(allowed, graph.size))
        status = xp.where(crowded, Status.CAPACITY_REACHED, xp.where(found.exhausted, Status.OK, Status.OUT_OF_STEPS))
        state = from_labels(found.best.labels, found.best.num_blocks, found.rounds, status.astype(np.int32))
        if graph.size < _LARGE_BLOCK or max_blocks == 1:
            return state
        return self._try_weak_start(model, graph, state, found.best.num_blocks, min(max_blocks, width), key, driver)

    def step(self, model: Model, graph: Graph, state: VariationalState, *, key: PRNGKeyArray) -> VariationalState:
        xp, field = namespace(state), state.mean_field
        updates = min(_MOST_UPDATES_A_STEP, 1 + _ENTRIES_A_STEP // field.membership.size)
        until = xp.minimum(xp.asarray(field.updates) + updates, self.max_steps)
        return replace(state, mean_field=mean_field.improve(*_constant((model, graph)), field, self.tolerance, until))

    def done(self, state: VariationalState) -> Bool[Array, ""]:
        xp, field = namespace(state), state.mean_field
        return xp.asarray(field.converged) | (xp.asarray(field.updates) >= self.max_steps)

    def finish(self, model: Model, graph: Graph, state: VariationalState) -> Posterior:
        return Posterior(
            model, graph, **_results(model, graph, state), evidence_kind="lower bound", method="Variational"
        )

    def blocks_in(self, state: VariationalState) -> Int[Array, ""]:
        return state.mean_field.components

    def _first_width(self, model: Model, graph: Graph, driver: Driver) -> int:
        fewest, most = model.blocks.min_components, model.blocks.max_components(graph.size)
        if driver.may_resize:
            return _round_up_width(max(fewest, self.capacity or 1))
        if self.capacity is None:
            return min(most, DEFAULT_CAPACITY) if model.blocks.components is None else most
        if self.capacity < fewest:
            raise ValueError(f"capacity={self.capacity} cannot hold the model's {fewest} components. Raise capacity=.")
        return self.capacity

    def _try_weak_start(
        self,
        model: Model,
        graph: Graph,
        state: VariationalState,
        num_blocks: Int[Array, ""],
        max_blocks: int,
        key: PRNGKeyArray,
        driver: Driver,
    ) -> VariationalState:
        """Where the spectrum shows more blocks than the search found, refine both starts and keep the better."""
        stage = "looking for weak structure"

        def refined(state: VariationalState) -> VariationalState:
            step = partial(self.step, model, graph, key=key)
            return driver.loop(step, self.done, state, stage=stage, blocks=self.blocks_in)

        def look(state: VariationalState) -> VariationalState:
            vectors, outliers = spectral.embed(graph, key=key)
            xp, most = namespace(outliers), min(max_blocks, spectral.MOST_BLOCKS)
            shown = xp.minimum(as_array(outliers), most)

            def compete(contest: tuple[Array, VariationalState]) -> tuple[Array, VariationalState]:
                count, holder = contest
                labels = cavity.sharpened(graph.adjacency, spectral.cluster(graph, vectors, count), count)
                field = mean_field.start(model, graph, labels, count, holder.mean_field.membership.shape[1])
                margin = xp.where(count > shown, _UNSEEN_BLOCK_MARGIN * graph.num_nodes, 0)
                return count + 1, _better(refined(replace(holder, mean_field=field)), holder, margin)

            # The weakest eigenvalue may have sunk into the bulk, so one more block than is shown gets a try too.
            last = xp.where(shown > blocks, xp.minimum(shown + 1, most), -1)
            if most < min(spectral.MOST_BLOCKS, model.blocks.max_components(graph.size)):
                status = xp.where(as_array(outliers) > most, Status.CAPACITY_REACHED, state.status)
                state = replace(state, status=status.astype(np.int32))
            contest = shown, refined(state)
            return driver.loop(compete, lambda now: now[0] > last, contest, stage=stage, blocks=lambda now: now[0])[1]

        def look_if_unsure(state: VariationalState) -> VariationalState:
            state = self.step(model, graph, state, key=key)
            xp, membership = namespace(state), state.mean_field.membership
            certainty = xp.einsum("ik,ik->", membership, membership) / graph.num_nodes
            return driver.when((blocks == 1) | (certainty < _SURE), look, state)

        blocks = as_array(num_blocks)
        few_and_large = (blocks < min(_FEW_BLOCKS, max_blocks)) & (blocks * _LARGE_BLOCK <= graph.num_nodes)
        return driver.when(few_and_large, look_if_unsure, state)


def _constant[T](tree: T) -> T:
    """The evidence is differentiated at the optimum, so no gradient has to pass through the loops."""
    return lax.stop_gradient(tree) if is_traced(tree) else tree


def _round_up_width(components: int) -> int:
    """Few widths, so that fits share compiled code; each a multiple of the processor's vector length."""
    return 16 if components <= 16 else -(-components // 32) * 32


@jax.jit
def _better(first: VariationalState, second: VariationalState, margin: Array) -> VariationalState:
    wins = first.mean_field.bound > second.mean_field.bound + margin
    return jax.tree.map(partial(jnp.where, wins), first, second)


@jit_by_size
def _results(model: Model, graph: Graph, state: VariationalState) -> assembly.Fields:
    field = state.mean_field
    results = assembly.of_mean_field(model, graph, field)
    run = jnp.where((state.status == Status.OK) & ~field.converged, Status.OUT_OF_STEPS, state.status)
    results["status"] = jnp.where(results["status"] == Status.OK, run, results["status"]).astype(jnp.int32)
    results["diagnostics"] |= {"rounds": state.rounds, "steps": field.updates}
    return results
