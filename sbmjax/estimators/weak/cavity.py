"""Sharpening a weak start by message passing.

Mean field lets a node hear its own opinion echoed by its neighbours, so from a noisy start it freezes on the noise.
Here each neighbour's opinion first has that echo divided out, as in belief propagation (Decelle, Krzakala, Moore and
Zdeborova, "Asymptotic analysis of the stochastic block model for modular networks and its algorithmic applications").
The echo is taken from the node's earlier belief and not from a stored message, which keeps memory at O(nK). This only
prepares a start, so it fits rates of its own, corrected for degree, whatever the model.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from sbmjax.estimators.weak.spectral import MOST_BLOCKS
from sbmjax.graphs.adjacency import Adjacency
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import matmul, transposed_product

_MOST_STEPS = 100
_STILL = 2e-3  # the mean change in a node's probabilities at which to stop


class _State(NamedTuple):
    beliefs: Float[Array, "n k"]
    echoes: Float[Array, "n k"]  # the factor by which each node's earlier belief swayed its neighbours
    rates: Float[Array, "k k"]
    change: Float[Array, ""]
    steps: Int[Array, ""]


@jax.jit
def sharpened(adjacency: Adjacency, labels: Int[Array, "n"], num_blocks: Int[Array, ""]) -> Int[Array, "n"]:
    """Each node's likeliest block after message passing from `labels`."""
    degrees = adjacency.degrees.astype(jnp.float32)[:, None]
    in_use = (jnp.arange(MOST_BLOCKS) < num_blocks)[None]

    def rates_of(arcs: Array) -> Array:
        """Edges between blocks, as a multiple of what their degrees would give by chance."""
        arcs = arcs + arcs.T + 1
        return arcs * arcs.sum() / (arcs.sum(1)[:, None] * arcs.sum(0)[None])

    def update(state: _State) -> _State:
        beliefs, echoes, rates, _, steps = state
        own_beliefs, own_echoes = take(beliefs, adjacency.owners), take(echoes, adjacency.owners)

        def hear(totals: tuple[Array, Array], slot: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            neighbors, is_edge = slot[0], slot[1][:, None]
            heard, told = take(beliefs, neighbors) / own_echoes, own_beliefs / take(echoes, neighbors)
            factors = matmul(heard, rates)
            shares = jnp.where(is_edge, told / (told * factors).sum(1, keepdims=True), 0)
            return (
                totals[0] + jnp.where(is_edge, jnp.log(factors), 0),
                totals[1] + transposed_product(shares, heard),
            ), None

        nothing = jnp.zeros_like(own_beliefs), jnp.zeros_like(rates)
        (evidence, arcs), _ = lax.scan(hear, nothing, (adjacency.neighbors, adjacency.is_edge))
        expected = matmul((degrees * beliefs).sum(0, keepdims=True), rates) / degrees.sum()
        sizes = jnp.where(degrees > 0, beliefs, 0).sum(0, keepdims=True)
        logits = sum_by(adjacency.owners, evidence, adjacency.size) - degrees * expected + jnp.log(sizes + 1)
        updated = jax.nn.softmax(jnp.where(in_use, logits, -1e30))
        change = (degrees * jnp.abs(updated - beliefs)).sum() / degrees.sum()
        return _State(updated, matmul(beliefs, rates), rates_of(arcs * rates), change, steps + 1)

    certain = jax.nn.one_hot(labels, MOST_BLOCKS, dtype=jnp.float32)
    rates = rates_of(transposed_product(certain, adjacency.neighbor_sum(certain)))
    start = _State(certain, jnp.ones_like(certain), rates, jnp.float32(1), jnp.int32(0))
    end = lax.while_loop(lambda state: (state.change > _STILL) & (state.steps < _MOST_STEPS), update, start)
    return lax.argmax(end.beliefs, 1, jnp.int32)
