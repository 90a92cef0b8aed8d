"""Moving nodes, and small groups of nodes, between blocks."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from sbmjax.estimators.search.noise import Seed, fold, random_bits, shuffled, uniform, unshuffled
from sbmjax.estimators.search.tiles import WIDE, tile_of, tiles_in_use
from sbmjax.graphs.adjacency import Adjacency
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Kernel, Model
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import raise_to, sum_by, take
from sbmjax.support.precision import matmul

_NOISE_ROWS = 256
_LARGEST_INFLUX = 0.25  # of groups into a block in one sweep, as a share of its degree
_LARGEST_GROUP = 0.3  # as a share of either block's degree; beyond it the kernel's linear scores mislead
_REACH, _MOST_MEMBERS = 3, 32
_WORST_MOVE = 16.0  # in nats


def gumbel_table(seed: Seed) -> Float[Array, "rows tile"]:
    """Noise to be read a row at a time, which is cheaper than drawing it for every node and block."""
    return -jnp.log(-jnp.log(uniform(seed, _NOISE_ROWS * WIDE))).reshape(_NOISE_ROWS, WIDE)


def sweep(
    model: Model,
    graph: Graph,
    labels: Int[Array, "n"],
    neighbor_labels: Int[Array, "slot chunk"],
    counts: Counts,
    *,
    noise: Float[Array, "rows tile"],
    temperature: Float[Array, ""],
    share: Float[Array, ""],
    grouped: Bool[Array, ""],
    seed: Seed,
) -> Int[Array, "n"]:
    """Let a random `share` of the groups each take the block with the highest score plus `temperature * noise`.

    Groups are single nodes unless `grouped`. All move at once and on the same statistics, so this is a heuristic and
    no sampler. The last block must be empty.
    """
    adjacency, size, width = graph.adjacency, graph.size, len(counts.sizes)
    stats = counts.statistics(jnp.float32)
    join, stay = (model.kernel(stats, counted=counted) for counted in (False, True))
    groups, neighbor_blocks, inner_edges = lax.cond(
        grouped,
        lambda: _small_groups(graph, labels, neighbor_labels, width, fold(seed, 0)),
        lambda: (
            jnp.arange(size, dtype=jnp.int32),
            jnp.where(adjacency.is_edge, neighbor_labels, width - 1),
            jnp.zeros(size, jnp.float32),
        ),
    )
    in_use = jnp.arange(width) < width - 1  # the last block is given zeros, for slots that are to count for nothing
    degrees = graph.rounded_degrees.astype(jnp.float32)
    ones = jnp.ones(size, jnp.float32)
    node_exposure = model.exposure(ones, degrees)
    by_node = jnp.stack([ones, degrees.sum(1), node_exposure.sum(1) ** 2, *node_exposure.T], 1)
    members, group_degrees, squares, *exposures = sum_by(groups, by_node, size).T
    features = *exposures, members, inner_edges, (sum(exposures) ** 2 - squares) / 2

    def slopes_of(kernel: Kernel, constant: Array) -> list[Array]:
        return [*kernel.linear.T, constant, jnp.diagonal(kernel.edge[0]), kernel.pair]

    join_constant = jnp.where(stats.sizes > 0, join.constant + model.mixture.log_weights(stats.sizes), -1e20)
    stay_constant = stay.constant + model.mixture.log_weights(jnp.maximum(stats.sizes - 1, 0))
    join_slopes = jnp.stack(slopes_of(join, join_constant))
    stay_slopes = take(jnp.stack(slopes_of(stay, stay_constant), 1), labels).T
    cells = adjacency.at_owners(labels) * width + neighbor_blocks
    staying: Any = sum(map(jnp.multiply, features, stay_slopes, strict=True))
    for table, weights in zip(stay.edge, graph.channels, strict=True):
        by_slot = take(jnp.where(in_use[None], table, 0).ravel(), cells)
        staying += adjacency.total(by_slot if weights is None else by_slot * weights, groups)
    join_edges = [jnp.where(in_use[:, None], table.T, 0) for table in join.edge]
    bits, linear = random_bits(fold(seed, 1), size), jnp.stack([*features, staying], 1)

    def best_so_far(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        tile = tile_of(width)
        first, offsets = number * tile, jnp.arange(tile, dtype=jnp.int32)[None]
        slopes, *edges = (lax.dynamic_slice_in_dim(table, first, tile, 1) for table in (join_slopes, *join_edges))
        scores = matmul(linear, jnp.pad(slopes, ((0, 1), (0, 0)), constant_values=-1))
        for table, weights in zip(edges, graph.channels, strict=True):
            scores += adjacency.total_rows(table, neighbor_blocks, groups, weights)
        scores = jnp.where(first + offsets == labels[:, None], 0, scores)
        # Noise and ties follow the wide tile that holds these blocks.
        wide, within = lax.div(first, np.int32(WIDE)), first & (WIDE - 1)
        rows = (bits.astype(jnp.int32) + wide) & (_NOISE_ROWS - 1)
        scores += temperature * take(noise.reshape(-1, tile), rows * (WIDE // tile) + lax.div(within, np.int32(tile)))
        # Positive floats sort as their bits do. With the offset in the lowest bits, one `max` does the work of
        # `argmax` at a tenth of its cost.
        ranks = lax.bitcast_convert_type(jnp.maximum(scores + _WORST_MOVE, 0), jnp.int32)
        packed = (ranks & -WIDE | within + offsets).max(1)
        return jnp.maximum(packed, best[0]), jnp.where(packed > best[0], wide * WIDE + (packed & (WIDE - 1)), best[1])

    _, chosen = lax.fori_loop(jnp.int32(0), tiles_in_use(stats.sizes), best_so_far, (jnp.zeros_like(labels), labels))
    block_degrees = stats.degrees.sum(1)
    chosen_degrees = take(block_degrees, chosen)
    fits = group_degrees < _LARGEST_GROUP * jnp.minimum(take(block_degrees, labels), chosen_degrees)
    # Groups with few outside edges all favour the same small block, and together would swamp it.
    influx = take(sum_by(chosen, jnp.where(fits & (members > 1) & (chosen != labels), group_degrees, 0), width), chosen)
    group_share = jnp.where(fits, jnp.minimum(share, _LARGEST_INFLUX * chosen_degrees / (influx + 1)), 0)
    moving = (bits >> 16).astype(jnp.float32) < jnp.where(members > 1, group_share, share) * 2**16
    return take(jnp.where(moving, chosen, labels), groups)


def spread_ranks(
    adjacency: Adjacency, along: Bool[Array, "slot chunk"], ranks: UInt32[Array, "n"]
) -> UInt32[Array, "n"]:
    """Each node takes the highest rank among itself and its neighbours along the marked edges."""
    return raise_to(ranks, adjacency.owners, reduce(jnp.maximum, jnp.where(along, adjacency.at_neighbors(ranks), 0)))


def _small_groups(
    graph: Graph, labels: Int[Array, "n"], neighbor_labels: Int[Array, "slot chunk"], width: int, seed: Seed
) -> tuple[Int[Array, "n"], Int[Array, "slot chunk"], Float[Array, "n"]]:
    """Each node's group, the blocks that edges out of the groups lead to, and the edges inside each group.

    A node follows the one of highest random rank within a few steps inside its block. That groups a clique, or a node
    with its leaves, none of which could leave alone. Groups too large to move break up again.
    """
    adjacency = graph.adjacency
    alike = neighbor_labels == adjacency.at_owners(labels)
    nodes = jnp.arange(adjacency.size, dtype=jnp.int32)
    ranks = lax.fori_loop(0, _REACH, lambda _, ranks: spread_ranks(adjacency, alike, ranks), shuffled(seed, nodes))
    leaders = unshuffled(seed, ranks)
    small = take(sum_by(leaders, jnp.ones_like(nodes), adjacency.size), leaders) <= _MOST_MEMBERS
    groups = jnp.where(small & take(small, leaders), leaders, nodes)
    inside = adjacency.at_neighbors(groups) == adjacency.at_owners(groups)
    inner_values = jnp.where(inside, adjacency.values(graph.sides[0], jnp.float32), 0)
    inner_edges = adjacency.total(inner_values, groups) / (1 if graph.directed else 2)
    return groups, jnp.where(inside, width - 1, neighbor_labels), inner_edges
