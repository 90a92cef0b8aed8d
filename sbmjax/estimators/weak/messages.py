"""Belief propagation with learned parameters, for a given number of components.

Mean field lets a node hear its own opinion echoed by its neighbours. Here a node tells each neighbour what it would
believe without that neighbour (Decelle, Krzakala, Moore and Zdeborova, "Asymptotic analysis of the stochastic block
model for modular networks and its algorithmic applications"). Pairs with no edge act through the block totals.
"""

from functools import partial, reduce

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Scalar

from sbmjax.estimators.driver import Driver
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy, expected_log_joint
from sbmjax.models.statistics import Statistics, statistics_given_arcs
from sbmjax.support.indexing import take
from sbmjax.support.precision import in_float64, matmul, transposed_product, with_float
from sbmjax.support.special import quick_log
from sbmjax.support.tracing import as_array, namespace

_FULL_RATE, _RECOVERY = 0.8, 1.05
_SWING = 0.8  # an update that undoes this share of the last one halves the rate
_TINY = 1e-20
_MOST_UPDATES_A_STEP, _ENTRIES_A_STEP = 64, 100_000_000


class Messages(eqx.Module):
    heard: Float[Array, "slots k"]  # by each slot's owner, from its neighbour
    reverse: Int[Array, "slots"]  # the slot of the same pair that the neighbour owns
    beliefs: Float[Array, "n k"]
    arcs: Float[Array, "k k"]  # the expected arcs between blocks
    components: Int[Array, ""]
    shift: Float[Array, "n k"]  # of the beliefs in the last update, before damping
    change: Scalar  # its mean size for a node
    rate: Scalar  # the share of an update that is made
    updates: Int[Array, ""]


@partial(jax.jit, static_argnames="width")
def start(graph: Graph, labels: Int[Array, "n"], components: Int[Array, ""], width: int) -> Messages:
    adjacency = graph.adjacency
    beliefs = jax.nn.one_hot(jnp.where(graph.node_mask, labels, -1), width, dtype=jnp.float32)
    heard = jax.nn.one_hot(adjacency.at_neighbors(labels).ravel(), width, dtype=jnp.float32)
    arcs = transposed_product(beliefs, adjacency.neighbor_sum(beliefs, graph.sides[0]))
    pace = jnp.zeros_like(beliefs), jnp.float32(1), jnp.float32(_FULL_RATE)
    return Messages(heard, adjacency.reverse(), beliefs, arcs, jnp.int32(components), *pace, jnp.int32(0))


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
        shift = beliefs - state.beliefs
        # Hubs react so strongly to the block totals that all beliefs can swing back and forth for ever.
        swinging = -(shift * state.shift).sum() > _SWING * (state.shift**2).sum()
        rate = jnp.where(swinging, state.rate / 2, jnp.minimum(_RECOVERY * state.rate, _FULL_RATE))
        heard, beliefs, arcs = jax.tree.map(
            lambda new, old: old + rate * (new - old),
            (take(told, state.reverse), beliefs, arcs),
            (state.heard, state.beliefs, state.arcs),
        )
        change = (jnp.abs(shift).sum() / graph.num_nodes).astype(jnp.float32)
        return Messages(heard, state.reverse, beliefs, arcs, state.components, shift, change, rate, state.updates + 1)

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
    model, adjacency = with_float(model.for_graph(graph), jnp.float32).interior(), graph.adjacency
    stats = _statistics(graph, state.beliefs, state.arcs)
    kernel, is_edge = model.kernel(stats, counted=False), adjacency.is_edge[..., None]
    edges = (_SimpleEdges if graph.marks is None else _MarkedEdges)(kernel.edge, graph, state.heard)
    log_factors = jnp.where(is_edge, edges.log_factors, 0)

    exposure = model.exposure(jnp.ones(graph.size, jnp.float32), graph.rounded_degrees.astype(jnp.float32))
    logits = adjacency.total(log_factors)
    logits += matmul(exposure, kernel.linear.T) + (kernel.constant + model.mixture.log_weights(stats.sizes))[None]
    logits -= state.beliefs * exposure.sum(1, keepdims=True) ** 2 * kernel.pair[None] * (stats.degrees.sum(1) > 0)[None]
    log_beliefs = jax.nn.log_softmax(jnp.where((jnp.arange(len(stats.sizes)) < state.components)[None], logits, -1e20))
    beliefs = jnp.where(graph.node_mask[:, None], jnp.exp(log_beliefs), 0)

    own, marginals = (take(by_node, adjacency.owners)[None] for by_node in (log_beliefs, beliefs))
    told, arcs, expected_log_factor = edges.exchange(own, marginals, is_edge)
    # The mutual information of each linked pair, from both its slots.
    by_slot = jnp.where(is_edge, marginals * (quick_log(jnp.maximum(told, _TINY)) - own - log_factors), 0).sum(-1)
    with jax.enable_x64(True):
        information = (by_slot.astype(jnp.float64).sum() + expected_log_factor) / 2
        bethe_entropy = (entropy(beliefs) - information).astype(jnp.float32)
    return beliefs, told.reshape(state.heard.shape), arcs if graph.directed else (arcs + arcs.T) / 2, bethe_entropy


class _SimpleEdges:
    """Every edge has the same factor, so sums over the neighbour's block are matrix products."""

    def __init__(self, tables: list[Float[Array, "k k"]], graph: Graph, heard: Float[Array, "slots k"]) -> None:
        self.table, self.heard = jnp.maximum(tables[0] - tables[0].max(), -40), heard
        self.factors = matmul(heard, jnp.exp(self.table).T).reshape(*graph.adjacency.neighbors.shape, -1)
        self.log_factors = quick_log(self.factors)

    def exchange(self, log_beliefs: Array, beliefs: Array, is_edge: Array) -> tuple[Array, Array, Scalar]:
        """From the beliefs of the slots' owners: what they tell, the expected arcs, and the expected log factor."""
        # Given its owner's block, a slot's neighbour follows the table times the message, over the factor.
        odds = lax.optimization_barrier(jnp.where(is_edge, beliefs / self.factors, _TINY))  # computed once
        arcs = jnp.exp(self.table) * transposed_product(odds.reshape(self.heard.shape), self.heard)
        # A reduction over a very short axis is several times slower than adding its entries.
        totals = reduce(jnp.add, jnp.unstack(odds, axis=-1)) if odds.shape[-1] <= 4 else odds.sum(-1)
        return odds / totals[..., None], arcs, (arcs * self.table).sum()


class _MarkedEdges:
    """Each slot has its own factor, of any size. It is built a row at a time, with the blocks along the first axis."""

    def __init__(self, tables: list[Float[Array, "k k"]], graph: Graph, heard: Float[Array, "slots k"]) -> None:
        self.tables, self.log_heard = tables, quick_log(jnp.maximum(heard.T, _TINY))
        self.weights = [graph.adjacency.values(weights, jnp.float32).ravel() for weights in graph.channels]
        self.by_block = lax.map(lambda rows: logsumexp(self._row(rows) + self.log_heard, 0), tables)
        self.log_factors = self.by_block.T.reshape(*graph.adjacency.neighbors.shape, -1)

    def _row(self, rows: list[Float[Array, "k"]]) -> Float[Array, "k slots"]:
        return sum(row[:, None] * weights[None] for row, weights in zip(rows, self.weights, strict=True))  # type: ignore[return-value]

    def exchange(self, log_beliefs: Array, beliefs: Array, is_edge: Array) -> tuple[Array, Array, Scalar]:
        def of_block(block: tuple[list[Array], Array, Array]) -> tuple[Array, Scalar]:
            row = self._row(block[0])
            joint = block[1][None] * jnp.exp(row + self.log_heard - block[2][None])
            return (joint * self.weights[0][None]).sum(1), (joint * row).sum()

        marginals = jnp.where(is_edge, beliefs, 0).reshape(-1, len(self.by_block)).T
        arcs, expected = lax.map(of_block, (self.tables, marginals, self.by_block))
        return jax.nn.softmax(log_beliefs - self.log_factors), arcs, expected.sum()
