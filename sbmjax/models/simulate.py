"""Random graphs, each returned with the labels or positions that its nodes were given.

Every function works under `jit` and `vmap` when given `max_edges=`, the room to make for edges. A graph that needs
more has the status `EDGES_OVERFLOWED`; outside a transformation that raises.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import as_block_matrix
from sbmjax.models.base import Model, require_model
from sbmjax.models.edge_draws import Drawn, draw_between_blocks, draw_every_pair
from sbmjax.models.families import Bernoulli, EdgeFamily, require_family
from sbmjax.models.statistics import Statistics
from sbmjax.support.limits import require_count, require_graph_size, require_memory
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_key, is_compiling, is_traced, namespace

__all__ = ["blocks", "from_prior", "planted", "w_graph"]


def blocks(
    sizes: Sequence[int],
    connectivity: Float[ArrayLike, "k k"],
    *,
    key: PRNGKeyArray,
    directed: bool = False,
    max_edges: int | None = None,
    edges: EdgeFamily = Bernoulli(),  # noqa: B008 (modules are immutable)
) -> tuple[Graph, Int[Array, "n"]]:
    """A block model's graph, in O(n + m + K^2), with its nodes shuffled.

    Args:
        sizes: The number of nodes in each block.
        connectivity: Edge probabilities, from each block to each; symmetric unless `directed`.
        edges: With `Poisson()`, `connectivity` holds mean counts.
    """
    counts = _as_sizes(sizes)
    _require_options(sum(counts), max_edges)
    require_family(edges)
    matrix = as_block_matrix(edges.as_parameter(connectivity, "connectivity"), directed=directed)
    if len(matrix) != len(counts):
        raise ValueError(f"There are {len(counts)} sizes, so connectivity must be that many rows; got {len(matrix)}.")
    return of_blocks(edges, np.array(counts, np.int32), sum(counts), matrix, as_key(key), max_edges, directed)


def planted(
    sizes: Sequence[int],
    p: ArrayLike,
    q: ArrayLike,
    *,
    key: PRNGKeyArray,
    directed: bool = False,
    max_edges: int | None = None,
) -> tuple[Graph, Int[Array, "n"]]:
    """`blocks`, with edge probability `p` inside every block and `q` between.

    >>> graph, labels = planted([3, 3], 1.0, 0.0, key=jax.random.key(0))
    >>> graph
    Graph(6 nodes, 6 edges)
    """
    inside, between = Bernoulli().as_parameter(p, "p"), Bernoulli().as_parameter(q, "q")
    if inside.ndim or between.ndim:
        raise ValueError("p and q must each be one probability. For a matrix of them, use simulate.blocks.")
    connectivity = namespace(inside, between).where(np.eye(len(_as_sizes(sizes)), dtype=bool), inside, between)
    return blocks(sizes, connectivity, key=key, directed=directed, max_edges=max_edges)


def w_graph(
    n: int,
    w: Callable[[Array, Array], ArrayLike],
    *,
    key: PRNGKeyArray,
    directed: bool = False,
    max_edges: int | None = None,
) -> tuple[Graph, Float[Array, "n"]]:
    """Nodes get uniform positions u in [0, 1], and i and j are linked with probability `w(u[i], u[j])`.

    `w` takes two arrays of equal shape, and is symmetric unless `directed`. Every pair is visited, so time is O(n^2).
    """
    n = _require_options(n, max_edges)
    position_key, edge_key = jax.random.split(as_key(key))
    positions = jax.random.uniform(position_key, (n,))

    def chance(i: Array, j: Array) -> ArrayLike:
        return w(*jnp.broadcast_arrays(positions[i], positions[j]))

    return _graph(draw_every_pair(n, chance, edge_key, max_edges, directed), n, max_edges, directed), positions


def from_prior(
    model: Model, n: int, *, key: PRNGKeyArray, directed: bool = False, max_edges: int | None = None
) -> tuple[Graph, Int[Array, "n"]]:
    """Draw labels and parameters from a model's priors, then a graph from them.

    `BlockModel` needs an `edge_prior`. `DegreeCorrected` takes O(n^2) time, and gives a graph without loops or counts.
    """
    require_model(model)
    n = _require_options(n, max_edges)
    label_key, parameter_key, edge_key = jax.random.split(as_key(key), 3)
    labels, width = model.blocks.draw(n, key=label_key)
    connectivity, propensities = model.draw(Statistics.zeros(width, directed=directed), labels, None, key=parameter_key)
    if propensities is None:
        return of_blocks(
            model.edges, jnp.bincount(labels, length=width), n, connectivity, edge_key, max_edges, directed
        )

    def chance(i: Array, j: Array) -> Array:
        return model.edges.edge_probability(
            propensities[i, 0] * propensities[j, -1] * connectivity[labels[i], labels[j]]
        )

    return _graph(draw_every_pair(n, chance, edge_key, max_edges, directed), n, max_edges, directed), labels


def of_blocks(
    family: EdgeFamily,
    sizes: Int[ArrayLike, "k"],
    num_nodes: int,
    parameters: Float[Array, "k k"],
    key: PRNGKeyArray,
    max_edges: int | None,
    directed: bool,
) -> tuple[Graph, Int[Array, "n"]]:
    """Draw which pairs are linked, and then any counts."""
    chances = family.edge_probability(parameters)
    labels, drawn = draw_between_blocks(sizes, num_nodes, chances, key, max_edges, directed)
    counts = None
    if family.takes_counts:
        by_pair = jnp.asarray(parameters)[labels[drawn.pairs[:, 0]], labels[drawn.pairs[:, 1]]]
        counts = family.draw_positive(by_pair, key=jax.random.fold_in(key, 2))
    return _graph(drawn, num_nodes, max_edges, directed, counts), labels


def _graph(drawn: Drawn, num_nodes: int, max_edges: int | None, directed: bool, counts: Any = None) -> Graph:
    if max_edges is not None and is_traced(drawn):
        is_edge = drawn.pairs[:, 0] != drawn.pairs[:, 1]
        (kept,) = jnp.nonzero(is_edge, size=max_edges, fill_value=len(is_edge))
        pairs, counts = jax.tree.map(lambda rows: rows.at[kept].get(mode="fill", fill_value=0), (drawn.pairs, counts))
        graph = Graph.from_edges(pairs, num_nodes, directed=directed, weights=counts)
        status = jnp.where(is_edge.sum() > max_edges, Status.EDGES_OVERFLOWED, graph.status)
        return replace(graph, status=jnp.where(drawn.status == Status.OK, status, drawn.status).astype(jnp.int32))
    pairs = np.asarray(drawn.pairs)
    is_edge = pairs[:, 0] != pairs[:, 1]
    if drawn.status != Status.OK or (max_edges is not None and np.count_nonzero(is_edge) > max_edges):
        raise ValueError(f"Simulation failed: {Status.EDGES_OVERFLOWED.message}.")
    counts = None if counts is None else np.asarray(counts)[is_edge]
    return Graph.from_edges(pairs.compress(is_edge, 0), num_nodes, directed=directed, weights=counts)


def _as_sizes(sizes: Any) -> list[int]:
    if is_traced(sizes) or np.ndim(sizes) != 1:
        raise TypeError("sizes must list the number of nodes in each block, and be known before compiling.")
    require_memory(200 * len(sizes) ** 2, f"A model of {len(sizes):,} blocks", "Use fewer blocks.")
    return [require_count(size, "Every block size", least=0) for size in np.asarray(sizes).tolist()]


def _require_options(num_nodes: int, max_edges: int | None) -> int:
    if max_edges is None and is_compiling():
        raise ValueError("Under jit the number of edges is not known in advance. Give max_edges=.")
    num_nodes = require_count(num_nodes, "n", least=0)
    require_graph_size(num_nodes, 0 if max_edges is None else require_count(max_edges, "max_edges", least=0))
    return num_nodes
