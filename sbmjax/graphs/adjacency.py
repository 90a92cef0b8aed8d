"""The edge layout behind every neighbour sum."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from sbmjax.support.indexing import add_to, take
from sbmjax.support.sharding import on_one_cpu
from sbmjax.support.threads import in_pieces
from sbmjax.support.tracing import namespace, shareable

SLOTS_PER_CHUNK = 8
_CHUNKS_IN_CACHE, _BYTES_IN_CACHE = 32768, 4 << 20

type Weights = Shaped[Array, "slot chunk"] | None  # zero in spare slots; None stands for 1 on every edge


class Adjacency(eqx.Module):
    """Each node's neighbours, cut into chunks of equal length.

    A sum over neighbours is then a few gathers added up, and one short scatter over chunks: several times faster than
    a scatter over edges, and a hub wastes no more room than a leaf. A spare slot points back at its owner, so every
    index is in range, and `is_edge` tells it from an edge.
    """

    neighbors: Int[Array, "slot chunk"]
    owners: Int[Array, "chunk"]
    offsets: Int[Array, "n+1"]  # the degrees of all earlier nodes, added up

    @classmethod
    def from_rows(cls, offsets: Any, targets: Any, num_chunks: int | None = None) -> Adjacency:
        """Lay out both directions of every edge, given as in a compressed sparse row matrix.

        Traced arcs need `num_chunks`, an upper bound.
        """
        xp, offsets, num_nodes = namespace(offsets, targets), offsets.astype(np.int32), len(offsets) - 1
        chunk_counts = _chunk_counts(offsets)
        if num_chunks is None:
            num_chunks = round_up(int(chunk_counts.sum()))
        # Spare chunks go to the last node.
        fixed_length = {} if xp is np else {"total_repeat_length": num_chunks}
        chunk_counts = xp.diff(xp.cumsum(chunk_counts) - chunk_counts, append=np.int32(num_chunks))
        owners = xp.repeat(xp.arange(num_nodes, dtype=np.int32), chunk_counts, **fixed_length)
        return cls(lay_out(targets, owners, offsets, point_back=True), owners, offsets)

    @classmethod
    def from_mask(cls, linked: Bool[Array, "n n"]) -> Adjacency:
        """Give every pair a slot, which needs no sorting and no bound on the number of edges."""
        xp = namespace(linked)
        nodes = xp.arange(len(linked), dtype=np.int32)
        columns = xp.pad(nodes, (0, -len(nodes) % SLOTS_PER_CHUNK))
        linked = xp.pad(linked, ((0, 0), (0, len(columns) - len(nodes))))
        neighbors = xp.where(linked, columns[None], nodes[:, None]).reshape(-1, SLOTS_PER_CHUNK).T
        offsets = xp.pad(xp.cumsum(linked.sum(1)), (1, 0)).astype(np.int32)
        return cls(neighbors, xp.repeat(nodes, len(columns) // SLOTS_PER_CHUNK), offsets)

    @property
    def size(self) -> int:
        """The number of nodes, padding included."""
        return self.offsets.shape[-1] - 1

    @property
    def num_chunks(self) -> int:
        return self.owners.shape[-1]

    @property
    def degrees(self) -> Int[Array, "n"]:
        return self.offsets[..., 1:] - self.offsets[..., :-1]

    @property
    def is_edge(self) -> Bool[Array, "slot chunk"]:
        return self.neighbors != self.owners[None]

    def values(self, weights: Weights, dtype: Any) -> Shaped[Array, "slot chunk"]:
        return (self.is_edge if weights is None else weights).astype(dtype)

    def at_neighbors(self, values: Shaped[Array, "n"]) -> Shaped[Array, "slot chunk"]:
        return take(values, self.neighbors)

    def at_owners(self, values: Shaped[Array, "n"]) -> Shaped[Array, "slot chunk"]:
        return lax.broadcast(take(values, self.owners), (SLOTS_PER_CHUNK,))

    def total(
        self, values: Shaped[Array, "slot chunk *item"], groups: Int[Array, "n"] | None = None
    ) -> Shaped[Array, "n *item"]:
        """Add up a value per slot, for each owner or for each group of owners."""
        return self._add_slots(jnp.zeros((self.size, *values.shape[2:]), values.dtype), list(values), groups)

    def total_rows(
        self,
        table: Shaped[Array, "rows *item"],
        index: Int[Array, "slot chunk"] | None,
        groups: Int[Array, "n"] | None = None,
        weights: Weights = None,
    ) -> Shaped[Array, "n *item"]:
        """`total(weights * table[index])`, without holding a row per slot. With no `index`, the neighbours' rows."""

        def add(totals: Array, piece: Adjacency, index: Array | None, weights: Weights) -> Array:
            rows = [take(table, slot) for slot in (piece.neighbors if index is None else index)]
            by_slot = (*piece.neighbors.shape, *[1] * (table.ndim - 1))
            if weights is not None:
                rows = list(map(jnp.multiply, rows, weights.astype(table.dtype).reshape(by_slot), strict=True))
            elif index is None:
                rows = [jnp.where(edge, row, 0) for row, edge in zip(rows, piece.is_edge.reshape(by_slot), strict=True)]
            return piece._add_slots(totals, rows, groups)

        zeros = jnp.zeros((self.size, *table.shape[1:]), table.dtype)
        return self.fold(add, zeros, index, weights, chunk_bytes=zeros.nbytes // self.size)

    def neighbor_sum(self, values: Shaped[Array, "n *item"], weights: Weights = None) -> Shaped[Array, "n *item"]:
        """The adjacency matrix, with these entries, times `values`."""
        return self.total_rows(values, None, weights=weights)

    def fold[T](self, add: Callable[..., T], start: T, *by_slot: Array | None, chunk_bytes: int) -> T:
        """`add(start, self, *by_slot)`, whose temporaries take `chunk_bytes` a chunk; on one CPU, a piece at a time.

        For all chunks of a large graph, they would take longer to allocate than to fill.
        """
        pieces = math.gcd(self.num_chunks, 1 << (self.num_chunks * chunk_bytes // _BYTES_IN_CACHE).bit_length())
        if pieces <= 4 or not on_one_cpu():
            return add(start, self, *by_slot)

        def add_piece(total: T, number: Array) -> tuple[T, None]:
            def cut(array: Array) -> Array:
                return lax.dynamic_slice_in_dim(array, number * length, length, array.ndim - 1)

            piece = Adjacency(cut(self.neighbors), cut(self.owners), self.offsets)
            return add(total, piece, *jax.tree.map(cut, by_slot)), None

        length = self.num_chunks // pieces
        return lax.scan(add_piece, start, lax.iota("int32", pieces))[0]

    def reverse(self) -> Int[Array, "slot*chunk"]:
        """For each slot, flattened, the one that holds the same pair the other way round; anything for a spare one."""
        slots = jnp.arange(self.neighbors.size, dtype=jnp.int32).reshape(self.neighbors.shape).T.ravel()
        is_edge = self.is_edge.T.ravel()
        # The arcs are in order of source and then target, so a stable sort by target lists their reverses.
        _, reverses = lax.sort_key_val(jnp.where(is_edge, self.neighbors.T.ravel(), self.size), slots)
        return (
            take(reverses, jnp.maximum(jnp.cumsum(is_edge, dtype=jnp.int32) - 1, 0))
            .reshape(-1, SLOTS_PER_CHUNK)
            .T.ravel()
        )

    def renumbered(self, order: Int[Array, "n"]) -> tuple[Adjacency, Int[Array, "chunk"]]:
        """With node `order[i]` as node i; and where each chunk came from. A node's neighbours are no longer sorted."""
        places = jnp.zeros_like(order).at[order].set(jnp.arange(self.size, dtype=jnp.int32))
        owners, chunks = lax.sort_key_val(take(places, self.owners), jnp.arange(self.num_chunks, dtype=jnp.int32))
        offsets = jnp.pad(jnp.cumsum(take(self.degrees, order), dtype=jnp.int32), (1, 0))
        return Adjacency(take(places, self.neighbors[:, chunks]), owners, offsets), chunks

    def padded(self, size: int, num_chunks: int) -> Adjacency:
        """The same edges, with isolated nodes and spare chunks added."""
        xp = namespace(self)
        spare = (0, num_chunks - self.num_chunks)
        return Adjacency(
            xp.pad(xp.asarray(self.neighbors), ((0, 0), spare), constant_values=size - 1),
            xp.pad(xp.asarray(self.owners), spare, constant_values=size - 1),
            xp.pad(xp.asarray(self.offsets), (0, size - self.size), mode="edge"),
        )

    def _add_slots(self, totals: Array, slots: list[Array], groups: Array | None) -> Array:
        # Added one by one, the slots fuse into a single loop; a reduction over their axis is several times slower.
        return add_to(totals, self.owners if groups is None else take(groups, self.owners), sum(slots[1:], slots[0]))


def lay_out(by_arc: Any, owners: Any, offsets: Any, *, point_back: bool = False) -> Any:
    """From a value for each arc, sorted by source, to a value for each slot. A spare one has 0, or its owner."""
    xp = namespace(by_arc, owners, offsets)
    chunk_counts = _chunk_counts(offsets)
    shifts = (offsets[:-1] - (xp.cumsum(chunk_counts) - chunk_counts) * SLOTS_PER_CHUNK).astype(np.int32)
    starts = shifts[owners] + xp.arange(len(owners), dtype=np.int32) * SLOTS_PER_CHUNK
    by_arc, ends = by_arc if len(by_arc) else xp.zeros(1, by_arc.dtype), offsets[1:][owners]
    slots = xp.arange(SLOTS_PER_CHUNK, dtype=np.int32)[:, None]

    def of_chunks(some: slice) -> Any:
        arcs = starts[None, some] + slots
        return xp.where(
            arcs < ends[None, some], xp.take(by_arc, arcs, mode="clip"), owners[None, some] if point_back else 0
        )

    if xp is not np:
        return of_chunks(slice(None))
    laid_out = shareable((SLOTS_PER_CHUNK, len(owners)), by_arc.dtype)
    in_pieces(lambda some: np.copyto(laid_out[:, some], of_chunks(some), "unsafe"), len(owners), _CHUNKS_IN_CACHE)
    return laid_out


def _chunk_counts(offsets: Any) -> Any:
    return -((offsets[:-1] - offsets[1:]) // SLOTS_PER_CHUNK)


def most_chunks(num_nodes: int, num_arcs: int) -> int:
    """An upper bound on the chunks that any graph of this size fills."""
    return max(1, (num_arcs + (SLOTS_PER_CHUNK - 1) * min(num_nodes, num_arcs)) // SLOTS_PER_CHUNK)


def round_up(length: int) -> int:
    """The next of sixteen lengths an octave, so that arrays of similar length share compiled code."""
    step = max(8, 1 << max(length.bit_length() - 5, 0))
    return max(1, -(-length // step)) * step
