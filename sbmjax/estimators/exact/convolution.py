"""Subset convolution in logarithms. A table has an entry for every subset of the nodes, indexed by its bits."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

type BySubset = Float[Array, "subsets"]

_VECTOR_BITS = 9


def best_split(first: BySubset, second: BySubset) -> BySubset:
    """For each set, the largest `first[T] + second[U]` over its splits into T and U."""
    return _convolve(first, second, first, -jnp.inf, lambda best, term, _: jnp.maximum(best, term), "max")


def all_splits(first: BySubset, second: BySubset, scale: BySubset) -> BySubset:
    """The logsumexp of the same. `scale` must be within a few dozen of the result."""
    scale = jnp.where(jnp.isfinite(scale), scale, 0)
    return scale + jnp.log(
        _convolve(first, second, scale, 0, lambda total, term, by: total + jnp.exp(term - by), "add")
    )


def _convolve(
    first: BySubset, second: BySubset, scale: BySubset, nothing: float, add: Callable[..., Array], reduction: str
) -> BySubset:
    """All 3^n splits: those of the low bits side by side in a vector, and those of the high bits one after another.

    Nothing is subtracted, as it is in the faster ranked transform, so nothing cancels.
    """
    bits = len(first).bit_length() - 1
    low = min(_VECTOR_BITS, bits // 2)
    left, right = _splits(low)
    first, second, scale = (
        table.reshape(-1, 1 << low)[:, index]
        for table, index in [(first, left), (second, right), (scale, left | right)]
    )

    def add_split(totals: Array, split: Array) -> tuple[Array, None]:
        union = split[0] | split[1]
        row = add(totals[union], first[split[0]] + second[split[1]], scale[union])
        return lax.dynamic_update_index_in_dim(totals, row, union, 0), None

    totals = lax.scan(add_split, jnp.full_like(first, nothing), jnp.asarray(_splits(bits - low).T))[0]
    return getattr(jnp.full((len(totals), 1 << low), nothing, totals.dtype).at[:, left | right], reduction)(
        totals
    ).ravel()


def _splits(bits: int) -> np.ndarray:
    """All pairs of disjoint subsets, in order of their union."""
    pairs = np.zeros((2, 1), np.int32)
    for bit in range(bits):
        pairs = np.concatenate([pairs, pairs | [[1 << bit], [0]], pairs | [[0], [1 << bit]]], 1, dtype=np.int32)
    return pairs[:, np.argsort(pairs[0] | pairs[1], kind="stable")]
