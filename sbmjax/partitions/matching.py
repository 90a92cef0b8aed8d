"""Matching the blocks of one partition to those of another, in compiled code."""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Scalar

from sbmjax.support.indexing import sum_by

_FEW_MATCHINGS = 60  # up to this many, trying all is faster


class _Duals(NamedTuple):
    rows: Float[Array, "r"]
    columns: Float[Array, "c"]
    holders: Int[Array, "c"]  # the row in each column, or -1


def best_matching(overlap: Float[Array, "r c"]) -> Int[Array, "r"]:
    """The column for each row, no two alike, with the largest total overlap. There must be enough columns.

    Rows first take their best columns, and only those that clash go through the Hungarian method.
    """
    overlap = jnp.nan_to_num(lax.stop_gradient(overlap))
    num_rows, num_columns = overlap.shape
    rows, columns = (jnp.arange(length, dtype=jnp.int32) for length in overlap.shape)
    if math.perm(num_columns, num_rows) <= _FEW_MATCHINGS:
        options = np.array(list(itertools.permutations(range(num_columns), num_rows)), np.int32)
        return jnp.asarray(options)[
            jnp.argmax(sum(row[choices] for row, choices in zip(overlap, options.T, strict=True)))
        ]
    cares = overlap.max(1) > overlap.min(1)
    wanted = cares[:, None] & (lax.argmax(overlap, 1, jnp.int32)[:, None] == columns[None])

    def waiting(duals: _Duals) -> Bool[Array, "r"]:
        return cares & ~(duals.holders[None] == rows[:, None]).any(1)

    def place_next(duals: _Duals) -> _Duals:
        # Under vmap this also runs when no row waits. Placing one again might then find no free column, and never end.
        return _place(-overlap, duals, jnp.where(waiting(duals), rows, -1).max())

    duals = _Duals(-overlap.max(1), jnp.zeros_like(overlap[0]), jnp.where(wanted, rows[:, None], -1).max(0))
    holders = lax.while_loop(lambda duals: waiting(duals).any(), place_next, duals).holders
    # Rows that do not care take the free columns in order.
    leftover = (holders < 0)[None] & ~cares[:, None] & (jnp.cumsum(holders < 0)[None] == jnp.cumsum(~cares)[:, None])
    return jnp.where((holders[None] == rows[:, None]) | leftover, columns[None], 0).sum(1, dtype=jnp.int32)


def overlaps(a: Int[Array, "n"], b: Int[Array, "n"], real: Bool[Array, "n"], shape: tuple[int, int]) -> Array:
    """The real nodes in each block of `a` and each block of `b`."""
    cells = a.astype(jnp.int32) * shape[1] + b.astype(jnp.int32)
    return sum_by(cells, real.astype(jnp.int32), math.prod(shape)).reshape(shape)


def unmatched(overlap: Int[Array, "r c"]) -> Scalar:
    """The Hamming distance between two partitions that overlap so."""
    overlap = overlap if overlap.shape[0] <= overlap.shape[1] else overlap.T
    matched = best_matching(overlap.astype(jnp.float32))
    return jnp.where(jnp.arange(overlap.shape[1])[None] == matched[:, None], 0, overlap).sum(dtype=jnp.int32)


def _place(cost: Float[Array, "r c"], duals: _Duals, row: Int[Array, ""]) -> _Duals:
    """Shift rows along the cheapest chain of displacements that ends in a free column. A row of -1 changes nothing."""
    columns = jnp.arange(cost.shape[1], dtype=jnp.int32)

    def extend(carry: Any) -> Any:
        current, column, slack, previous, seen, moved, row_duals, column_duals = carry
        reduced = cost[current] - row_duals[current] - column_duals
        closer = ~seen & (reduced < slack)
        slack, previous = jnp.where(closer, reduced, slack), jnp.where(closer, column, previous)
        column = lax.argmin(jnp.where(seen, jnp.inf, slack), 0, jnp.int32)
        step, moved = slack[column], moved.at[current].set(True)
        shifted = row_duals + step * moved, column_duals - step * seen
        return duals.holders[column], column, slack - step, previous, seen | (columns == column), moved, *shifted

    nowhere = jnp.full_like(columns, -1)
    start = row, nowhere[0], jnp.full_like(cost[0], jnp.inf), nowhere, nowhere > 0, jnp.zeros(len(cost), bool)
    _, column, _, previous, _, _, *shifted = lax.while_loop(lambda carry: carry[0] >= 0, extend, (*start, *duals[:2]))

    def shift(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        column, holders = carry
        origin = previous[column]
        return origin, holders.at[column].set(jnp.where(origin < 0, row, holders[origin]))

    return _Duals(
        shifted[0], shifted[1], lax.while_loop(lambda carry: carry[0] >= 0, shift, (column, duals.holders))[1]
    )
