"""Moving single nodes, a window of them at a time.

The nodes of a window share no edge, so they interact only through the block totals. The kernel offers each a block,
from the totals of the nodes outside the window alone. An offer then stays valid whatever the others in the window do,
so those that differ from the node's block can be judged in batches of any size, on the exact joint probability. Where
blocks are large one batch takes them all; where they are small it may take one.

Under a prior on sizes, a sweep may leave the allowed sizes at a penalty, and counts only if it ends inside them. That
is valid because a sweep in a random direction is reversible, and the penalty is zero inside. It lets nodes trade
places.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, Score, accepts, choose, gain
from sbmjax.estimators.gibbs.schedule import Schedule
from sbmjax.estimators.search import noise
from sbmjax.estimators.search.noise import fold, seed_of
from sbmjax.graphs.adjacency import Weights
from sbmjax.graphs.graph import Graph
from sbmjax.models.size_priors import SizePrior
from sbmjax.models.statistics import Counts, Statistics
from sbmjax.support.indexing import add_to, sum_by, take
from sbmjax.support.precision import matmul
from sbmjax.support.special import log_gamma

_STRAYS = 0.03  # uniform offers in a window, which keep every move possible
_SPOILED = 0.3  # the share of batches with several moves that may be rejected
_BATCHES = 8  # the fewest that a window needs if all its nodes would move


class Tuning(NamedTuple):
    batch: Scalar  # moves that are judged together
    penalty: Scalar  # in nats, for each node by which a size is off

    @classmethod
    def first(cls) -> Tuning:
        return cls(jnp.float32(4), jnp.float32(1))


class _Progress(NamedTuple):
    chain: Chain
    score: Score
    verdicts: Int[Array, "2"]  # batches with several moves: those accepted, and those rejected


def sweep(
    landscape: Landscape, plan: Schedule, backward: Bool[Array, ""], chain: Chain, tuning: Tuning, key: PRNGKeyArray
) -> tuple[Chain, Tuning]:
    """The chain after every node has had an offer, and what the next sweep would do better with."""
    graph, prior, width = landscape.graph, landscape.model.blocks, landscape.width
    constrained = isinstance(prior, SizePrior)
    usable = chain.counts.sizes > 0 if constrained else jnp.ones(width, bool)
    by_node = jax.random.uniform(key, (graph.size,), jnp.float32)
    # JAX's generator is slow. It draws the offers, and a hash of the key makes each window's other choices.
    seed, room = seed_of(key), max(plan.window // _BATCHES, 4)

    def excess(counts: Counts) -> Scalar:
        return prior.excess(counts.sizes, usable.sum(), landscape.size).astype(jnp.float32)  # type: ignore[attr-defined]

    def score(counts: Counts) -> Score:
        if constrained:
            extra = -tuning.penalty * excess(counts)
        else:  # each partition is shared among its namings in `width` blocks
            extra = log_gamma(jnp.sum(counts.sizes == 0).astype(jnp.float32) + 1)
        return landscape.score(counts, prior=not constrained) + jnp.array([0, 1], jnp.float32) * extra

    def visit(number: Array, progress: _Progress) -> _Progress:
        (labels, counts), number = progress.chain, jnp.where(backward, plan.count - 1 - number, number)
        start, end = take(plan.starts, number), take(plan.starts, number + 1)
        old, degrees, uniform = (
            lax.dynamic_slice_in_dim(rows, start, plan.window) for rows in (labels, graph.rounded_degrees, by_node)
        )
        inside = jnp.arange(plan.window) < end - start
        neighbors = _neighbors(graph, plan, labels, start, end, width)
        outside = jax.tree.map(jnp.subtract, counts, _share(graph, old, inside, neighbors))
        features = landscape.features([channel.T for channel in neighbors], degrees)
        logits = landscape.newcomer_logits(_scaled_up(graph, outside), features)
        new, log_hastings = _offers(jnp.where(usable[:, None], logits, -1e30), old, uniform)
        differs = inside & (new != old)
        moves, window_seed = differs.sum(dtype=jnp.int32), fold(seed, number)

        def judge_all() -> _Progress:
            movers = jnp.nonzero(differs, size=plan.window + room)[0].astype(jnp.int32)
            # A size that varies frees the others from a node whose offers are always refused.
            jitter, rounding = noise.uniform(window_seed, 2)
            size = jnp.clip(tuning.batch * jnp.minimum(8 * jitter, 1) + rounding, 1, room).astype(jnp.int32)
            batches = -(-moves // size)

            def judge(batch: Array, progress: _Progress) -> _Progress:
                (labels, counts), first = progress.chain, size * jnp.where(backward, batches - 1 - batch, batch)
                some = lax.dynamic_slice_in_dim(movers, first, room)
                moving = jnp.arange(room) < jnp.minimum(size, moves - first)
                rows, sources, targets = [take(one, some) for one in neighbors], take(old, some), take(new, some)
                leaving, joining = (_share(graph, blocks, moving, rows) for blocks in (sources, targets))
                moved = jax.tree.map(lambda now, less, more: now - less + more, counts, leaving, joining)
                after, verdict = score(moved), noise.uniform(fold(window_seed, batch + 2), 1)[0]
                accepted = accepts(verdict, gain(after, progress.score), (take(log_hastings, some) * moving).sum())
                accepted &= jnp.all(usable | (moved.sizes == 0))
                labels = add_to(labels, start + some, (targets - sources) * (moving & accepted))
                counts, after = choose(accepted, (moved, after), (counts, progress.score))
                verdicts = progress.verdicts + (jnp.stack([accepted, ~accepted]) & moving[1])
                return _Progress(Chain(labels, counts), after, verdicts)

            return lax.fori_loop(jnp.int32(0), batches, judge, progress)

        return lax.cond(moves > 0, judge_all, lambda: progress)

    start = _Progress(chain, score(chain.counts), jnp.zeros(2, jnp.int32))
    ended, _, verdicts = lax.fori_loop(jnp.int32(0), plan.count, visit, start)
    spoiled = verdicts[1] / jnp.maximum(verdicts.sum(), 1)
    batch, penalty = jnp.clip(tuning.batch * jnp.exp(_SPOILED - spoiled), 1, room), tuning.penalty
    if constrained:
        allowed = excess(ended.counts) == 0
        ended, penalty = choose(allowed, ended, chain), jnp.maximum(penalty * jnp.where(allowed, 0.95, 1.05), 0.1)
    return ended, Tuning(batch.astype(jnp.float32), penalty.astype(jnp.float32))


def _offers(logits: Float[Array, "k b"], old: Int[Array, "b"], uniform: Float[Array, "b"]) -> tuple[Array, Array]:
    """A block for each node, and the log-odds of being offered the old one instead."""
    width, count = logits.shape
    weights, stray = jnp.exp(logits - logits.max(0, keepdims=True)), _STRAYS / count
    thresholds = matmul(jnp.tri(width, dtype=jnp.float32), weights)
    likely = jnp.sum(thresholds[:-1] <= ((uniform - stray) / (1 - stray) * thresholds[-1])[None], 0, jnp.int32)
    new = jnp.where(uniform < stray, jnp.minimum((uniform / stray * width).astype(jnp.int32), width - 1), likely)

    def chance_of(labels: Array) -> Array:
        cells = labels * count + jnp.arange(count, dtype=jnp.int32)
        return (1 - stray) * take(weights.ravel(), cells) / thresholds[-1] + stray / width

    return new, jnp.log(chance_of(old) / chance_of(new))


def _neighbors(graph: Graph, plan: Schedule, labels: Array, start: Array, end: Array, width: int) -> list[Array]:
    """For each channel, the neighbours that each node of a window has in each block."""
    first, last = take(plan.first_chunks, start), take(plan.first_chunks, end)

    def add_tile(number: Array, totals: list[Array]) -> list[Array]:
        def tile(by_chunk: Array) -> Array:
            return lax.dynamic_slice_in_dim(by_chunk, first + number * plan.tile, plan.tile, by_chunk.ndim - 1)

        owners, neighbors = tile(graph.adjacency.owners), tile(graph.adjacency.neighbors)
        rows, blocks = jnp.minimum(owners - start, plan.window - 1), jnp.arange(width, dtype=jnp.int32)[None]
        neighbor_labels = take(labels, neighbors)

        def by_chunk(weights: Weights) -> Array:
            values = jnp.where((owners < end)[None], neighbors != owners[None] if weights is None else tile(weights), 0)
            slots = zip(neighbor_labels, values.astype(jnp.int32), strict=True)
            return reduce(jnp.add, (jnp.where(label[:, None] == blocks, value[:, None], 0) for label, value in slots))

        return [add_to(total, rows, by_chunk(weights)) for total, weights in zip(totals, graph.channels, strict=True)]

    nothing = [jnp.zeros((plan.window, width), jnp.int32) for _ in graph.channels]
    return lax.fori_loop(jnp.int32(0), -((first - last) // plan.tile), add_tile, nothing)


def _share(graph: Graph, labels: Int[Array, "b"], present: Bool[Array, "b"], neighbors: list[Array]) -> Counts:
    """What some nodes, with no edge among them, add to the counts when they have these labels."""
    width, sides = neighbors[0].shape[1], len(graph.sides)
    blocks = jnp.where(present, labels, width)
    by_channel = [sum_by(blocks, channel, width + 1)[:-1] for channel in neighbors]
    hidden = by_channel[sides] + by_channel[-1].T if graph.hiding else None
    sizes = sum_by(blocks, jnp.ones_like(blocks), width + 1)[:-1]
    return Counts(sizes, by_channel[0] + by_channel[sides - 1].T, hidden, graph.directed)


def _scaled_up(graph: Graph, part: Counts) -> Statistics:
    """A guess at the whole graph's statistics from those of most of it."""
    sizes, arcs = part.sizes.astype(jnp.float32), part.arcs.astype(jnp.float32)
    sizes *= graph.num_nodes / jnp.maximum(sizes.sum(), 1)
    arcs *= graph.total_count * (2 - graph.directed) / jnp.maximum(arcs.sum(), 1)
    return replace(part, sizes=sizes, arcs=arcs).statistics(jnp.float32)
