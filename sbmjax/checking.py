"""`check_fit`: what a fitted model fails to reproduce."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
lazy import pandas as pd

from sbmjax.estimators.results.assembly import rounded_statistics
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.graphon.counts import motif_counts
from sbmjax.graphs.graph import Graph, require_simple
from sbmjax.models.base import Model
from sbmjax.models.simulate import of_blocks
from sbmjax.support.limits import require_count
from sbmjax.support.tracing import as_key, as_parameter, require_concrete


def check_fit(posterior: Posterior, *, key: PRNGKeyArray, replicates: int = 100, level: float = 0.95) -> pd.DataFrame:
    """Motif counts, degrees and clustering, beside their ranges in graphs drawn from the posterior.

    Each replicate draws labels, then parameters, then a graph. Counts on edges are left out of the statistics.

    Returns:
        A row per statistic: `observed`; the `low` end, `median` and `high` end of the central `level` of replicates;
        whether the observed value is `within` them; and a two-sided predictive `p_value`.
    """
    if not isinstance(posterior, Posterior):
        raise TypeError(f"check_fit takes the Posterior that fit returns; got {type(posterior).__name__}.")
    require_concrete(posterior, "check_fit")
    require_simple(posterior.graph, "check_fit", counts=True)
    replicates, tail = require_count(replicates, "replicates", least=2), (1 - as_parameter(level, "level", high=1)) / 2
    observed = pd.Series(_describe(posterior.graph))
    drawn = pd.DataFrame([_describe(_replicate(posterior, key)) for key in jax.random.split(as_key(key), replicates)])
    low, median, high = np.quantile(drawn, [tail, 0.5, 1 - tail], axis=0)
    as_extreme = np.minimum((drawn >= observed).sum(), (drawn <= observed).sum())
    columns = {"observed": observed, "low": low, "median": median, "high": high, "within": observed.between(low, high)}
    return pd.DataFrame(columns | {"p_value": np.minimum(2 * (as_extreme + 1) / (replicates + 1), 1)}).rename_axis(
        "statistic"
    )


def _describe(graph: Graph) -> dict[str, float]:
    counts, degrees = motif_counts(graph), np.asarray(graph.adjacency.offsets)[: graph.num_nodes + 1]
    degrees = np.diff(degrees)
    return {name: float(count) for name, count in counts.items()} | {
        "isolated nodes": np.sum(degrees == 0),
        "median degree": np.median(degrees),
        "largest degree": degrees.max(),
        "degree std": degrees.std(),
        "clustering": 3 * counts["triangle"] / max(counts["2-star"], 1),
    }


def _replicate(posterior: Posterior, key: PRNGKeyArray) -> Graph:
    graph, size = posterior.graph, posterior.graph.num_nodes
    labels = posterior.sample(1, key=key)[0]
    parameters, propensities, edge_key = _parameters(posterior.model, graph, labels, key, posterior.distribution.width)
    blocks = np.asarray(labels)[:size]
    sizes = np.bincount(blocks, minlength=len(parameters)).astype(np.int32)
    if propensities is None:
        return of_blocks(posterior.model.edges, sizes, size, np.asarray(parameters), edge_key, None, False)[0]  # type: ignore[arg-type]
    # A Poisson number of edges for each pair of blocks, whose ends fall on nodes by their propensities.
    rng, means = np.random.default_rng(np.asarray(jax.random.key_data(edge_key))), np.asarray(parameters, float)
    cells = np.array(np.triu_indices(len(means)))
    ends = cells.repeat(rng.poisson((means - np.diag(means.diagonal()) / 2)[*cells]), 1).T
    order, last = np.argsort(blocks, kind="stable"), np.cumsum(sizes) - 1
    running = np.cumsum(np.asarray(propensities, float)[order, 0])
    places = np.searchsorted(running, (np.cumsum(sizes > 0) - 1)[ends] + rng.random(ends.shape))
    return Graph.from_edges(order[np.clip(places, (last - sizes + 1)[ends], last[ends])], size)


@partial(jax.jit, static_argnames="width")
def _parameters(
    model: Model, graph: Graph, labels: Int[Array, "n"], key: PRNGKeyArray, width: int
) -> tuple[Float[Array, "k k"], Float[Array, "n 1"] | None, PRNGKeyArray]:
    parameter_key, edge_key = jax.random.split(jax.random.fold_in(key, 1))
    stats, labels = rounded_statistics(graph, labels, width), jnp.where(graph.node_mask, labels, 0)
    degrees = jnp.where(graph.node_mask[:, None], graph.side_degrees, -1 + 1e-6)  # padding gets no propensity
    return *model.for_graph(graph).draw(stats, labels, degrees, key=parameter_key), edge_key
