"""Blocks are scored a tile at a time, and tiles past the last block are skipped, so spare width costs little.

The choice of tile follows the padded size, so no result may depend on it.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Int

_NARROW, WIDE = 8, 32
_MOST_NODES_FOR_NARROW = 512


def tiled(width: int, num_nodes: int) -> int:
    """At least `width`, in whole tiles. Small graphs have few blocks, so they get narrow tiles."""
    if num_nodes <= _MOST_NODES_FOR_NARROW or width < WIDE - _NARROW:
        return (-(-width // _NARROW) | 1) * _NARROW
    return -(-width // WIDE) * WIDE


def tile_of(width: int) -> int:
    return math.gcd(width, WIDE)


def tiles_in_use(sizes: Array) -> Int[Array, ""]:
    return jnp.where(sizes > 0, jnp.arange(len(sizes), dtype=jnp.int32), 0).max() // tile_of(len(sizes)) + 1
