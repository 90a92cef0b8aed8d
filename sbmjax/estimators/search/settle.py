"""From rough labels to a local optimum: sweeps and merges in turn, until no merge gains."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from sbmjax.estimators.search.merge import merge
from sbmjax.estimators.search.moves import gumbel_table, sweep
from sbmjax.estimators.search.noise import Seed, fold
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import take
from sbmjax.support.precision import with_float

_TEMPERATURE = 0.7
_SHARE, _QUENCHED_SHARE = 0.8, 0.6  # of the nodes that may move in a sweep; if all did, neighbours would swap for ever
_QUENCHING_SWEEPS, _FINAL_SWEEPS = 2, 4
_STILL = 1e-3  # a sweep that moves a smaller share of the nodes is the last of its stage


class Partition(NamedTuple):
    labels: Int[Array, "n"]  # numbered without gaps
    num_blocks: Int[Array, ""]
    score: Float[Array, ""]


class _Stage(NamedTuple):
    """The outcome of some sweeps and one call to `merge`."""

    partition: Partition  # its score is from before the merges
    number: Int[Array, ""]
    quench: Bool[Array, ""]  # merging has slowed down, so the sweeps from here on are greedy
    forced: Bool[Array, ""]
    done: Bool[Array, ""]


def settle(
    model: Model,
    graph: Graph,
    labels: Int[Array, "n"],
    *,
    width: int,
    max_blocks: Int[Array, ""],
    sweeps: Int[Array, ""],
    anneal: Bool[Array, ""],
    seed: Seed,
) -> tuple[Partition, Bool[Array, ""]]:
    """The partition reached, and whether merges had to be forced to get within `max_blocks`.

    The first stage has `sweeps` sweeps, which cool from temperature 1 if they `anneal`. Every kind of stage runs
    through the same code with other settings, so that each part is compiled once.
    """
    noise = gumbel_table(fold(seed, 0))

    def run(stage: _Stage) -> _Stage:
        greedy_sweeps = jnp.where(anneal, _FINAL_SWEEPS, _QUENCHING_SWEEPS)
        count = jnp.where(stage.number == 0, sweeps, jnp.where(stage.quench, greedy_sweeps, 1))
        labels, counts = _sweeps(model, graph, stage, width, count, anneal, noise, fold(seed, stage.number + 1))
        merges = merge(model, graph, counts, max_blocks)
        num_blocks = jnp.sum(counts.sizes > 0, dtype=jnp.int32) - merges.made
        return _Stage(
            Partition(take(merges.renumbering, labels), num_blocks, merges.score),
            stage.number + 1,
            quench=stage.quench | anneal | ~merges.more,
            forced=stage.forced | merges.forced,
            done=stage.quench & (merges.made == 0),
        )

    no = jnp.bool(False)
    start = _Stage(Partition(labels * graph.node_mask, jnp.int32(0), jnp.float32(0)), jnp.int32(0), no, no, no)
    end = lax.while_loop(lambda stage: ~stage.done, run, start)
    return end.partition, end.forced


def _sweeps(
    model: Model, graph: Graph, stage: _Stage, width: int, count: Array, anneal: Array, noise: Array, seed: Seed
) -> tuple[Int[Array, "n"], Counts]:
    """The labels after `count` sweeps, and their counts. Groups move in every other sweep, or the first greedy one."""
    model = with_float(model, jnp.float32)

    def move(number: Array, labels: Array, neighbor_labels: Array, counts: Counts) -> Array:
        left = (count - number).astype(jnp.float32) / count.astype(jnp.float32)
        moved = sweep(
            model,
            graph,
            labels,
            neighbor_labels,
            counts,
            noise=noise,
            temperature=jnp.where(stage.quench, 0, jnp.where(anneal, left, _TEMPERATURE)),
            share=jnp.where(stage.quench, _QUENCHED_SHARE, _SHARE).astype(jnp.float32),
            grouped=jnp.where(stage.quench, number == 0, (number + stage.number) % 2 == 1),
            seed=fold(seed, number),
        )
        return moved * graph.node_mask

    def count_then_move(carry: tuple[Array, Array, Array, Counts]) -> tuple[Array, Array, Array, Counts]:
        number, last, labels, _ = carry
        neighbor_labels = graph.adjacency.at_neighbors(labels)
        counts = Counts.of(graph, labels, width, neighbor_labels)
        moved = lax.cond(number < last, lambda: move(number, labels, neighbor_labels, counts), lambda: labels)
        still = jnp.sum(moved != labels) < _STILL * graph.num_nodes - 1
        return number + 1, jnp.where(still, jnp.minimum(last, number + 1), last), moved, counts

    start = jnp.int32(0), count, stage.partition.labels, Counts.zeros(graph, width)
    return lax.while_loop(lambda carry: carry[0] <= carry[1], count_then_move, start)[2:]
