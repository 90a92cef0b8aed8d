"""Splitting every block in two at once."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from sbmjax.estimators.search.noise import Seed, uniform
from sbmjax.graphs.adjacency import Adjacency
from sbmjax.support.indexing import sum_by, take

_MOMENTUM = 0.3
_CLIP = 2.0  # in standard deviations; without it the vector collapses onto the block's densest clique
_SPARE_CELLS = 4


def split(
    adjacency: Adjacency, labels: Int[Array, "n"], width: int, steps: Int[Array, ""], seed: Seed
) -> Int[Array, "n"]:
    """Send the nodes of block k to 2k or 2k + 1, so that those with neighbours in common stay together.

    The side is the sign of the leading left singular vector of the block's rows of the adjacency matrix, centred by
    degree and scaled by 1 / sqrt(degree + mean degree). It sees communities and bipartite structure alike.
    """
    degrees = adjacency.degrees.astype(jnp.float32)
    linked = jnp.maximum(jnp.sum(degrees > 0, dtype=jnp.float32), 1)
    mass = degrees + jnp.maximum(adjacency.offsets[-1].astype(jnp.float32) / linked, 1)
    block_degrees, block_mass = take(sum_by(labels, jnp.stack([degrees, mass], 1), width), labels).T

    # The right singular vectors have an entry for each node and each block next to it. Those fit in about a cell per
    # edge, hashed by block; the odd collision only adds noise.
    first_cells = adjacency.offsets[:-1] + _SPARE_CELLS * jnp.arange(adjacency.size, dtype=jnp.int32)
    cell_counts = adjacency.at_neighbors(adjacency.degrees + _SPARE_CELLS)
    cells = adjacency.at_neighbors(first_cells) + lax.rem(adjacency.at_owners(labels), cell_counts)
    num_cells = adjacency.neighbors.size + _SPARE_CELLS * adjacency.size
    weights = jnp.where(adjacency.is_edge, adjacency.at_neighbors(lax.rsqrt(mass)), 0)

    def block_total(values: Array) -> Array:
        return take(sum_by(labels, values, width), labels)

    def power_step(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        left, earlier = vectors
        right = sum_by(cells, weights * adjacency.at_owners(left), num_cells)
        image = adjacency.total(weights * take(right, cells))
        image = (image - degrees * block_total(image) / jnp.maximum(block_degrees, 1)) / mass
        image *= lax.rsqrt(block_total(mass * image**2) / block_mass + 1e-30)
        return jnp.clip(image + _MOMENTUM * (image - earlier), -_CLIP, _CLIP), left

    start = uniform(seed, adjacency.size) - 0.5
    sides, _ = lax.fori_loop(jnp.int32(0), steps, power_step, (start, jnp.zeros_like(start)))
    return 2 * labels + (sides > 0)
