"""The rounds of the search, and when they stop."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.search.noise import fold, seed_of
from sbmjax.estimators.search.patches import patches
from sbmjax.estimators.search.settle import Partition, settle
from sbmjax.estimators.search.split import split
from sbmjax.estimators.search.tiles import tiled
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_width
from sbmjax.models.base import Model
from sbmjax.support.compiling import jit_by_size
from sbmjax.support.tracing import as_array

_POWER_STEPS, _SWEEPS = 10, 3
# Once the best splits stop paying, rougher ones with more sweeps take over: they shake the partition more.
_ROUGH_POWER_STEPS, _ROUGH_SWEEPS = 4, 6
_ANNEALING_SWEEPS = 16
# A round has stalled unless it improves the score by this share, or improves it with this share more blocks.
_PROGRESS, _GROWTH = 1e-3, 0.04
# Stalled rounds to sit through: few above this many edges, and more on smaller graphs, where they cost little.
_LARGE, _LEAST_PATIENCE, _MOST_PATIENCE = 12_000, 2, 60
_REPEAT = 6  # a round that only finds the best partition again counts as this many stalls
_LEAST_NODES_TO_PATCH = 200
_PROMISING = 0.6  # the share of the best partition's gain over one block that patches must have


class SearchState(eqx.Module):
    current: Partition
    best: Partition
    rounds: Int[Array, ""]
    stalls: Int[Array, ""]  # since the last progress
    crowded: Bool[Array, ""]  # it would have kept more blocks than it was allowed
    exhausted: Bool[Array, ""]  # progress has stopped, and only the annealing round is left
    patched: Bool[Array, ""]  # the start from patches has had its turn
    done: Bool[Array, ""]
    width: int = eqx.field(static=True)


def search(
    model: Model, graph: Graph, *, key: PRNGKeyArray, max_blocks: int, max_rounds: int, driver: Driver
) -> SearchState:
    """Search, from one block, for the labels with the highest joint probability."""
    width = _width_for(max_blocks, graph)
    if driver.may_resize:
        # A graph seldom resolves more than sqrt(m) / 2 blocks, and that many spare ones cost next to nothing.
        likely = 2 ** math.ceil(math.log2(graph.adjacency.neighbors.size / 6) / 2)
        width = min(width, tiled(max(64, min(likely, 512)), graph.size))

    zero: Any = np.int32(0)
    no: Any = np.False_

    def try_patches(state: SearchState) -> SearchState:
        """Search on from patches, if rough as they are they come near the best partition."""
        found, one_block = patches(model.tabulated(state.width), graph, np.int32(max_blocks), state.width, key=key)
        score, best, one_block = map(as_array, (found.score, state.best.score, one_block))
        restart = partial(replace, current=found, stalls=zero, exhausted=no)
        return driver.when(
            score - one_block > _PROMISING * (best - one_block) + 1, restart, replace(state, patched=~no)
        )

    def step(state: SearchState) -> SearchState:
        if graph.size >= _LEAST_NODES_TO_PATCH:
            due = as_array(state.exhausted) & ~as_array(state.patched) & (graph.num_nodes >= _LEAST_NODES_TO_PATCH)
            state = driver.when(due, try_patches, state)
        if driver.may_resize and _width_for(int(state.current.num_blocks), graph) > state.width:
            state = replace(state, width=require_width(graph, tiled(2 * state.width, graph.size), rows=0))
        return _round(model.tabulated(state.width), graph, state, key, np.int32(max_blocks), np.int32(max_rounds))

    whole = Partition(np.zeros(graph.size, np.int32), np.int32(1), np.float32(-np.inf))  # type: ignore[arg-type]
    start = SearchState(whole, whole, zero, zero, no, no, no, no, width)
    return driver.loop(step, lambda now: now.done, start, stage="searching", blocks=lambda now: now.current.num_blocks)


def _width_for(num_blocks: int, graph: Graph) -> int:
    """Room for both halves of every block, and for the empty one that a sweep needs."""
    return tiled(2 * num_blocks + 1, graph.size)


@jit_by_size
def _round(
    model: Model, graph: Graph, state: SearchState, key: PRNGKeyArray, max_blocks: Any, max_rounds: Any
) -> SearchState:
    """Split every block and let the result settle. The last round instead anneals the best partition."""
    model, seed = model.interior().for_graph(graph), fold(seed_of(key), state.rounds)
    last = state.exhausted | (state.rounds + 1 >= max_rounds)
    rough = state.stalls >= _LEAST_PATIENCE
    power_steps = jnp.where(rough, state.rounds % _ROUGH_POWER_STEPS, _POWER_STEPS) * ~last
    halves = split(
        model, graph, *state.current[:2], width=state.width, steps=power_steps, peel=state.stalls == 1, seed=seed
    )
    current, forced = settle(
        model,
        graph,
        jnp.where(last, state.best.labels, halves),
        width=state.width,
        max_blocks=max_blocks,
        sweeps=jnp.where(last, _ANNEALING_SWEEPS, jnp.where(rough, _ROUGH_SWEEPS, _SWEEPS)).astype(jnp.int32),
        anneal=last,
        seed=seed,
    )

    gain = current.score - state.best.score
    grown = (gain > 0) & (current.num_blocks > (1 + _GROWTH) * state.best.num_blocks)
    progress = grown | (gain > _PROGRESS * jnp.abs(current.score))
    stalls = jnp.where(progress, 0, state.stalls + jnp.where(rough & (jnp.abs(gain) < 1e-2), _REPEAT, 1))
    smallness = 2 * _LARGE / (graph.adjacency.offsets[-1].astype(jnp.float32) + 1)
    return SearchState(
        current=current,
        best=jax.tree.map(lambda new, old: jnp.where(gain > 0, new, old), current, state.best),
        rounds=state.rounds + 1,
        stalls=stalls,
        crowded=jnp.where(last, state.crowded, forced | (state.crowded & ~progress)),
        exhausted=jnp.where(last, state.exhausted, stalls >= jnp.clip(smallness**2, _LEAST_PATIENCE, _MOST_PATIENCE)),
        patched=state.patched,
        done=last,
        width=state.width,
    )
