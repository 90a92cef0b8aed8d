"""Numbering the nodes so that runs of consecutive ones share no edge, and may move at once."""

from functools import reduce

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from sbmjax.estimators.search.noise import shuffled
from sbmjax.graphs.graph import Graph
from sbmjax.support.indexing import raise_to


class Schedule(eqx.Module):
    """Windows of at most `window` nodes, whose edges are read `tile` chunks at a time."""

    order: Int[Array, "n"]  # the node at each place
    starts: Int[Array, "n+1"]  # the first place of each window, then the number of nodes
    count: Int[Array, ""]
    first_chunks: Int[Array, "n+1"]
    window: int = eqx.field(static=True)
    tile: int = eqx.field(static=True)


def schedule(graph: Graph, window: int, tile: int) -> tuple[Schedule, Graph]:
    """The windows, and the graph in their numbering, padded so that a window or tile may overhang its end."""
    places = jnp.arange(graph.size, dtype=jnp.int32)
    colors, order = lax.sort_key_val(_colors(graph), places)
    color_starts = lax.cummax(jnp.where(jnp.diff(colors, prepend=0) > 0, places, 0))
    opens = ((places - color_starts) % window == 0) & graph.node_mask
    starts = jnp.nonzero(opens, size=graph.size + 1, fill_value=graph.num_nodes)[0].astype(jnp.int32)
    ordered = graph.renumbered(order)
    first_chunks = jnp.searchsorted(ordered.adjacency.owners, jnp.arange(graph.size + 1)).astype(jnp.int32)
    plan = Schedule(order, starts, opens.sum(dtype=jnp.int32), first_chunks, window, tile)
    return plan, ordered.padded(graph.size + window, ordered.adjacency.num_chunks + tile)


def _colors(graph: Graph) -> Int[Array, "n"]:
    """One maximal independent set after another, each by Luby's rounds. Padding comes last."""
    adjacency, taken = graph.adjacency, np.uint32(2**32 - 1)
    ranks = jnp.clip(shuffled(jnp.uint32(0), jnp.arange(1, graph.size + 1, dtype=jnp.int32)), np.uint32(1), taken - 1)

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        colors, color, candidate = carry
        claims = jnp.where(colors == color, taken, jnp.where(candidate, ranks, 0))
        by_chunk = reduce(jnp.maximum, jnp.where(adjacency.is_edge, adjacency.at_neighbors(claims), 0))
        rivals = raise_to(jnp.zeros_like(ranks), adjacency.owners, by_chunk)
        colors = jnp.where(candidate & (ranks > rivals), color, colors)
        candidate &= (colors < 0) & (rivals < taken)
        return colors, color + ~candidate.any(), jnp.where(candidate.any(), candidate, colors < 0)

    start = jnp.where(graph.node_mask, -1, graph.size).astype(jnp.int32), jnp.int32(0), graph.node_mask
    return lax.while_loop(lambda carry: carry[2].any(), advance, start)[0]
