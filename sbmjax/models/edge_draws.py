"""Drawing independent edges, into arrays whose length is known in advance."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sbmjax.graphs.adjacency import round_up
from sbmjax.support.indexing import take
from sbmjax.support.limits import TooLargeError, require_graph_size, require_memory
from sbmjax.support.status import Status
from sbmjax.support.tracing import is_traced, namespace

MAX_NODES_PAIRWISE = 100_000
# A pair of blocks gets room for its mean number of edges and this many standard deviations, plus a few.
_DEVIATIONS, _SPARE = 8, 16
_PAIRS_A_BATCH = 1 << 22


class Drawn(NamedTuple):
    pairs: Int[Array, "room 2"]  # spare rows are loops
    status: Any


def draw_between_blocks(
    sizes: Int[ArrayLike, "k"],
    num_nodes: int,
    connectivity: Float[Array, "k k"],
    key: PRNGKeyArray,
    max_edges: int | None,
    directed: bool,
) -> tuple[Int[Array, "n"], Drawn]:
    """Shuffled labels with these block sizes, and edges. The graph does not depend on `max_edges`, if it fits."""
    if is_traced(sizes, connectivity, key):
        edges, cells = _required(max_edges), len(_cell_blocks(len(connectivity), directed)[0])
        # The graph may fall short of its mean, and the sum of the blocks' deviations is bounded by Cauchy-Schwarz.
        mean = edges + 2 * _DEVIATIONS * (math.sqrt(edges) + _DEVIATIONS)
        room = min(
            num_nodes * (num_nodes - 1) / (2 - directed),
            mean + _DEVIATIONS * math.sqrt(cells * mean) + (_SPARE + 1) * cells,
        )
    else:
        *_, pairs, chances, rooms = _cells(np.asarray(sizes, np.int64), np.asarray(connectivity, float), directed)
        require_graph_size(num_nodes, (pairs * chances).sum())
        room = rooms.sum() + len(rooms)
    require_memory(100 * room, f"Drawing up to {room:,.0f} edges", "Use a smaller or sparser graph.")
    return _skip_through_cells(sizes, connectivity, key, num_nodes, round_up(int(room)), directed)


def draw_every_pair(
    num_nodes: int,
    chance: Callable[[Array, Array], ArrayLike],
    key: PRNGKeyArray,
    max_edges: int | None,
    directed: bool,
) -> Drawn:
    """Link each pair i < j, or if directed i != j, with probability `chance(i, j)`, given a column and a row."""
    if num_nodes > MAX_NODES_PAIRWISE:
        raise TooLargeError(
            f"{num_nodes:,} nodes is too large a graph to draw pair by pair; the limit is {MAX_NODES_PAIRWISE:,}. "
            "Approximate it by blocks, and use simulate.blocks."
        )
    nodes = jnp.arange(num_nodes, dtype=jnp.int32)

    def rows(some: Array) -> tuple[Array, Array]:
        chances = jnp.asarray(chance(some[:, None], nodes[None]), float)  # not compiled, since it may call NumPy
        return _draw_rows(chances, some, nodes, key, directed)

    if is_traced(key, rows(nodes[:1])):
        require_memory(20 * num_nodes**2, f"Drawing all pairs of {num_nodes:,} nodes at once", "Call it outside jit.")
        linked, valid = rows(nodes)
        pairs = jnp.argwhere(linked, size=_required(max_edges) + 1, fill_value=0)
        return Drawn(pairs, jnp.where(valid, Status.OK, Status.INVALID_GRAPH))
    found, count, step = [], 0, max(1, _PAIRS_A_BATCH // num_nodes)
    for first in range(0, num_nodes, step):
        linked, valid = rows(nodes[first : first + step])
        if not valid:
            raise ValueError("w must give probabilities, in [0, 1] and not NaN. Scale or clip it.")
        found.append(np.stack(np.divmod(np.flatnonzero(linked) + first * num_nodes, num_nodes), 1).astype(np.int32))
        count += len(found[-1])
        require_graph_size(num_nodes, count if first else count * (num_nodes / step / (2 - directed)))
    return Drawn(np.concatenate(found), Status.OK)  # type: ignore[arg-type]


@partial(jax.jit, static_argnames="directed")
def _draw_rows(
    chances: Float[Array, "..."], some: Int[Array, "r"], nodes: Int[Array, "n"], key: PRNGKeyArray, directed: bool
) -> tuple[Bool[Array, "r n"], Bool[Array, ""]]:
    """The edges from `some` nodes, and whether their chances are probabilities."""
    chances = jnp.broadcast_to(chances, (len(some), len(nodes)))
    bits = jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(key, row), nodes.shape, jnp.uint32))(some)
    # All 32 bits are used: a float32 uniform cannot honour a probability below 1e-7.
    linked = (bits.astype(chances.dtype) < chances * 2.0**32) | (chances >= 1)
    drawn = some[:, None] != nodes[None] if directed else some[:, None] < nodes[None]
    return linked & drawn, jnp.all(~drawn | ((chances >= 0) & (chances <= 1)))


def _required(max_edges: int | None) -> int:
    if max_edges is None:
        raise ValueError("Under jit or vmap the number of edges is not known in advance. Give max_edges=.")
    return max_edges


def _cell_blocks(width: int, directed: bool) -> np.ndarray:
    return np.array(np.indices((width, width)).reshape(2, -1) if directed else np.triu_indices(width), np.int32)


def _cells(sizes: Any, connectivity: Any, directed: bool) -> tuple[Any, Any, Any, Any, Any]:
    """For each pair of blocks: the two blocks, their pairs of nodes, the chance of an edge, and the room to make."""
    xp = namespace(sizes, connectivity)
    first, second = _cell_blocks(len(connectivity), directed)
    pairs = xp.where(first == second, sizes[first] * (sizes[first] - 1) // (2 - directed), sizes[first] * sizes[second])
    chances = connectivity[first, second]
    room = xp.ceil(pairs * chances + _DEVIATIONS * xp.sqrt(pairs * chances)).astype(np.int64) + _SPARE
    return first, second, pairs, chances, xp.where(chances > 0, xp.minimum(room, pairs), 0)


@partial(jax.jit, static_argnames=("num_nodes", "room", "directed"))
def _skip_through_cells(
    sizes: Int[Array, "k"],
    connectivity: Float[Array, "k k"],
    key: PRNGKeyArray,
    num_nodes: int,
    room: int,
    directed: bool,
) -> tuple[Int[Array, "n"], Drawn]:
    """Walk along the node pairs of each pair of blocks in geometric steps, from one edge to the next.

    The method is that of Batagelj and Brandes, "Efficient generation of large random networks".
    """
    shuffle_key, step_key = jax.random.split(key)
    shuffle = jax.random.permutation(shuffle_key, jnp.arange(num_nodes, dtype=jnp.int32))
    starts = (jnp.cumsum(sizes) - sizes).astype(jnp.int32)
    labels = jnp.zeros_like(shuffle).at[shuffle].set(_segments(starts, num_nodes))
    bits = jax.random.bits(step_key, (room, 2), jnp.uint32)
    valid = jnp.all((connectivity >= 0) & (connectivity <= 1))
    with jax.enable_x64(True):  # pairs outnumber int32, and a float32 uniform is too coarse for a sparse graph
        sizes, connectivity = sizes.astype(jnp.int64), lax.stop_gradient(connectivity).astype(jnp.float64)
        first, second, pairs, chances, rooms = _cells(sizes, connectivity, directed)
        offsets = jnp.minimum(jnp.cumsum(rooms) - rooms, room).astype(jnp.int32)
        cell = _segments(offsets, room)
        uniform = (bits[:, 0].astype(jnp.float64) + (bits[:, 1].astype(jnp.float64) + 0.5) / 2**32) / 2**32
        misses = jnp.minimum(jnp.log(uniform) / take(jnp.log1p(-chances), cell), take(pairs, cell))
        walked = jnp.pad(jnp.cumsum(jnp.where(take(rooms, cell) > 0, misses.astype(jnp.int64) + 1, 0)), (1, 0))
        index = walked[1:] - take(take(walked, offsets), cell) - 1
        is_edge = (index < take(pairs, cell)) & (take(rooms, cell) > 0)
        ends = jnp.minimum(offsets + rooms, room).astype(jnp.int32)
        finished = (rooms == 0) | (take(walked, ends) - take(walked, offsets) >= pairs)
        a, b = take(first, cell), take(second, cell)
        length = jnp.maximum(take(sizes, a), 1)
        i, j = lax.rem(index, length), lax.div(index, length)
        # Inside a block, pair each node with the one j + 1 places further round a circle: every pair comes up once.
        j = jnp.where(a == b, lax.rem(i + j + 1, length), j)
        nodes = jnp.where(is_edge[:, None], jnp.stack([take(starts, a) + i, take(starts, b) + j], 1), 0).astype(
            jnp.int32
        )
    status = jnp.where(valid, jnp.where(finished.all(), Status.OK, Status.EDGES_OVERFLOWED), Status.INVALID_GRAPH)
    return labels, Drawn(take(shuffle, jnp.clip(nodes, 0, num_nodes - 1)), status)


def _segments(starts: Int[Array, "k"], length: int) -> Int[Array, "length"]:
    """For each position, the last segment that starts at or before it."""
    return jnp.cumsum(jnp.zeros(length, jnp.int32).at[starts].add(1, mode="drop"), dtype=jnp.int32) - 1
