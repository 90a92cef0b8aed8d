"""Scoring a partition, and merging its blocks."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from sbmjax.estimators.search.tiles import tile_of, tiles_in_use
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Counts, Statistics
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import matmul, with_float
from sbmjax.support.special import hot_loop

_PARTNERS = 4  # merges scored exactly, for each block
_MOST_SUITORS = 24
# Gains go stale as other blocks merge, so one call merges a share of the blocks, and a few more if the gain is clear.
_QUOTA_SHARE, _LEAST_QUOTA = 0.15, 3
_CLEAR_GAIN, _CLEAR_QUOTA = 100.0, 8


class Merges(NamedTuple):
    score: Float[
        Array, ""
    ]  # of the partition before merging: log p(graph, labels | the fewest components that hold it)
    renumbering: Int[Array, "k"]  # each block's new number, without gaps
    made: Int[Array, ""]
    more: Bool[Array, ""]  # merging stopped at its quota
    forced: Bool[Array, ""]  # a merge lost probability, and was made only to get within `max_blocks`


def merge(model: Model, graph: Graph, counts: Counts, max_blocks: Int[Array, ""]) -> Merges:
    """Choose the best disjoint merges that gain, and others too while there are more than `max_blocks` blocks."""
    blocks = jnp.arange(len(counts.sizes), dtype=jnp.int32)
    occupied = counts.sizes > 0
    num_blocks = jnp.sum(occupied, dtype=jnp.int32)
    partners = _likely_partners(model, counts)
    score, gains = _score_and_possible_gains(model, graph, counts, partners, -jnp.inf)
    quota = jnp.maximum(_LEAST_QUOTA, (_QUOTA_SHARE * num_blocks.astype(jnp.float32)).astype(jnp.int32))

    # One sort ranks the candidates, and a short scalar loop walks down them.
    losses, ranked = lax.sort_key_val(-gains.ravel(), jnp.arange(partners.size, dtype=jnp.int32))

    def wanted(walk: tuple[Array, Array, Array, Array]) -> Array:
        at, count, _, _ = walk
        loss = take(losses, at)  # the last entry is never possible, so the walk ends in range
        room = count < jnp.where(loss < -_CLEAR_GAIN, jnp.maximum(quota, _CLEAR_QUOTA), quota)
        return room & (loss < jnp.where(num_blocks - count > max_blocks, jnp.inf, 0))

    def consider(walk: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        at, count, mates, forced = walk
        first, second = take(ranked, at) // _PARTNERS, take(partners.ravel(), take(ranked, at))
        free = (take(mates, first) == first) & (take(mates, second) == second)
        mates = jnp.where(free & ((blocks == first) | (blocks == second)), first + second - blocks, mates)
        return at + 1, count + free, mates, forced | (free & (take(losses, at) > 0))

    _, count, mates, forced = lax.while_loop(wanted, consider, (jnp.int32(0), jnp.int32(0), blocks, jnp.bool(False)))
    kept = occupied & (blocks <= mates)
    renumbering = jnp.sum(kept[None] & (blocks[None] < jnp.minimum(blocks, mates)[:, None]), axis=1, dtype=jnp.int32)
    more = (count >= quota) | ((count > 0) & (num_blocks - count > max_blocks))
    return Merges(score, renumbering, count, more, forced)


def merge_gains(model: Model, graph: Graph, counts: Counts, partners: Int[Array, "k partners"], void: float) -> Array:
    """The exact gain of merging each block with each of its partners; `void` where either is empty."""
    return _score_and_possible_gains(model, graph, counts, partners, void)[1]


def best_merge(model: Model, graph: Graph, counts: Counts) -> tuple[Int[Array, ""], Int[Array, ""]]:
    partners = _likely_partners(model, counts)
    at = jnp.argmax(merge_gains(model, graph, counts, partners, -jnp.inf)).astype(jnp.int32)
    return at // _PARTNERS, take(partners.ravel(), at)


def _score_and_possible_gains(
    model: Model, graph: Graph, counts: Counts, partners: Int[Array, "k partners"], void: float
) -> tuple[Float[Array, ""], Float[Array, "k partners"]]:
    with jax.enable_x64(True):
        wide_model, stats = with_float(model, jnp.float64), counts.statistics(jnp.float64)
        score, gains = with_float(_score_and_gains(wide_model, graph, stats, partners), jnp.float32)
    occupied, blocks = counts.sizes > 0, jnp.arange(len(partners), dtype=jnp.int32)
    return score, jnp.where(occupied[:, None] & take(occupied, partners) & (partners != blocks[:, None]), gains, void)


def _likely_partners(model: Model, counts: Counts) -> Int[Array, "k partners"]:
    """For each block, those whose edges go most nearly to the same places.

    A merge loses about the squared Hellinger distance between two rows of rates, times the harmonic mean of their
    exposures. One matrix product gives that for all pairs, where exact gains would take K^3 logarithms.
    """
    stats = counts.statistics(jnp.float32)
    exposures = jnp.maximum(model.exposure(stats.sizes, stats.degrees), 1e-3)
    sides = stats.sides(counts.arcs.astype(jnp.float32))
    rates = jnp.concatenate([arcs / exposures[:, -side, None] for side, arcs in enumerate(sides)], 1)
    roots, norms, exposure = jnp.sqrt(rates), rates.sum(1), exposures.sum(1)
    distances = norms[:, None] + norms[None] - 2 * matmul(roots, roots.T)
    losses = distances * exposure[:, None] * exposure[None] / (exposure[:, None] + exposure[None])
    others = (counts.sizes > 0)[None] & ~jnp.eye(len(rates), dtype=bool)
    # Without the barrier, the slices below would hide `top_k` from XLA's rewriter, and every row would be sorted.
    nearest = lax.optimization_barrier(lax.top_k(jnp.where(others, -losses, -jnp.inf), _PARTNERS)[1])
    # Blocks that are all alike name the same few, and a call could make only that many merges. Any partner suits them.
    suitors = sum_by(nearest[:, -1], (counts.sizes > 0).astype(jnp.int32), len(rates))
    beside = jnp.arange(len(rates), dtype=jnp.int32) ^ 1
    return nearest.at[:, -1].set(jnp.where(take(suitors, nearest[:, -1]) > _MOST_SUITORS, beside, nearest[:, -1]))


def _score_and_gains(
    model: Model, graph: Graph, stats: Statistics, partners: Int[Array, "k partners"]
) -> tuple[Float[Array, ""], Float[Array, "k partners"]]:
    """The partition's score, and its exact change on merging each block with each of its partners."""
    blocks = jnp.arange(len(partners), dtype=jnp.int32)
    # Each block is also paired with nothing, in column 0, so that one formula gives the terms before and after.
    partners = jnp.concatenate([blocks[:, None], partners], axis=1)
    merging = jnp.arange(partners.shape[1]) > 0
    link = blocks[:, None] * len(blocks) + partners

    def united(values: Array, some: Array = blocks) -> Array:
        added = take(values, take(partners, some))
        return take(values, some)[:, None] + jnp.where(merging.reshape(1, -1, *[1] * (values.ndim - 1)), added, 0)

    def inside(matrix: Array, some: Array) -> Array:
        between = sum(take(side.ravel(), take(link, some)) for side in stats.sides(matrix))
        return united(jnp.diagonal(matrix), some) + jnp.where(merging[None], between, 0)

    def pair_terms(sides: list[tuple[Array, Array]], within: Array) -> Any:
        """Added up over the sides, of which only the first has the pair of a block with itself."""
        first, *others = sides
        terms = [first, *((edges * ~within, pairs * ~within) for edges, pairs in others)]
        return jax.tree.map(lambda *each: sum(each), *(model.pair_terms(*one, within, stats.directed) for one in terms))

    @hot_loop()
    def row_terms(first: Array) -> Any:
        """The terms of each united block with all blocks, itself included, for a tile of blocks."""
        tile = first + jnp.arange(tile_of(len(blocks)), dtype=jnp.int32)
        own, absorbed = tile[:, None, None] == blocks[None, None], take(partners, tile)[..., None] == blocks[None, None]

        def rows(matrix: Array) -> Array:
            return jnp.where(own, inside(matrix, tile)[..., None], jnp.where(absorbed, 0, united(matrix, tile)))

        terms = lax.optimization_barrier(pair_terms(jax.tree.map(rows, sides), own))  # see `support.precision`
        return jax.tree.map(lambda terms: terms.sum(-1), terms)

    sides = list(zip(stats.sides(stats.edges), stats.sides(stats.pairs), strict=True))

    def add_tile(number: Array, rows: Any) -> Any:
        first = number * tile_of(len(blocks))
        return jax.tree.map(partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0), rows, row_terms(first))

    shapes = jax.eval_shape(pair_terms, sides, stats.within)
    rows = jax.tree.map(lambda _: jnp.zeros(partners.shape, jnp.float64), shapes)
    rows = lax.fori_loop(jnp.int32(0), tiles_in_use(stats.sizes), add_tile, rows)
    # Two rows share the term of their link; the sum of all rows holds every term twice, but those on the diagonal.
    links = pair_terms(jax.tree.map(lambda matrix: take(matrix.ravel(), link), sides), ~merging[None])

    def after_merging(rows: Array, links: Array) -> Array:
        total = (rows[:, 0] + links[:, 0]).sum() / 2
        return total + jnp.where(merging[None], rows - rows[:, :1] - take(rows[:, 0], partners) + links, 0)

    sizes = united(stats.sizes)
    by_block = model.block_terms(sizes, united(stats.degrees)) + model.mixture.block_terms(sizes)
    block_changes = jnp.where(merging[None], by_block - by_block[:, :1] - take(by_block[:, 0], partners), 0)
    num_blocks = jnp.maximum(stats.num_blocks - merging, 1)
    scores = (
        model.collapse(jax.tree.map(after_merging, rows, links), num_blocks[None], graph)
        + model.mixture.normaliser(model.mixture.fewest_components(num_blocks), graph.num_nodes)[None]
        + block_changes
    )
    return model.constant(graph) + scores[0, 0] + by_block[:, 0].sum(), scores[:, 1:] - scores[0, 0]
