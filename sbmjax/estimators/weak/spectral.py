"""Counting and guessing blocks from the spectrum.

The negative eigenvalues of the Bethe Hessians (r^2 - 1) I + D -/+ r A count the blocks of a sparse graph down to the
detection threshold (Saade, Krzakala and Zdeborova, "Spectral clustering of graphs with the Bethe Hessian"). With
W = ((r^2 - 1) I + D) / r, those of both matrices are the eigenvalues of W^(-1/2) A W^(-1/2) outside [-1, 1]: just the
ones that the Chebyshev recurrence amplifies.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from sbmjax.estimators.search.noise import seed_of, uniform
from sbmjax.graphs.adjacency import Weights
from sbmjax.graphs.graph import Graph
from sbmjax.support.indexing import sum_by
from sbmjax.support.precision import matmul, transposed_product

MOST_BLOCKS = 16
_MOST_STEPS, _MOST_RUNS, _NEARLY = 64, 3, 0.9
_MOST_GROWTH = 1e4  # of a squared length, between whitenings
_CLUSTERING_STEPS = 12


class _Recurrence(NamedTuple):
    pair: tuple[Float[Array, "n k"], Float[Array, "n k"]]  # its last two terms
    sizes: Float[Array, "k"]  # of the estimated eigenvalues
    axes: Float[Array, "k k"]
    runs: Int[Array, ""]


@partial(jax.jit, static_argnames="width")
def embed(graph: Graph, width: int, *, key: PRNGKeyArray) -> tuple[Float[Array, "n k"], Int[Array, ""]]:
    """Approximate eigenvectors, the most outlying first, and how many are outliers: the number of blocks."""
    values = None if graph.marks is None else graph.marks.values > 0  # counts are left out
    vectors, outliers = _outliers(graph, None if values is None else values.any(0) * 1, width, key, skew=False)
    if values is None or not graph.directed:
        return vectors, outliers
    # Blocks that differ only in direction show in A - A', whose outliers come in pairs and leave out the first block.
    flows, turning = _outliers(graph, values[0] * 1 - values[1], width, key, skew=True)
    flows = jnp.concatenate([vectors[:, :1], flows[:, :-1]], 1)
    return jnp.where(turning >= outliers, flows, vectors), jnp.minimum(jnp.maximum(outliers, turning + 1), width)


def _outliers(graph: Graph, weights: Weights, width: int, key: PRNGKeyArray, *, skew: bool) -> tuple[Array, Array]:
    adjacency = graph.adjacency
    degrees = (adjacency.degrees if weights is None else adjacency.total(abs(weights))).astype(jnp.float32)
    branching = jnp.maximum((degrees**2).sum() / jnp.maximum(degrees.sum(), 1) - 1, 1.1)
    scale = jnp.sqrt(jnp.sqrt(branching) / (branching - 1 + degrees))[:, None]

    # An eigenvalue 1 + e grows by sqrt(2e) nats a step, and chance moves the edge of the bulk by about n^(-2/3).
    steps = jnp.minimum(4 * jnp.cbrt(jnp.float32(graph.num_nodes)), _MOST_STEPS).astype(jnp.int32)

    def product(vectors: Array) -> Array:
        return scale * adjacency.neighbor_sum(scale * vectors, weights)

    def recur(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return 2 * product(pair[0]) + (pair[1] if skew else -pair[1]), pair[0]

    def recur_and_whiten(carry: tuple[tuple[Array, Array], Array, Array]) -> tuple[tuple[Array, Array], Array, Array]:
        pair, stride, left = carry
        pair = lax.fori_loop(jnp.int32(0), stride, recur, pair)
        squares, axes = jnp.linalg.eigh(transposed_product(pair[0], pair[0]))
        whitening = axes * lax.rsqrt(jnp.maximum(squares, 1e-6 * squares[-1] + 1e-20))[None]
        # Whitening costs more than a step, and is needed only before the strongest vector drowns the others.
        safe = stride * math.log(_MOST_GROWTH) / jnp.log(jnp.maximum(squares[-1], 2))
        following = jnp.clip(safe.astype(jnp.int32), 1, jnp.minimum(stride + 1, left - stride))
        return (matmul(pair[0], whitening), matmul(pair[1], whitening)), following, left - stride

    def run(state: _Recurrence) -> _Recurrence:
        begun = state.pair, jnp.int32(1), steps
        pair = lax.while_loop(lambda carry: carry[2] > 0, recur_and_whiten, begun)[0]
        small = transposed_product(pair[0], product(pair[0]))
        values, axes = jnp.linalg.eigh(matmul(small.T, small) if skew else small)
        return _Recurrence(pair, jnp.abs(values), axes, state.runs + 1)

    def undecided(state: _Recurrence) -> Array:
        """An estimate just inside the bulk may belong to an outlier that has not yet grown out of the noise."""
        return (state.runs == 0) | ((state.runs < _MOST_RUNS) & jnp.any((state.sizes > _NEARLY) & (state.sizes <= 1)))

    start = uniform(seed_of(key), graph.size * width).reshape(graph.size, width) - 0.5
    start, axes = jnp.where(degrees[:, None] > 0, start, 0), jnp.eye(width, dtype=start.dtype)
    end = lax.while_loop(undecided, run, _Recurrence((start, jnp.zeros_like(start)), axes[0], axes, jnp.int32(0)))
    return matmul(end.pair[0], end.axes[:, jnp.argsort(-end.sizes)]), jnp.sum(end.sizes > 1, dtype=jnp.int32)


@jax.jit
def cluster(graph: Graph, vectors: Float[Array, "n k"], count: Int[Array, ""]) -> Int[Array, "n"]:
    """Spherical k-means on the first `count` vectors, from centres that are each far from the earlier ones."""
    width = vectors.shape[1]
    points = _unit_rows(jnp.where((jnp.arange(width) < count)[None], vectors, 0))

    def similarities(centres: Array, placed: Array) -> Array:
        return jnp.where((jnp.arange(width) < placed)[None], matmul(points, centres.T), -2)

    def place(number: Array, centres: Array) -> Array:
        nearness = jnp.where(graph.adjacency.degrees > 0, similarities(centres, number).max(1), 2)
        return centres.at[number].set(points[jnp.argmin(nearness)])

    def improve(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels = lax.argmax(similarities(carry[1], count), 1, jnp.int32)
        return labels, _unit_rows(sum_by(labels, points, width))

    centres = lax.fori_loop(jnp.int32(0), count, place, jnp.zeros((width, width), points.dtype))
    return lax.fori_loop(0, _CLUSTERING_STEPS, improve, (jnp.zeros(len(points), jnp.int32), centres))[0]


def _unit_rows(rows: Float[Array, "n k"]) -> Float[Array, "n k"]:
    return rows * lax.rsqrt((rows**2).sum(1, keepdims=True) + 1e-30)
