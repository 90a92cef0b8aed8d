"""Gathers and scatters along the first axis, for indices that are known to be in range.

`x[i]` and `x.at[i].add` also wrap negative indices and clamp large ones. In the inner loops that costs time to trace,
to compile and to run.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, Shaped

_IN_RANGE = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def take(table: Shaped[Array, "rows *item"], index: Int[Array, "*shape"]) -> Shaped[Array, "..."]:
    """`table[index]`."""
    item_axes = tuple(range(index.ndim, index.ndim + table.ndim - 1))
    axes = lax.GatherDimensionNumbers(item_axes, (0,), (0,))
    return lax.gather(table, lax.expand_dims(index, (index.ndim,)), axes, (1, *table.shape[1:]), mode=_IN_RANGE)


def sum_by(index: Int[Array, "*shape"], values: Shaped[Array, "..."], size: int) -> Shaped[Array, "size ..."]:
    """Entry `k` is the sum of the `values` whose index is `k`."""
    return add_to(jnp.zeros((size, *values.shape[index.ndim :]), values.dtype), index, values)


def add_to(table: Shaped[Array, "rows ..."], index: Int[Array, "*shape"], values: Array) -> Shaped[Array, "rows ..."]:
    """`table.at[index].add(values)`."""
    return lax.scatter_add(table, *_scatter_arguments(index, values), mode=_IN_RANGE)


def raise_to(
    table: Shaped[Array, "rows"], index: Int[Array, "*shape"], values: Shaped[Array, "*shape"]
) -> Shaped[Array, "rows"]:
    """`table`, with entry `k` raised to the largest of the `values` whose index is `k`."""
    return lax.scatter_max(table, *_scatter_arguments(index, values), mode=_IN_RANGE)


def _scatter_arguments(index: Array, values: Array) -> tuple[Array, Array, lax.ScatterDimensionNumbers]:
    item_axes = tuple(range(index.ndim, values.ndim))
    return lax.expand_dims(index, (index.ndim,)), values, lax.ScatterDimensionNumbers(item_axes, (0,), (0,))
