"""Moving single nodes, a window of them at a time.

The nodes of a window share no edge, so they interact only through the block totals. Each is proposed a block by the
kernel, and the whole window is accepted or not on the exact joint probability.

Under a prior on sizes, a sweep may leave the allowed sizes at a penalty, and counts only if it ends inside them. That
is valid because a sweep in a random direction is reversible, and the penalty is zero inside. It lets nodes trade
places.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, Score, accepts, choose, gain
from sbmjax.estimators.gibbs.schedule import Schedule
from sbmjax.estimators.search import noise
from sbmjax.estimators.search.noise import fold, seed_of
from sbmjax.graphs.graph import Graph
from sbmjax.models.size_priors import SizePrior
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import add_to, take
from sbmjax.support.precision import matmul
from sbmjax.support.special import log_gamma

_STRAYS = 0.03  # uniform proposals in a window, which keep every move possible
_SPOILED = 0.25  # the share of windows that may be rejected with several moves in them


class Tuning(NamedTuple):
    share: Scalar  # of a window's nodes that take part
    penalty: Scalar  # in nats, for each node by which a size is off

    @classmethod
    def first(cls) -> Tuning:
        return cls(jnp.float32(1), jnp.float32(1))


class Swept(NamedTuple):
    chain: Chain
    tuning: Tuning  # what the next sweep would do better with
    updates: Int[Array, ""]  # the nodes that took part


def sweep(
    landscape: Landscape, plan: Schedule, backward: Bool[Array, ""], chain: Chain, tuning: Tuning, key: PRNGKeyArray
) -> Swept:
    graph, prior, width = landscape.graph, landscape.model.blocks, landscape.width
    constrained = isinstance(prior, SizePrior)
    usable = chain.counts.sizes > 0 if constrained else jnp.ones(width, bool)
    by_node = jax.random.uniform(key, (graph.size,), jnp.float32)
    # JAX's generator is slow. It draws the proposals, and a hash of the key makes each window's other choices.
    seed = seed_of(key)
    places = jnp.arange(plan.window, dtype=jnp.int32)

    def excess(counts: Counts) -> Scalar:
        return prior.excess(counts.sizes, usable.sum(), landscape.size).astype(jnp.float32)  # type: ignore[attr-defined]

    def score(counts: Counts) -> Score:
        if constrained:
            extra = -tuning.penalty * excess(counts)
        else:  # each partition is shared among its namings in `width` blocks
            extra = log_gamma(jnp.sum(counts.sizes == 0).astype(jnp.float32) + 1)
        return landscape.score(counts, prior=not constrained) + jnp.array([0, 1], jnp.float32) * extra

    def move(number: Array, carry: tuple[Chain, Score, Array, Array]) -> tuple[Chain, Score, Array, Array]:
        (labels, counts), before, spoiled, updates = carry
        number = jnp.where(backward, plan.count - 1 - number, number)
        start, end = take(plan.starts, number), take(plan.starts, number + 1)
        old, degrees, uniform = (
            lax.dynamic_slice_in_dim(rows, start, plan.window) for rows in (labels, graph.rounded_degrees, by_node)
        )
        neighbors = _neighbors(graph, plan, labels, start, end, width)
        jitter, verdict, lots = jnp.split(noise.uniform(fold(seed, number), plan.window + 2), [1, 2])
        # A share that varies frees a window from any one node whose proposals are always refused.
        taking_part = (places < end - start) & (lots < tuning.share * jnp.minimum(8 * jitter, 1))
        features, stray = landscape.features(neighbors, degrees), _STRAYS / plan.window

        def weights(counts: Counts, labels: Array) -> Float[Array, "k b"]:
            logits = jnp.where(usable[:, None], landscape.logits(counts, labels, features), -1e30)
            return jnp.exp(logits - logits.max(0, keepdims=True))

        def chance_of(weights: Array, totals: Array, labels: Array) -> Array:
            return (1 - stray) * take(weights.ravel(), labels * plan.window + places) / totals + stray / width

        there = weights(counts, old)
        thresholds = matmul(jnp.tri(width, dtype=jnp.float32), there)
        likely = jnp.sum(thresholds[:-1] <= ((uniform - stray) / (1 - stray) * thresholds[-1])[None], 0, jnp.int32)
        new = jnp.where(uniform < stray, jnp.minimum((uniform / stray * width).astype(jnp.int32), width - 1), likely)
        new = jnp.where(taking_part, new, old)

        def judge() -> tuple[Array, Counts, Score]:
            moved = _moved(graph, counts, old, new, neighbors)
            back, after = weights(moved, new), score(moved)
            odds_back = chance_of(back, back.sum(0), old) / chance_of(there, thresholds[-1], new)
            log_hastings = jnp.log(jnp.where(taking_part, odds_back, 1)).sum()
            accepted = accepts(verdict[0], gain(after, before), log_hastings) & jnp.all(usable | (moved.sizes == 0))
            return accepted, *choose(accepted, (moved, after), (counts, before))

        moves = jnp.sum(new != old)
        accepted, counts, after = lax.cond(moves > 0, judge, lambda: (jnp.bool(True), counts, before))
        labels = lax.dynamic_update_slice_in_dim(labels, jnp.where(accepted, new, old), start, 0)
        spoiled += ~accepted & (moves > 1)
        return Chain(labels, counts), after, spoiled, updates + taking_part.sum(dtype=jnp.int32)

    start = chain, score(chain.counts), jnp.int32(0), jnp.int32(0)
    ended, _, spoiled, updates = lax.fori_loop(jnp.int32(0), plan.count, move, start)
    share = jnp.clip(tuning.share * jnp.exp(0.5 * (_SPOILED - spoiled / plan.count)), 1 / plan.window, 1)
    penalty = tuning.penalty
    if constrained:
        inside = excess(ended.counts) == 0
        ended, penalty = choose(inside, ended, chain), jnp.maximum(penalty * jnp.where(inside, 0.95, 1.05), 0.1)
    return Swept(ended, Tuning(share.astype(jnp.float32), penalty.astype(jnp.float32)), updates)


def _neighbors(graph: Graph, plan: Schedule, labels: Array, start: Array, end: Array, width: int) -> list[Array]:
    """For each channel, the neighbours that each node of a window has in each block."""
    first, last = take(plan.first_chunks, start), take(plan.first_chunks, end)
    dtype = jnp.int32 if graph.counted else jnp.float32

    def add_tile(number: Array, totals: list[Array]) -> list[Array]:
        def tile(by_chunk: Array) -> Array:
            return lax.dynamic_slice_in_dim(by_chunk, first + number * plan.tile, plan.tile, by_chunk.ndim - 1)

        owners, neighbors = tile(graph.adjacency.owners), tile(graph.adjacency.neighbors)
        cells = jnp.minimum(owners - start, plan.window - 1)[None] + take(labels, neighbors) * plan.window
        values = (neighbors != owners[None] if weights is None else tile(weights) for weights in graph.channels)
        return [
            add_to(total, cells, jnp.where((owners < end)[None], by_slot, 0).astype(dtype))
            for total, by_slot in zip(totals, values, strict=True)
        ]

    nothing = [jnp.zeros(plan.window * width, dtype) for _ in graph.channels]
    totals = lax.fori_loop(jnp.int32(0), -((first - last) // plan.tile), add_tile, nothing)
    return [total.reshape(width, plan.window) for total in totals]


def _moved(graph: Graph, counts: Counts, old: Array, new: Array, neighbors: list[Array]) -> Counts:
    width, dtype, sides = len(counts.sizes), neighbors[0].dtype, len(graph.sides)
    change = jax.nn.one_hot(new, width, dtype=dtype, axis=0) - jax.nn.one_hot(old, width, dtype=dtype, axis=0)
    by_channel = [matmul(change, channel.T).astype(jnp.int32) for channel in neighbors]
    return replace(
        counts,
        sizes=counts.sizes + change.sum(1).astype(jnp.int32),
        arcs=counts.arcs + by_channel[0] + by_channel[sides - 1].T,
        hidden=None if counts.hidden is None else counts.hidden + by_channel[sides] + by_channel[-1].T,
    )
