"""Moving a group of nodes from one block to another, or to a block of its own.

Modes of a posterior often differ by where one such group sits. It shows as nodes that stayed together through warm-up.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, accepts, choose, gain
from sbmjax.estimators.results.distributions import pick
from sbmjax.estimators.search.merge import merge_gains
from sbmjax.estimators.search.moves import TILE
from sbmjax.models.statistics import Counts
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import with_float

_WITNESSES = 3  # earlier partitions that must all have had a group together


def move_group(landscape: Landscape, earlier: Int[Array, "partition n"], chain: Chain, key: PRNGKeyArray) -> Chain:
    """The group is the companions of a random node that share its block. `earlier` must not depend on `chain`.

    It may go to any block that has no other companion, so wherever it lands the same group has the same choices.
    """
    graph, width = landscape.graph, landscape.width
    uniforms = jax.random.uniform(key, (_WITNESSES + 3,), jnp.float32)
    node = jnp.minimum((uniforms[0] * graph.num_nodes).astype(jnp.int32), graph.num_nodes - 1)
    witnesses = take(earlier, (uniforms[3:] * len(earlier)).astype(jnp.int32))
    companions = jnp.pad((witnesses == witnesses[:, node, None]).all(0), (0, graph.size - landscape.size))
    companions &= graph.node_mask
    home = take(chain.labels, node)
    group = companions & (chain.labels == home)

    slots = jnp.arange(-(-(width + 1) // TILE) * TILE, dtype=jnp.int32)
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
    accepted = accepts(uniforms[2], log_odds, take(logits, home) - take(logits, target)) & (
        take(logits, target) > -1e29
    )
    return choose(accepted, Chain(jnp.where(group, target, chain.labels), counts), chain)
