"""Merging and splitting several blocks in one move.

The blocks are put in random order, and the first few are gathered into groups of one or two. Every group is then given
a candidate split: a pair keeps its own, and a single block draws one. What it is drawn from depends only on the
partition in which every pair is merged, as in Jain and Neal, "A split-merge Markov chain Monte Carlo procedure for the
Dirichlet process mixture model", so the same few passes over the edges serve all groups. Each group then flips between
merged and split, or not, by the Metropolis-Hastings rule.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, Score, accepts, choose, gain
from sbmjax.estimators.search.noise import seed_of
from sbmjax.estimators.search.split import split
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.special import log_gamma

_MOST_GROUPS, _POWER_STEPS, _REFINEMENTS = 12, 4, 3
_MOVING = 0.7  # the share of nodes that a refinement moves
_GUIDED = 0.7  # the share of splits that follow the edges; the rest are random, with a uniform size
_SUREST = 12.0  # in logits


def merge_split(landscape: Landscape, chain: Chain, key: PRNGKeyArray) -> Chain:
    """Group t has the blocks 2t and 2t + 1 while it lasts, and the other blocks come after all groups."""
    graph, width = landscape.graph, landscape.width
    groups = max(1, min(width // 3, _MOST_GROUPS))
    block_key, node_key = jax.random.split(key)
    by_block = jax.random.uniform(block_key, (5, width), jnp.float32)
    by_node = jax.random.uniform(node_key, (graph.size, _REFINEMENTS), jnp.float32).T
    slots, paired, num_groups, all_grouped = _grouping(chain.counts.sizes > 0, by_block[0], by_block[1, :groups] < 0.5)
    own = take(slots, chain.labels)
    active = (own < 2 * groups) & graph.node_mask
    whole, group = jnp.where(active, own & ~1, own), jnp.where(active, own >> 1, groups)

    logits = _guide(landscape, whole, active, groups, by_node[:-1], key)
    guided, shares = (jnp.pad(values[:groups], (0, 1)) for values in (by_block[2] < _GUIDED, by_block[3]))
    drawn = by_node[-1] < jnp.where(take(guided, group), jax.nn.sigmoid(logits), take(shares, group))
    sides = jnp.where(take(jnp.pad(paired, (0, 1)), group), own & 1, drawn) * active
    counts = Counts.of(graph, whole + sides, width + groups)
    halves = counts.sizes[: 2 * groups].reshape(groups, 2)
    log_candidates = _log_candidates(logits, sides > 0, group, halves)

    def folded(apart: Bool[Array, "groups"]) -> Int[Array, "slots"]:
        slots = jnp.arange(width + groups, dtype=jnp.int32)
        return jnp.where(take(jnp.pad(apart, (0, width), constant_values=True), slots >> 1), slots, slots & ~1)

    def weigh(apart: Bool[Array, "groups"]) -> tuple[Score, Float[Array, ""]]:
        """The score, and the log-probability of drawing this grouping and these candidates from there."""
        merged = counts.along_blocks(lambda rows: sum_by(folded(apart), rows, width + groups))
        orders = jnp.sum(apart) + (all_grouped & ~take(apart, num_groups - 1))
        log_grouping = orders * math.log(2) - log_gamma(jnp.sum(merged.sizes > 0).astype(jnp.float32) + 1)
        return landscape.score(merged), log_grouping.astype(jnp.float32)

    def flip(number: Array, carry: tuple[Array, tuple[Score, Array]]) -> tuple[Array, tuple[Score, Array]]:
        apart, before = carry
        other = apart ^ (jnp.arange(groups) == number)
        after = weigh(other)
        log_hastings = after[1] - before[1] + jnp.where(take(apart, number), 1, -1) * take(log_candidates, number)
        accepted = accepts(take(by_block[4], number), gain(after[0], before[0]), log_hastings)
        return choose(accepted & (take(halves, number).min() > 0), (other, after), carry)

    apart, _ = lax.fori_loop(jnp.int32(0), num_groups, flip, (paired, weigh(paired)))
    filled = sum_by(folded(apart), counts.sizes, width + groups) > 0
    numbers = take(jnp.maximum(jnp.cumsum(filled, dtype=jnp.int32) - 1, 0), folded(apart))
    return Chain(take(numbers, whole + sides), counts.along_blocks(lambda rows: sum_by(numbers, rows, width)))


def _grouping(
    occupied: Bool[Array, "k"], priorities: Float[Array, "k"], wants_two: Bool[Array, "groups"]
) -> tuple[Int[Array, "k"], Bool[Array, "groups"], Int[Array, ""], Bool[Array, ""]]:
    """Each block's slot; which groups are pairs; how many groups there are; and whether they took every block.

    Its probability is proportional to 1 / K!, doubled for each pair, and again if the last block was left single.
    """
    num_blocks, lengths = jnp.sum(occupied), 1 + wants_two.astype(jnp.int32)
    ranks = jnp.argsort(jnp.argsort(jnp.where(occupied, priorities, 2)))
    starts, total = jnp.cumsum(lengths) - lengths, lengths.sum()
    group = jnp.sum(starts[None] <= ranks[:, None], axis=1) - 1
    slots = jnp.where(ranks < total, 2 * group + ranks - starts[group], 2 * len(lengths) + ranks - total)
    paired = wants_two & (starts + 1 < num_blocks)
    return slots.astype(jnp.int32), paired, jnp.sum(starts < num_blocks, dtype=jnp.int32), total >= num_blocks


def _guide(
    landscape: Landscape, whole: Int[Array, "n"], active: Array, groups: int, uniforms: Array, key: PRNGKeyArray
) -> Float[Array, "n"]:
    """Each node's log-odds of its group's second block: a spectral split, refined by parallel Gibbs updates."""
    graph, slots = landscape.graph, landscape.width + groups
    adjacency, seed = graph.adjacency, seed_of(key)
    coarse = jnp.where(active, whole >> 1, whole - groups) * graph.node_mask
    options = {"width": landscape.width, "steps": jnp.int32(_POWER_STEPS), "peel": seed % 4 == 0, "seed": seed}
    sides = split(landscape.model, graph, coarse, coarse.max() + 1, **options) & 1  # type: ignore[arg-type]
    nodes = jnp.arange(graph.size, dtype=jnp.int32)

    def refine(sides: Array, uniform: Array) -> tuple[Array, Array]:
        labels = whole + sides * active
        neighbor_labels = adjacency.at_neighbors(labels)
        cells = adjacency.owners[None] + neighbor_labels * graph.size
        neighbors = [
            sum_by(cells, adjacency.values(weights, jnp.float32), graph.size * slots).reshape(slots, -1)
            for weights in graph.channels
        ]
        features = landscape.features(neighbors, graph.rounded_degrees)
        stats = Counts.of(graph, labels, slots, neighbor_labels).statistics(jnp.float32)
        logits = landscape.logits(stats, labels, features)
        first, second = (take(logits.ravel(), nodes + (whole * active + side) * graph.size) for side in (0, 1))
        odds = jnp.clip(second - first, -_SUREST, _SUREST)
        return jnp.where(uniform < _MOVING, uniform < _MOVING * jax.nn.sigmoid(odds), sides), odds

    return lax.scan(refine, sides, uniforms)[1][-1]


def _log_candidates(logits: Array, sides: Array, group: Int[Array, "n"], halves: Int[Array, "groups 2"]) -> Array:
    """The log-probability of drawing each group's split, with either half first."""
    signed = jnp.where(sides, logits, -logits)
    by_node = jax.nn.log_sigmoid(jnp.stack([signed, -signed], 1))
    with jax.enable_x64(True):
        guided = jnp.logaddexp(*sum_by(group, by_node.astype(jnp.float64), len(halves) + 1)[:-1].T)
        sizes = halves.astype(jnp.float64)
        random = math.log(2) + log_gamma(sizes + 1).sum(1) - log_gamma(sizes.sum(1) + 2)
        return jnp.logaddexp(guided + math.log(_GUIDED), random + math.log1p(-_GUIDED)).astype(jnp.float32)
