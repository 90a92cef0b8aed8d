"""What a posterior predicts of pairs of nodes."""

import heapq
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from sbmjax.estimators.results.assembly import rounded_statistics
from sbmjax.estimators.results.distributions import PartitionDistribution
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Assignment

_CANDIDATES_FOR_EACH = 8


class HeldOut(NamedTuple):
    """The summed log-probability of the true values, and the chance that an edge is ranked above a non-edge."""

    log_likelihood: float
    auc: float  # NaN unless there are both

    @classmethod
    def of(cls, chances: np.ndarray, of_truth: np.ndarray, linked: np.ndarray) -> HeldOut:
        unlinked = np.sort(chances[~linked])
        beaten = sum(np.searchsorted(unlinked, chances[linked], side).sum() for side in ("left", "right")) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls(float(np.log(of_truth).sum(dtype=float)), float(beaten / (linked.sum() * len(unlinked))))


def edge_probability(model: Model, graph: Graph, distribution: PartitionDistribution, i: Array, j: Array) -> Array:
    return _expect(model, graph, distribution, i, j, i, lambda parameter, _: model.edges.edge_probability(parameter))


@jax.jit
def value_probability(
    model: Model, graph: Graph, distribution: PartitionDistribution, i: Array, j: Array, values: Array
) -> Array:
    """The probability of exactly these counts."""

    def chance(parameter: Array, value: Array) -> Array:
        value = jnp.full_like(parameter, value)
        return jnp.exp(model.edges.log_likelihood(value, jnp.ones_like(value), parameter) + model.edges.log_base(value))

    return _expect(model, graph, distribution, i, j, values, chance)


def candidate_edges(model: Model, graph: Graph, labels: Array, membership: Array, num: int) -> Int[np.ndarray, "c 2"]:
    """Several times `num` pairs with no observed edge: the likeliest, if every node is in its block of `labels`."""
    model, width = model.for_graph(graph), membership.shape[1]
    stats = rounded_statistics(graph, labels, width)
    parameters = np.asarray(model.pair_parameters(stats, model.connectivity(stats)))
    blocks, nodes = np.asarray(labels), np.arange(graph.num_nodes)
    propensities = model.propensities(stats, graph.side_degrees.astype(membership.dtype))
    weights = np.asarray(membership)[nodes, blocks[nodes]][:, None]
    weights = weights if propensities is None else weights * np.asarray(propensities)[nodes, blocks[nodes]]
    # By side and block, the nodes in decreasing order of weight.
    ranked = [
        np.split(np.lexsort((-weights[:, side], blocks[nodes])), np.cumsum(np.bincount(blocks[nodes]))[:-1])
        for side in (0, -1)
    ]
    matrix = graph.to_scipy()

    def entry(k: int, m: int, a: int, b: int) -> tuple[float, int, int, int, int]:
        return -float(parameters[k, m] * weights[ranked[0][k][a], 0] * weights[ranked[1][m][b], -1]), k, m, a, b

    def best_first() -> Iterator[tuple[int, int]]:
        count = len(ranked[0])
        heap = [entry(k, m, 0, 0) for k in range(count) for m in range(0 if graph.directed else k, count)]
        heapq.heapify(heap)
        while heap:
            _, k, m, a, b = heapq.heappop(heap)
            if b + 1 < len(ranked[1][m]):
                heapq.heappush(heap, entry(k, m, a, b + 1))
            if b == 0 and a + 1 < len(ranked[0][k]):
                heapq.heappush(heap, entry(k, m, a + 1, 0))
            i, j = ranked[0][k][a], ranked[1][m][b]
            if i != j and (graph.directed or k != m or a < b):
                neighbors = matrix.indices[matrix.indptr[i] : matrix.indptr[i + 1]]
                if j not in neighbors[(at := np.searchsorted(neighbors, j)) : at + 1]:
                    yield i, j

    return np.array(list(islice(best_first(), _CANDIDATES_FOR_EACH * num + 1000)), np.int32).reshape(-1, 2)


def _expect(
    model: Model,
    graph: Graph,
    distribution: PartitionDistribution,
    i: Array,
    j: Array,
    values: Array,
    function: Callable[[Array, Array], Array],
) -> Float[Array, "..."]:
    """The mean of `function(parameter, value)` over the blocks of each pair, at the parameters' posterior means."""
    model, width = model.for_graph(graph), distribution.width
    if model.tied and model.known:
        stats = rounded_statistics(graph, jnp.zeros(graph.size, jnp.int32), 2)
        inside, between = (function(jnp.full(i.shape, one), values) for one in model.connectivity(stats)[0])
        return between + (inside - between) * distribution.same_block(i, j)

    def given(assignment: Assignment) -> Array:
        stats = rounded_statistics(graph, assignment, width)
        parameters, degrees = model.pair_parameters(stats, model.connectivity(stats)), graph.side_degrees.astype(float)

        def of_pair(pair: tuple[Array, Array, Array]) -> Array:
            first, second = (model.propensities(stats, degrees[node]) for node in pair[:2])
            scaled = parameters if first is None or second is None else parameters * first[:, :1] * second[None, :, -1]
            if assignment.ndim == 1:
                return function(scaled[assignment[pair[0]], assignment[pair[1]]], pair[2])
            return (assignment[pair[0]][:, None] * function(scaled, pair[2]) * assignment[pair[1]][None]).sum()

        pairs = i.ravel(), j.ravel(), values.ravel()
        return lax.map(of_pair, pairs, batch_size=max(1, 2**20 // parameters.size)).reshape(i.shape)

    return distribution.expect(given)
