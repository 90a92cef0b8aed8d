"""Cheap random numbers for the search.

A heuristic needs no strong generator, and JAX's own takes longer to compile than the rest of a round. Entry i depends
only on i and the seed, so padding changes nothing.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

type Seed = UInt32[Array, ""]

_GOLDEN, _FIRST, _SECOND = np.uint32(0x9E3779B9), np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)


def seed_of(key: PRNGKeyArray) -> Seed:
    first, *rest = jax.random.key_data(key)
    for word in rest:
        first = fold(first, word)
    return first


def fold(seed: Seed, value: ArrayLike) -> UInt32[Array, "..."]:
    """A new seed for each `value`, by the finaliser of MurmurHash3."""
    bits = lax.convert_element_type(value, np.uint32) * _GOLDEN + seed
    for shift, factor in (16, _FIRST), (13, _SECOND):
        bits = lax.mul(lax.bitwise_xor(bits, lax.shift_right_logical(bits, np.uint32(shift))), factor)
    return lax.bitwise_xor(bits, lax.shift_right_logical(bits, np.uint32(16)))


def random_bits(seed: Seed, size: int) -> UInt32[Array, "size"]:
    return fold(seed, lax.iota(np.uint32, size))


def uniform(seed: Seed, size: int) -> Float[Array, "size"]:
    """Strictly between 0 and 1."""
    return ((random_bits(seed, size) >> 9).astype(jnp.float32) + 0.5) / 2**23


def shuffled(seed: Seed, index: Array) -> UInt32[Array, "..."]:
    """Scramble indices one-to-one; `unshuffled` undoes it."""
    return (index.astype(np.uint32) * _GOLDEN ^ seed) * _FIRST


def unshuffled(seed: Seed, code: UInt32[Array, "..."]) -> Array:
    undo_first, undo_golden = (np.uint32(pow(int(factor), -1, 2**32)) for factor in (_FIRST, _GOLDEN))
    return ((code * undo_first ^ seed) * undo_golden).astype(np.int32)
