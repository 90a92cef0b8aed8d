"""The rounds of the search, and when they stop."""

import math
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.search.merge import merge
from sbmjax.estimators.search.moves import TILE, gumbel_table, sweep
from sbmjax.estimators.search.noise import Seed, fold, seed_of
from sbmjax.estimators.search.split import split
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_width
from sbmjax.models.base import Model
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import take
from sbmjax.support.precision import with_float

_POWER_STEPS = 10
_TEMPERATURE = 0.8
_SHARE, _QUENCHED_SHARE = 0.8, 0.6  # of the nodes that may move in a sweep; were it all, neighbours would swap for ever
_STILL = 1e-3  # a sweep that moves a smaller share of the nodes is the last of its stage
_SWEEPS_AFTER_SPLIT, _SWEEPS_TO_QUENCH = 3, 2
_SWEEPS_TO_ANNEAL, _SWEEPS_TO_POLISH = 16, 4
_PROGRESS = 5e-4  # a round that improves the score by a smaller share has stalled
# The stalled rounds to sit through: few on a large graph, and more on a small one, where they cost little.
_PATIENCE_IN_EDGES, _LEAST_PATIENCE, _MOST_PATIENCE = 20_000, 2, 12


class Partition(NamedTuple):
    labels: Int[Array, "n"]  # numbered without gaps
    num_blocks: Int[Array, ""]
    score: Float[Array, ""]


class SearchState(eqx.Module):
    current: Int[Array, "n"]
    num_blocks: Int[Array, ""]
    best: Partition
    rounds: Int[Array, ""]
    stalled: Int[Array, ""]  # rounds since the last progress
    crowded: Bool[Array, ""]  # the last round would have kept more blocks than it was allowed
    settled: Bool[Array, ""]  # progress has stopped, and only the polishing round is left
    done: Bool[Array, ""]
    width: int = eqx.field(static=True)


def search(
    model: Model, graph: Graph, *, key: PRNGKeyArray, max_blocks: int, max_rounds: int, driver: Driver
) -> SearchState:
    """Search from one block for the labels with the highest joint probability."""
    # Up to this width a pair of blocks has an edge or so to itself, and spare blocks cost next to nothing.
    affordable = min(512, max(64, 2 ** math.ceil(math.log2(graph.adjacency.neighbors.size / 6) / 2)))
    width = min(_width_for(max_blocks), affordable) if driver.may_resize else _width_for(max_blocks)
    labels, one, zero, no = np.zeros(graph.size, np.int32), np.int32(1), np.int32(0), np.False_
    start = SearchState(labels, one, Partition(labels, one, np.float32(-np.inf)), zero, zero, no, no, no, width)  # type: ignore[arg-type]

    def step(state: SearchState) -> SearchState:
        if driver.may_resize and _width_for(int(state.num_blocks)) > state.width:
            state = replace(state, width=require_width(graph, 2 * state.width, rows=0))
        return _round(model, graph, state, key, np.int32(max_blocks), np.int32(max_rounds))

    return driver.loop(step, lambda state: state.done, start, stage="searching", blocks=lambda state: state.num_blocks)


def _width_for(num_blocks: int) -> int:
    """Room for both halves of every block, and for the empty one that a sweep needs."""
    return -(-(2 * num_blocks + 1) // TILE) * TILE


class _Stage(NamedTuple):
    """Sweeps, then merges."""

    labels: Int[Array, "n"]
    num_blocks: Int[Array, ""]
    best: Partition
    number: Int[Array, ""]
    quench: Bool[Array, ""]
    forced: Bool[Array, ""]
    last: Bool[Array, ""]


@jax.jit
def _round(
    model: Model, graph: Graph, state: SearchState, key: PRNGKeyArray, max_blocks: Array, max_rounds: Array
) -> SearchState:
    """Split, then sweep and merge until merging stops, then quench. The final round instead anneals the best labels.

    Every kind of stage runs through the same code, with other settings, so that each part is compiled once.
    """
    model = model.interior().for_graph(graph)
    seed = fold(seed_of(key), state.rounds)
    polishing = state.settled | (state.rounds + 1 >= max_rounds)
    halves = split(graph, state.current, state.num_blocks, state.width, jnp.int32(_POWER_STEPS) * ~polishing, seed)
    noise = gumbel_table(fold(seed, 0))

    def run_stage(stage: _Stage) -> _Stage:
        first = stage.number == 0
        sweeps = jnp.where(
            polishing,
            jnp.where(first, _SWEEPS_TO_ANNEAL, _SWEEPS_TO_POLISH),
            jnp.where(first, _SWEEPS_AFTER_SPLIT, jnp.where(stage.quench, _SWEEPS_TO_QUENCH, 1)),
        ).astype(jnp.int32)
        stage_seed = fold(seed, stage.number + 1)
        labels, counts = _sweeps(model, graph, stage, state.width, sweeps, polishing, noise, stage_seed)
        merges = merge(model, graph, counts, max_blocks)
        found = Partition(labels, jnp.sum(counts.sizes > 0, dtype=jnp.int32), merges.score)
        # Labels that nothing merged in are renumbered without gaps, and changed in no other way.
        merged = take(merges.renumbering, labels)
        better = (merges.count == 0) & (found.score > stage.best.score)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found._replace(labels=merged), stage.best)
        last = stage.quench & (merges.count == 0)
        quench = polishing | ~merges.more | stage.quench
        return _Stage(
            merged, found.num_blocks - merges.count, best, stage.number + 1, quench, stage.forced | merges.forced, last
        )

    labels = jnp.where(polishing, state.best.labels, halves) * graph.node_mask
    start = _Stage(labels, state.num_blocks, state.best, jnp.int32(0), *[jnp.bool(False)] * 3)
    end = lax.while_loop(lambda stage: ~stage.last, run_stage, start)

    progress = end.best.score - state.best.score > _PROGRESS * jnp.abs(end.best.score)
    stalled = jnp.where(progress, 0, state.stalled + 1)
    arcs = jnp.maximum(graph.adjacency.offsets[-1], 1)
    patient = stalled < jnp.clip(2 * _PATIENCE_IN_EDGES // arcs, _LEAST_PATIENCE, _MOST_PATIENCE)
    crowded = jnp.where(polishing, state.crowded, end.forced | (state.crowded & ~progress))
    settled = jnp.where(polishing, state.settled, ~patient)
    return SearchState(
        end.labels, end.num_blocks, end.best, state.rounds + 1, stalled, crowded, settled, polishing, state.width
    )


def _sweeps(
    model: Model, graph: Graph, stage: _Stage, width: int, sweeps: Array, cooling: Array, noise: Array, seed: Seed
) -> tuple[Int[Array, "n"], Counts]:
    """The labels after some sweeps, and their counts. Groups move in every other sweep, but never in the last quench."""
    model = with_float(model, jnp.float32)

    def move(number: Array, labels: Array, neighbor_labels: Array, counts: Counts) -> Array:
        left = (sweeps - number).astype(jnp.float32) / sweeps.astype(jnp.float32)
        temperature = jnp.where(stage.quench, 0, jnp.where(cooling, left, _TEMPERATURE))
        moved = sweep(
            model,
            graph,
            labels,
            neighbor_labels,
            counts,
            noise=temperature * noise,
            share=jnp.where(stage.quench, _QUENCHED_SHARE, _SHARE).astype(jnp.float32),
            grouped=jnp.where(stage.quench, number == 0, (number + stage.number) % 2 == 1),
            seed=fold(seed, number),
        )
        return jnp.where(graph.node_mask, moved, 0)

    def count_then_move(carry: tuple[Array, Array, Array, Counts]) -> tuple[Array, Array, Array, Counts]:
        number, last, labels, _ = carry
        neighbor_labels = graph.adjacency.at_neighbors(labels)
        counts = Counts.of(graph, labels, width, neighbor_labels)
        moved = lax.cond(number < last, lambda: move(number, labels, neighbor_labels, counts), lambda: labels)
        still = jnp.sum(moved != labels) < _STILL * graph.num_nodes - 1
        return number + 1, jnp.where(still, jnp.minimum(last, number + 1), last), moved, counts

    nothing = Counts(jnp.zeros(width, jnp.int32), jnp.zeros((width, width), jnp.int32))
    start = jnp.int32(0), sweeps, stage.labels, nothing
    return lax.while_loop(lambda carry: carry[0] <= carry[1], count_then_move, start)[2:]
