"""From variational fits of several sizes to the posterior of the graphon."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sbmjax.graphon.base import Graphon
from sbmjax.graphon.smooth import SmoothFit, SmoothGraphon
from sbmjax.graphon.steps import StepFit, StepGraphon
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Statistics, statistics
from sbmjax.support.precision import with_float

_NEGLIGIBLE = 1e-9


def averaged_graphon(
    model: Model,
    graph: Graph,
    fits: Float[Array, "fit n k"],
    components: Int[Array, "fit"],
    weights: Float[Array, "fit"],
    seed: int,
) -> Graphon:
    """Steps if the nodes of a block are alike, and otherwise smooth along each block."""
    concentration, size = float(model.mixture.concentration), graph.num_nodes
    chosen = np.asarray(weights) > _NEGLIGIBLE
    memberships, counts, shares = (np.asarray(array)[chosen] for array in (fits, components, weights))
    shares, width = shares / shares.sum(dtype=float), fits.shape[2]
    stats = Statistics.zeros(1, directed=False)
    if model.propensities(stats, stats.degrees) is None:

        def step_fit(membership: np.ndarray, count: int) -> StepFit:
            with jax.enable_x64(True):
                sizes, linked, unlinked = map(np.asarray, _beta_posterior(model, graph, membership))
            square = np.s_[:count, :count]
            return StepFit(
                concentration + sizes[:count], linked[square], unlinked[square], membership[:size, :count], model.tied
            ).by_degree()

        return StepGraphon(list(map(step_fit, memberships, counts, strict=True)), shares, graph.names, seed)

    degrees = np.rint(graph.degrees).astype(int)[:size]

    def smooth_fit(membership: np.ndarray) -> SmoothFit:
        labels = membership.argmax(1).astype(np.int32)
        with jax.enable_x64(True):
            stats = jax.device_get(_statistics(graph, labels, width))
        filled = np.flatnonzero(stats.sizes)
        order = filled[np.argsort(stats.degrees[filled, 0] / stats.sizes[filled], kind="stable")]
        places, square = np.zeros(width, int), np.ix_(order, order)
        places[order] = np.arange(len(order))
        return SmoothFit(
            places[labels[:size]], degrees, stats.edges[square], stats.pairs[square], concentration, graph.counted
        )

    return SmoothGraphon(list(map(smooth_fit, memberships)), counts.tolist(), shares, graph.names, seed)


_statistics = jax.jit(statistics, static_argnums=2)


@jax.jit
def _beta_posterior(model: Model, graph: Graph, membership: Float[Array, "n k"]) -> tuple[Any, ...]:
    stats = statistics(graph, membership, membership.shape[1])
    return stats.sizes, *with_float(model, jnp.float64).for_graph(graph).beta_shapes(stats)
