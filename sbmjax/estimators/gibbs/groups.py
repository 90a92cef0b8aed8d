"""Moving a group of nodes from one block to another, or to a block of its own.

Modes of a posterior often differ by where one such group sits. It shows as nodes that stayed together through warm-up.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, accepts, choose, gain
from sbmjax.estimators.gibbs.recall import Memory
from sbmjax.estimators.results.distributions import pick
from sbmjax.estimators.search.merge import merge_gains
from sbmjax.estimators.search.tiles import tiled
from sbmjax.models.statistics import Counts
from sbmjax.partitions.matching import overlaps
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import with_float

_WITNESSES = 3  # earlier partitions that must all have had a group together
_SETTLED = 1e-3  # the weight of a node whose block is the same in two of them, where the most is 1


def move_group(landscape: Landscape, memory: Memory, chain: Chain, key: PRNGKeyArray) -> Chain:
    """The group is the companions of a random node that share its block. `memory` must not depend on `chain`.

    It may go to any block that has no other companion, so wherever it lands the same group has the same choices.
    """
    graph, width = landscape.graph, landscape.width
    uniforms = jax.random.uniform(key, (_WITNESSES + 3,), jnp.float32)
    node, companions = _companions(landscape, memory, uniforms[0], uniforms[3:])
    home = take(chain.labels, node)
    group = companions & (chain.labels == home)

    slots = jnp.arange(tiled(width + 1, graph.size), dtype=jnp.int32)
    apart = Counts.of(graph, jnp.where(group, width, chain.labels), len(slots))
    model = with_float(landscape.model, jnp.float32).interior()
    gains = merge_gains(model, graph, apart, jnp.full((len(slots), 1), width, jnp.int32), -1e30)[:width, 0]
    filled, barred = apart.sizes[:width] > 0, sum_by(chain.labels, (companions & ~group).astype(jnp.int32), width) > 0
    # One empty block stands for a block of its own, which has a naming for each block that there is.
    spare = jnp.where(take(filled, home), jnp.argmin(filled), home)
    logits = jnp.where(barred, -1e30, jnp.where(~filled & (slots[:width] == spare), jnp.log(filled.sum() + 1), gains))
    target = pick(jax.nn.softmax(logits)[None], uniforms[1:2])[0]

    counts = apart.along_blocks(lambda rows: sum_by(jnp.where(slots < width, slots, target), rows, width))
    log_odds = gain(landscape.score(counts), landscape.score(chain.counts))
    possible = take(logits, target) > -1e29
    accepted = possible & accepts(uniforms[2], log_odds, take(logits, home) - take(logits, target))
    return choose(accepted, Chain(jnp.where(group, target, chain.labels), counts), chain)


def _companions(
    landscape: Landscape, memory: Memory, node_uniform: Scalar, uniforms: Float[Array, "witness"]
) -> tuple[Int[Array, ""], Bool[Array, "n"]]:
    """A node, most likely from where two remembered partitions differ, and those that all witnesses put with it."""
    graph, width = landscape.graph, landscape.width
    # The first witness is any of the distinct partitions, so that rare ones have a say.
    rare = take(memory.order, (uniforms[:1] * memory.num_distinct).astype(jnp.int32))
    chosen = jnp.concatenate([rare, (uniforms[1:] * len(memory.labels)).astype(jnp.int32)])
    witnesses = memory.partitions(chosen, graph.size)
    shared = overlaps(witnesses[0], witnesses[1], graph.node_mask, (width, width)).astype(jnp.float32)
    distances = 1 - shared / jnp.maximum(shared.sum(0)[None] + shared.sum(1)[:, None] - shared, 1)
    weights = (take(distances.ravel(), witnesses[0] * width + witnesses[1]) ** 2 + _SETTLED) * graph.node_mask
    node = jnp.minimum(pick(weights[None], node_uniform[None])[0], graph.num_nodes - 1)
    return node, (witnesses == witnesses[:, node, None]).all(0) & graph.node_mask
