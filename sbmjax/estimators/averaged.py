"""Variational fits of every size, averaged by their bounds."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators import mean_field, start
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.protocol import IterativeEstimator
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.distributions import Averaged, Independent, weighted_sum
from sbmjax.estimators.results.posterior import Posterior, evidence_kind
from sbmjax.estimators.search.neighbors import by_degree, coarser, finer
from sbmjax.estimators.search.noise import fold, seed_of
from sbmjax.estimators.variational import Variational
from sbmjax.graphs.graph import Graph, require_simple
from sbmjax.models.base import Model, require_problem
from sbmjax.models.densities import bound_of_membership
from sbmjax.support.limits import require_count, require_memory
from sbmjax.support.precision import in_float64, with_gradient_of
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, as_parameter, constant

_DEAD = 16.0  # nats below the best fit, from which a fit's weight is nothing
_BELOW, _ABOVE = 32, 12  # the sizes around the first fit that `sbmjax.fit` makes room for when any is allowed
_KEPT_ENTRIES = 30_000_000
_MOST_UPDATES = 200
# The passes, in order. Each walks along the numbers of components, and keeps a fit where it is the best so far.
_DOWN, _BY_DEGREE, _UP, _DOWN_AGAIN, _DONE = range(5)


class AveragingState(eqx.Module):
    """A row for each number of components, from `first` on."""

    labels: Int[Array, "row n"]
    bounds: Float[Array, "row"]  # -inf until fitted
    kept: Float[Array, "kept n k"]  # the memberships of the rows with the highest weights
    kept_rows: Int[Array, "kept"]
    first: Int[Array, ""]
    stage: Int[Array, ""]
    row: Int[Array, ""]
    seed: Array
    status: Int[Array, ""]


class ModelAveragedGraphon(IterativeEstimator):
    """One variational fit for each number of components, averaged into a posterior for the graphon and for motifs.

    The method is that of Latouche and Robin, "Variational Bayes model averaging for graphon functions and motif
    frequencies inference in W-graph models". Each fit starts from its neighbours, by a merge or a split, or from
    degree quantiles. With `blocks=None` it goes on in both directions until the weights have died away.

    Args:
        capacity: The most components, as for `Variational`.
        tolerance: The gain in the ELBO, in nats a node, below which a fit has converged.
    """

    capacity: int | None = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)

    def __init__(self, capacity: int | None = None, *, tolerance: float = 1e-4) -> None:
        self.capacity = None if capacity is None else require_count(capacity, "capacity")
        self.tolerance = float(as_parameter(tolerance, "tolerance"))

    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> AveragingState:  # noqa: B008
        require_problem(model, graph)
        require_simple(graph, "A graphon", counts=True, hidden=True)
        (model, graph), key, prior = constant((model, graph)), as_key(key), model.mixture
        found = Variational(self.capacity).init(model, graph, key=key, driver=driver)
        first, width = prior.min_components, found.mean_field.membership.shape[1]
        rows = min(width, prior.max_components(graph.size)) - first + 1
        if driver.may_resize and prior.components is None:
            best = int(found.mean_field.components)
            width = start.round_up_width(min(max(best + _ABOVE, self.capacity or 0), graph.num_nodes))
            first = 1 if self.capacity else max(1, best - _BELOW)
            rows = width if self.capacity else min(width, _BELOW + _ABOVE + 32)
        elif driver.may_resize:
            rows, width = prior.components[-1] - first + 1, start.round_up_width(prior.components[-1])  # type: ignore[index]
        kept = min(rows, 16, max(3, _KEPT_ENTRIES // (graph.size * width)))
        request = f"Averaging {rows:,} fits of up to {width:,} blocks"
        require_memory(
            4 * graph.size * (2 * rows + width * (2 * kept + 8)) + 100 * width**2, request, "Use a smaller blocks=."
        )
        return _begin(
            model, graph, found.mean_field, found.status, np.int32(first), key, self.tolerance, rows, kept, width
        )

    def step(self, model: Model, graph: Graph, state: AveragingState, *, key: PRNGKeyArray) -> AveragingState:
        return _advance(*constant((model, graph)), state, self.tolerance)

    def done(self, state: AveragingState) -> Bool[Array, ""]:
        return as_array(state.stage) == _DONE

    def finish(self, model: Model, graph: Graph, state: AveragingState) -> Posterior:
        kind = evidence_kind(model, graph, "lower bound")
        return Posterior(
            model, graph, **_results(model, graph, state), evidence_kind=kind, method="ModelAveragedGraphon"
        )

    def blocks_in(self, state: AveragingState) -> Int[Array, ""]:
        return as_array(state.first) + as_array(state.row)


def _log_weights(model: Model, graph: Graph, state: AveragingState) -> Float[Array, "row"]:
    return state.bounds + model.mixture.log_prob_components(
        state.first + jnp.arange(len(state.bounds)), graph.num_nodes
    )


@partial(jax.jit, static_argnums=(7, 8, 9))
def _begin(
    model: Model,
    graph: Graph,
    field: mean_field.MeanField,
    status: Array,
    first: Array,
    key: PRNGKeyArray,
    tolerance: float,
    rows: int,
    kept: int,
    width: int,
) -> AveragingState:
    """The first step refits the row that the search ended on."""
    row = (field.components - first).astype(jnp.int32)
    labels = jnp.zeros((rows, graph.size), jnp.int32).at[row].set(lax.argmax(field.membership, 1, jnp.int32))
    store = jnp.zeros((kept, graph.size, width)), jnp.full(kept, -1, jnp.int32)
    return AveragingState(
        labels, jnp.full(rows, -jnp.inf, float), *store, first, jnp.int32(_DOWN), row, seed_of(key), status
    )


@jax.jit
def _advance(model: Model, graph: Graph, state: AveragingState, tolerance: float) -> AveragingState:
    """Try one start for the current row, and move to the next that is worth a try."""
    row, width, stage = state.row, state.kept.shape[2], state.stage
    count, seed, scorer = state.first + row, fold(state.seed, row), model.interior().for_graph(graph)
    starts = [
        lambda: state.labels[row],
        lambda: coarser(scorer, graph, state.labels[row + 1], count, width),
        lambda: by_degree(graph, count),
        lambda: finer(scorer, graph, state.labels[row - 1], width, seed),
    ]
    labels = lax.switch(jnp.where(state.kept_rows.max() < 0, 0, stage % _DOWN_AGAIN + 1), starts)
    field = replace(mean_field.start(model, graph, labels, count, width), components=count)
    # A fit that is far behind the best after a few updates is not worth polishing.
    field = mean_field.improve(model, graph, field, tolerance, _MOST_UPDATES, floor=state.bounds.max() - _DEAD)
    better = field.bound > state.bounds[row]
    before = _log_weights(model, graph, state)
    state = replace(
        state,
        labels=state.labels.at[row].set(
            jnp.where(better, lax.argmax(field.membership, 1, jnp.int32), state.labels[row])
        ),
        bounds=state.bounds.at[row].max(jnp.where(better, field.bound, -jnp.inf)),
    )
    log_weights = _log_weights(model, graph, state)
    held = jnp.where(state.kept_rows < 0, -jnp.inf, before[state.kept_rows])
    slot = jnp.where((state.kept_rows == row).any(), jnp.argmax(state.kept_rows == row), jnp.argmin(held))
    keep = (better & (log_weights[row] > held[slot])) | (state.kept_rows.max() < 0)
    state = replace(
        state,
        kept=state.kept.at[slot].set(jnp.where(keep, field.membership, state.kept[slot])),
        kept_rows=state.kept_rows.at[slot].set(jnp.where(keep, row, state.kept_rows[slot])),
    )
    return _move_on(model, graph, state, field.bound)


def _move_on(model: Model, graph: Graph, state: AveragingState, last_bound: Scalar) -> AveragingState:
    rows = jnp.arange(len(state.bounds), dtype=jnp.int32)
    counts, fitted, alive = state.first + rows, state.bounds > -jnp.inf, state.bounds > state.bounds.max() - _DEAD
    every = model.mixture.components is not None
    room = counts <= jnp.minimum(state.kept.shape[2], model.mixture.max_components(graph.num_nodes))
    alive_above, fitted_above = (jnp.pad(flags[1:], (0, 1)) for flags in (alive, fitted))
    alive_below, fitted_below = (jnp.pad(flags[:-1], (1, 0)) for flags in (alive, fitted))
    # Quantiles are tried around the best size, until they fall far behind.
    promising = (state.stage < _BY_DEGREE) | (last_bound > state.bounds.max() - 2 * _DEAD)
    wanted = room[None] & jnp.stack(
        [
            (alive_above | (every & fitted_above)) & ~fitted,
            (alive | alive_below) & (counts > 1) & (promising | (rows == jnp.argmax(state.bounds))),
            alive_below | (every & fitted_below & ~fitted),
            alive_above | (every & fitted_above & ~fitted),
        ]
    )
    stages = jnp.arange(_DONE, dtype=jnp.int32)[:, None]

    def turn(stage: Array, row: Array) -> Array:
        return stage * len(rows) + jnp.where(stage % _DOWN_AGAIN == 0, len(rows) - 1 - row, row)

    turns = turn(stages, rows[None])
    waiting = wanted & (turns > turn(state.stage, state.row))
    stage, row = jnp.divmod(jnp.argmin(jnp.where(waiting, turns, turns.size)).astype(jnp.int32), len(rows))
    # With no room for more components, the weights must have died away by the first and last rows.
    cramped = alive & ~jnp.pad(room[1:], (0, 1)) & (counts < model.mixture.max_components(graph.num_nodes))
    cramped |= (rows == 0) & (counts > model.mixture.min_components)
    cramped = (cramped & (state.bounds > state.bounds.max() - _DEAD / 2)).any() & ~waiting.any()
    status = jnp.where(cramped, Status.CAPACITY_REACHED, state.status).astype(jnp.int32)
    return replace(state, stage=jnp.where(waiting.any(), stage, _DONE), row=row, status=status)


@jax.jit
def _results(model: Model, graph: Graph, state: AveragingState) -> assembly.Fields:
    log_weights = _log_weights(*constant((model, graph)), state)
    held = jnp.where(state.kept_rows < 0, -jnp.inf, log_weights[state.kept_rows])
    order = jnp.argsort(-held)
    weights = jax.nn.softmax(held[order])
    order = jnp.where(weights > 0, order, order[0])  # a slot that was never filled holds no memberships
    fits, components = state.kept[order], state.first + state.kept_rows[order]

    def mean_bound(model: Model, graph: Graph, fits: Array, components: Array, weights: Array) -> Scalar:
        def bound(fit: tuple[Array, Array]) -> Scalar:
            return in_float64(bound_of_membership, model, graph, *fit)

        return weighted_sum(bound, (fits, components), weights)

    # The bounds were found under a nearby model, in which nothing is impossible.
    possible = not model.tied or jnp.isfinite(
        in_float64(bound_of_membership, *constant((model, graph)), fits[0], components[0])
    )
    log_evidence = jnp.where(possible, logsumexp(log_weights), -jnp.inf)
    log_evidence = with_gradient_of(log_evidence, mean_bound, model, graph, fits, components, weights, once=True)
    stats = assembly.rounded_statistics(graph, fits[0], fits.shape[2])
    results = assembly.of_independent(model, graph, fits[0], stats, log_evidence)
    probs = weighted_sum(lambda fit: Independent(fit).num_blocks_probs(graph.node_mask), fits, weights)
    seed = (state.seed >> 1).astype(jnp.int32)
    results["distribution"] = Averaged(results["distribution"].membership, fits, weights, components, seed)
    results["num_blocks_probs"] = jnp.zeros_like(results["num_blocks_probs"]).at[: len(probs)].set(probs)
    results["diagnostics"] = {
        "columns": components.max(),
        "sizes": state.first + jnp.arange(len(log_weights), dtype=jnp.int32),
        "bounds": state.bounds,
        "weights": jax.nn.softmax(log_weights),
    }
    return assembly.with_status(results, state.status)
