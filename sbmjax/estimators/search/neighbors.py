"""Starts with one block fewer or more than a given partition."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from sbmjax.estimators.search.merge import best_merge, merge_gains
from sbmjax.estimators.search.noise import Seed
from sbmjax.estimators.search.split import split
from sbmjax.estimators.search.tiles import tiled
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import sum_by, take

_POWER_STEPS = 6
# Soft memberships win back up to this many nats a node, though in large blocks a split that needs much is noise.
_SOFTENING, _LARGEST_SOFT_BLOCK = 0.5, 200


def coarser(model: Model, graph: Graph, labels: Int[Array, "n"], count: Int[Array, ""], width: int) -> Int[Array, "n"]:
    """Labels below `count`, from ones below `count + 1`: by dropping an empty block, or else by the best merge."""
    counts = Counts.of(graph, labels, tiled(width, graph.size))
    first, second = best_merge(model, graph, counts)
    filled = counts.sizes > 0
    return _without_gaps(graph, jnp.where((filled.sum() > count) & (labels == second), first, labels), width)


def finer(model: Model, graph: Graph, labels: Int[Array, "n"], width: int, seed: Seed) -> Int[Array, "n"]:
    """The labels with the one block split, by its neighbours or by degree, that gains most.

    If even that loses more than softer memberships could make up, the labels stay, and the new component is empty.
    """
    labels = _without_gaps(graph, labels, width)
    count, real = labels.max() + 1, graph.node_mask.astype(jnp.float32)
    degrees = graph.degrees.astype(jnp.float32)
    sizes, totals = (sum_by(labels, values, width) for values in (real, degrees))
    options = {"width": width, "steps": jnp.int32(_POWER_STEPS), "peel": jnp.bool(False), "seed": seed}
    by_neighbors = split(model, graph, labels, count, **options)  # type: ignore[arg-type]
    halves = jnp.stack([by_neighbors, 2 * labels + (degrees * take(sizes, labels) > take(totals, labels))])
    slots = jnp.arange(tiled(2 * width, graph.size), dtype=jnp.int32)

    def gains_of(halves: Array) -> Array:
        return -merge_gains(model, graph, Counts.of(graph, halves, len(slots)), (slots ^ 1)[:, None], jnp.inf)[
            : 2 * width : 2, 0
        ]

    gains = jax.lax.map(gains_of, halves)
    way, block = jnp.divmod(jnp.argmax(gains), width)
    worthwhile = gains.max() > -_SOFTENING * jnp.minimum(sizes[block], _LARGEST_SOFT_BLOCK) - 2 * count
    return jnp.where(worthwhile & (halves[way] == 2 * block + 1), count, labels)


def by_degree(graph: Graph, count: Int[Array, ""]) -> Int[Array, "n"]:
    """Equal blocks, in order of degree."""
    ranks = jnp.argsort(jnp.argsort(jnp.where(graph.node_mask, graph.degrees, jnp.inf)))
    return jnp.minimum((ranks.astype(jnp.float32) / graph.num_nodes * count).astype(jnp.int32), count - 1)


def _without_gaps(graph: Graph, labels: Int[Array, "n"], width: int) -> Int[Array, "n"]:
    filled = sum_by(labels, graph.node_mask.astype(jnp.int32), width) > 0
    return take(jnp.cumsum(filled, dtype=jnp.int32) - 1, labels) * graph.node_mask
