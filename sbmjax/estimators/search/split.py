"""Splitting every block in two at once."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from sbmjax.estimators.search.noise import Seed, uniform
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.support.indexing import sum_by, take

_MOMENTUM = 0.3
_CLIP = 2.0  # in standard deviations
_SPARE_CELLS = 4


def split(
    model: Model,
    graph: Graph,
    labels: Int[Array, "n"],
    num_blocks: Int[Array, ""],
    *,
    width: int,
    steps: Int[Array, ""],
    peel: Bool[Array, ""],
    seed: Seed,
) -> Int[Array, "n"]:
    """Send the nodes of block k to 2k or 2k + 1, so that those with neighbours in common stay together.

    The side comes from `steps` power steps towards the leading left singular vector of the block's rows of the
    adjacency matrix, less what the model expects of one block, and scaled by 1 / sqrt(degree + mean degree). It sees
    communities and bipartite structure alike, and in a directed graph the rows of both sides count.
    Left to itself the vector gathers on the densest small group, which
    `peel` then cuts off; otherwise it is clipped, and gives two halves.
    """
    adjacency, real_nodes = graph.adjacency, graph.num_nodes
    degrees = graph.rounded_degrees.astype(jnp.float32)
    mass = degrees.sum(1) + jnp.maximum(degrees.sum() / real_nodes, 1)
    exposure = model.exposure(jnp.ones_like(mass), degrees)
    totals = jnp.where(graph.node_mask[:, None], jnp.concatenate([mass[:, None], exposure], 1), 0)
    block_mass, *block_exposure = take(sum_by(labels, totals, width), labels).T

    # The right singular vectors have an entry for each node and each block next to it. A cell for every block fits
    # when there are few; otherwise a node has about a cell per edge, and the odd collision only adds noise.
    nodes = jnp.arange(adjacency.size, dtype=jnp.int32)
    unread = adjacency.neighbors.size + _SPARE_CELLS * adjacency.size
    unwritten = unread + 1
    few = num_blocks <= _SPARE_CELLS + adjacency.offsets[-1] // real_nodes
    first_cells = jnp.where(
        few, jnp.minimum(nodes, real_nodes - 1) * num_blocks, adjacency.offsets[:-1] + _SPARE_CELLS * nodes
    )
    cell_counts = jnp.where(few, num_blocks, adjacency.degrees + _SPARE_CELLS)

    def cells(of_node: Callable[[Array], Array], of_block: Callable[[Array], Array], spare: int) -> Array:
        return jnp.where(
            adjacency.is_edge, of_node(first_cells) + lax.rem(of_block(labels), of_node(cell_counts)), spare
        )

    # Transposed, the writes of a node follow one another and stay in the cache.
    written = cells(adjacency.at_owners, adjacency.at_neighbors, unread).T
    read = cells(adjacency.at_neighbors, adjacency.at_owners, unwritten)
    neighbors, weights = adjacency.neighbors.T, take(1 / mass, adjacency.owners)[:, None]

    limit = jnp.where(peel, jnp.inf, _CLIP).astype(jnp.float32)

    def block_total(values: Array) -> Array:
        return take(sum_by(labels, values, width), labels)

    def power_step(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        left, earlier = vectors
        heard, image = weights * take(left, neighbors), jnp.zeros_like(left)
        for side, (there, back) in enumerate(zip(graph.sides, reversed(graph.sides), strict=True)):
            right = sum_by(written, heard if back is None else heard * back.T, unwritten + 1)
            sums = adjacency.total_rows(right, read, weights=there)
            image += sums - exposure[:, -side] * block_total(sums) / jnp.maximum(block_exposure[-side], 1)
        image = image / mass * graph.node_mask
        image *= lax.rsqrt(block_total(mass * image**2) / block_mass + 1e-30)
        return jnp.clip(image + _MOMENTUM * (image - earlier), -limit, limit), left

    start = uniform(seed, adjacency.size) - 0.5
    sides, _ = lax.fori_loop(jnp.int32(0), steps, power_step, (start, jnp.zeros_like(start)))
    # For a vector with two values and mean zero, this ratio of moments lies midway between them.
    cubes, squares = take(sum_by(labels, jnp.stack([mass * sides**3, mass * sides**2], 1), width), labels).T
    return 2 * labels + (sides > jnp.where(peel, cubes / (2 * squares + 1e-30), 0))
