"""Jumping to a whole new partition, which under a prior on sizes is often the only way to another number of blocks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, accepts, choose, gain
from sbmjax.estimators.results.distributions import pick
from sbmjax.partitions.matching import best_matching
from sbmjax.support.indexing import sum_by, take

_SHARPNESS = np.array([0.02, 0.5, 1, 1], np.float32)  # mean field is overconfident, so it is often blurred


class Destinations(NamedTuple):
    """Memberships to draw a partition from, for each allowed number of blocks."""

    logits: Float[Array, "count n k"]
    num_blocks: Int[Array, "count"]

    @classmethod
    def of(
        cls, memberships: Float[Array, "count n k"], num_blocks: Int[Array, "count"], key: PRNGKeyArray
    ) -> Destinations:
        # The noise leaves every partition with a single best naming of its blocks.
        noise = 0.05 * jax.random.uniform(key, memberships.shape, jnp.float32)
        return cls(jnp.log(memberships.astype(jnp.float32) + 0.1 / memberships.shape[1]) + noise, num_blocks)


def jump(landscape: Landscape, destinations: Destinations, chain: Chain, key: PRNGKeyArray) -> Chain:
    """A partition counts as proposed only in its likeliest naming, whose probability one matching gives."""
    graph, width, size = landscape.graph, landscape.width, landscape.size
    blocks = jnp.arange(width, dtype=jnp.int32)
    uniforms = jax.random.uniform(key, (size + 3,), jnp.float32)
    sharpness = take(jnp.asarray(_SHARPNESS), (uniforms[-1] * len(_SHARPNESS)).astype(jnp.int32))

    def log_probs(at: Array) -> Float[Array, "n k"]:
        in_use = blocks < destinations.num_blocks[at]
        return jax.nn.log_softmax(jnp.where(in_use[None], sharpness * destinations.logits[at], -1e4))

    def best_naming(labels: Array, log_probs: Array) -> Int[Array, "k"]:
        return best_matching(sum_by(labels, log_probs, width))

    def of_labels(log_probs: Array, labels: Array) -> Float[Array, "n"]:
        return jnp.take_along_axis(log_probs, labels[:, None], 1)[:, 0]

    at = (uniforms[-2] * len(destinations.num_blocks)).astype(jnp.int32)
    there, back = log_probs(at), log_probs(jnp.argmax(destinations.num_blocks == jnp.sum(chain.counts.sizes > 0)))
    old, new = chain.labels[:size], pick(jnp.exp(there), uniforms[:size])
    proposed = landscape.chain(jnp.pad(new, (0, graph.size - size)))
    filled = proposed.counts.sizes > 0
    proper = jnp.all(filled == (blocks < destinations.num_blocks[at])) & jnp.all(
        ~filled | (best_naming(new, there) == blocks)
    )
    log_hastings = (of_labels(back, take(best_naming(old, back), old)) - of_labels(there, new)).sum()
    log_odds = gain(landscape.score(proposed.counts), landscape.score(chain.counts))
    return choose(proper & accepts(uniforms[-3], log_odds, log_hastings), proposed, chain)
