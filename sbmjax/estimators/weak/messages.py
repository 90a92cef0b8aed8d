"""Belief propagation with learned parameters, for a given number of components.

Mean field lets a node hear its own opinion echoed by its neighbours. Here a node tells each neighbour what it would
believe without that neighbour (Decelle, Krzakala, Moore and Zdeborova, "Asymptotic analysis of the stochastic block
model for modular networks and its algorithmic applications"). Pairs with no edge act through the block totals.
Messages have the blocks along their first axis, which keeps the arithmetic vectorised when there are few.
"""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Scalar

from sbmjax.estimators.driver import Driver
from sbmjax.graphs.adjacency import SLOTS_PER_CHUNK
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy, expected_log_joint
from sbmjax.models.statistics import Statistics, statistics_given_arcs
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64, matmul, transposed_product, with_float
from sbmjax.support.tracing import as_array, namespace

_DAMPING = 0.2
_TINY = 1e-20
_MOST_UPDATES_A_STEP, _ENTRIES_A_STEP = 64, 100_000_000


class Messages(eqx.Module):
    heard: Float[Array, "k slots"]  # by each slot's owner, from its neighbour
    reverse: Int[Array, "slots"]  # the slot of the same pair that the neighbour owns
    beliefs: Float[Array, "n k"]
    arcs: Float[Array, "k k"]  # the expected arcs between blocks
    components: Int[Array, ""]
    change: Scalar  # in the last update: the mean, over nodes, of the total change in probabilities
    updates: Int[Array, ""]


@partial(jax.jit, static_argnames="width")
def start(graph: Graph, labels: Int[Array, "n"], components: Int[Array, ""], width: int) -> Messages:
    adjacency = graph.adjacency
    beliefs = jax.nn.one_hot(jnp.where(graph.node_mask, labels, -1), width, dtype=jnp.float32)
    heard = jax.nn.one_hot(adjacency.at_neighbors(labels).ravel(), width, dtype=jnp.float32, axis=0)
    arcs = transposed_product(beliefs, adjacency.neighbor_sum(beliefs, graph.sides[0]))
    return Messages(heard, adjacency.reverse(), beliefs, arcs, jnp.int32(components), jnp.float32(1), jnp.int32(0))


def settled(state: Messages, tolerance: ArrayLike, until: ArrayLike) -> Bool[Array, ""]:
    return ~(as_array(state.change) > tolerance) | (as_array(state.updates) >= until)


def run(model: Model, graph: Graph, state: Messages, tolerance: float, max_steps: int, driver: Driver) -> Messages:
    advance, done = (
        partial(step, model, graph, tolerance=tolerance, max_steps=max_steps),
        partial(settled, tolerance=tolerance, until=max_steps),
    )
    return driver.loop(advance, done, state, stage="passing messages", blocks=lambda state: state.components)


def step(model: Model, graph: Graph, state: Messages, tolerance: float, max_steps: int) -> Messages:
    """As many updates as take about a second."""
    updates = min(_MOST_UPDATES_A_STEP, 1 + _ENTRIES_A_STEP // state.heard.size)
    return _improve(
        model.tabulated(0),
        graph,
        state,
        tolerance,
        namespace(state).minimum(as_array(state.updates) + updates, max_steps),
    )


@jax.jit
def _improve(model: Model, graph: Graph, state: Messages, tolerance: ArrayLike, until: ArrayLike) -> Messages:
    """Update until the change is within `tolerance`, or `until` updates have been made in all."""

    def update(state: Messages) -> Messages:
        beliefs, told, arcs, _ = _pass(model, graph, state)
        heard = jax.vmap(take, (0, None))(told, state.reverse)
        change = jnp.abs(beliefs - state.beliefs).sum() / graph.num_nodes
        heard, beliefs, arcs = jax.tree.map(
            lambda new, old: new + _DAMPING * (old - new),
            (heard, beliefs, arcs),
            (state.heard, state.beliefs, state.arcs),
        )
        return replace(
            state, heard=heard, beliefs=beliefs, arcs=arcs, change=change.astype(jnp.float32), updates=state.updates + 1
        )

    return lax.while_loop(lambda state: ~settled(state, tolerance, until), update, state)


@jax.jit
def evaluate(model: Model, graph: Graph, state: Messages) -> tuple[Float[Array, "n k"], Statistics, Scalar]:
    """Beliefs, their statistics, and the Bethe estimate of log p(graph | components), parameters integrated out."""
    beliefs, _, arcs, bethe_entropy = _pass(*lax.stop_gradient((model, graph)), state)
    stats = with_float(_statistics(graph, beliefs, arcs), jnp.result_type(float))
    estimate = in_float64(expected_log_joint, model.interior(), graph, stats, state.components) + bethe_entropy
    return beliefs.astype(float), stats, estimate


def _statistics(graph: Graph, beliefs: Float[Array, "n k"], arcs: Float[Array, "k k"]) -> Statistics:
    with jax.enable_x64(True):
        return with_float(statistics_given_arcs(graph, beliefs, arcs.astype(jnp.float64)), jnp.float32)


def _pass(model: Model, graph: Graph, state: Messages) -> tuple[Array, Array, Array, Scalar]:
    """New beliefs, what each slot's owner tells its neighbour, the expected arcs, and the Bethe entropy."""
    model, adjacency, width = (
        with_float(model.for_graph(graph), jnp.float32).interior(),
        graph.adjacency,
        len(state.heard),
    )
    stats = _statistics(graph, state.beliefs, state.arcs)
    kernel, is_edge = model.kernel(stats, counted=False), adjacency.is_edge.ravel()
    edges = _SimpleEdges(kernel.edge[0]) if graph.marks is None else _MarkedEdges(kernel.edge, graph)
    log_factors = jnp.where(is_edge[None], edges.log_factors(state.heard), 0)

    exposure = model.exposure(jnp.ones(graph.size, jnp.float32), graph.rounded_degrees.astype(jnp.float32))
    logits = sum_by(adjacency.owners, sum(jnp.split(log_factors, SLOTS_PER_CHUNK, 1)).T, graph.size)  # type: ignore[union-attr]
    logits += matmul(exposure, kernel.linear.T) + (kernel.constant + model.mixture.log_weights(stats.sizes))[None]
    logits -= state.beliefs * exposure.sum(1, keepdims=True) ** 2 * kernel.pair[None] * (stats.degrees.sum(1) > 0)[None]
    log_beliefs = jax.nn.log_softmax(jnp.where((jnp.arange(width) < state.components)[None], logits, -1e20))
    beliefs = jnp.where(graph.node_mask[:, None], jnp.exp(log_beliefs), 0)

    own = jnp.tile(take(log_beliefs, adjacency.owners).T, (1, SLOTS_PER_CHUNK))
    told = jax.nn.softmax(own - log_factors, axis=0)
    # Given its owner's block, a slot's neighbour follows the factor times the message, over `log_factors`.
    marginals = jnp.where(is_edge[None], jnp.exp(own), 0)
    arcs, expected_log_factor = edges.expectations(marginals, log_factors, state.heard)
    arcs = arcs if graph.directed else (arcs + arcs.T) / 2
    # The mutual information of each linked pair, from both its slots.
    cavity = jnp.log(jnp.maximum(told, _TINY))
    by_slot = (marginals * (cavity - own - log_factors)).sum(0)
    with jax.enable_x64(True):
        information = (by_slot.astype(jnp.float64).sum() + expected_log_factor) / 2
        bethe_entropy = (entropy(beliefs) - information).astype(jnp.float32)
    return beliefs, told, arcs, bethe_entropy


class _SimpleEdges:
    """Every edge has the same factor, so sums over the neighbour's block are matrix products."""

    def __init__(self, table: Float[Array, "k k"]) -> None:
        self.table = jnp.maximum(table - table.max(), -40)

    def log_factors(self, heard: Float[Array, "k slots"]) -> Float[Array, "k slots"]:
        return jnp.log(matmul(jnp.exp(self.table), heard))

    def expectations(self, marginals: Array, log_factors: Array, heard: Array) -> tuple[Float[Array, "k k"], Scalar]:
        arcs = jnp.exp(self.table) * matmul(marginals * jnp.exp(-log_factors), heard.T)
        return arcs, (arcs * self.table).sum()


class _MarkedEdges:
    """Each slot has its own factor, which is built a row at a time."""

    def __init__(self, tables: list[Float[Array, "k k"]], graph: Graph) -> None:
        self.tables = tables
        self.weights = [graph.adjacency.values(weights, jnp.float32).ravel() for weights in graph.channels]

    def _row(self, rows: list[Float[Array, "k"]]) -> Float[Array, "k slots"]:
        return sum(row[:, None] * weights[None] for row, weights in zip(rows, self.weights, strict=True))  # type: ignore[return-value]

    def log_factors(self, heard: Float[Array, "k slots"]) -> Float[Array, "k slots"]:
        log_heard = jnp.log(jnp.maximum(heard, _TINY))
        return lax.map(lambda rows: logsumexp(self._row(rows) + log_heard, 0), self.tables)

    def expectations(self, marginals: Array, log_factors: Array, heard: Array) -> tuple[Float[Array, "k k"], Scalar]:
        log_heard = jnp.log(jnp.maximum(heard, _TINY))

        def of_block(block: tuple[list[Array], Array, Array]) -> tuple[Array, Scalar]:
            row = self._row(block[0])
            joint = block[1][None] * jnp.exp(row + log_heard - block[2][None])
            return (joint * self.weights[0][None]).sum(1), (joint * row).sum()

        arcs, expected = lax.map(of_block, (self.tables, marginals, log_factors))
        return arcs, expected.sum()
