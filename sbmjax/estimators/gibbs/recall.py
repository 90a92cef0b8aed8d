"""Jumping among partitions that were seen before.

Their probabilities are known exactly, so a chain that finds itself on one of them may draw afresh from all of them: a
Gibbs update within that set. Where a posterior has few likely partitions, this crosses between its modes in one step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from sbmjax.estimators.gibbs.landscape import Chain, Landscape, gain
from sbmjax.estimators.search.noise import fold, random_bits
from sbmjax.partitions.matching import overlaps
from sbmjax.support.indexing import sum_by, take


class Memory(NamedTuple):
    """Draws of the last epoch, or the starts."""

    labels: Int[Array, "partition n"]
    digests: UInt32[Array, "partition"]
    thresholds: Float[Array, "partition"]  # running probabilities, in which only the first with each digest counts
    order: Int[Array, "partition"]  # with those first ones first
    num_distinct: Int[Array, ""]

    @classmethod
    def of(
        cls, labels: Int[Array, "partition n"], digests: UInt32[Array, "partition"], scores: Float[Array, "partition 2"]
    ) -> Memory:
        in_order, order = lax.sort_key_val(digests, jnp.arange(len(digests), dtype=jnp.int32))
        repeats = jnp.zeros(len(digests), bool).at[order[1:]].set(in_order[1:] == in_order[:-1])
        logits = jax.vmap(gain, (0, None))(scores, scores[jnp.argmax(scores[:, 0])])
        thresholds = jnp.cumsum(jax.nn.softmax(logits, where=~repeats))
        return cls(
            labels, digests, thresholds, jnp.argsort(repeats, dtype=jnp.int32), jnp.sum(~repeats, dtype=jnp.int32)
        )

    def partitions(self, at: Int[Array, "*some"], size: int) -> Int[Array, "*some size"]:
        """Their labels, with zeros for padded nodes."""
        labels = take(self.labels, at).astype(jnp.int32)
        return jnp.pad(labels, [(0, 0)] * at.ndim + [(0, size - labels.shape[-1])])


def digest(landscape: Landscape, labels: Int[Array, "n"]) -> UInt32[Array, ""]:
    """A hash of a partition, whatever its blocks are called."""
    by_node = random_bits(jnp.uint32(1), landscape.graph.size) * landscape.graph.node_mask
    return fold(jnp.uint32(1), sum_by(labels, by_node, landscape.width)).sum(dtype=jnp.uint32)


def recall(landscape: Landscape, memory: Memory, chain: Chain, key: PRNGKeyArray) -> Chain:
    """`memory` must not depend on `chain`."""
    graph, matches = landscape.graph, memory.digests == digest(landscape, chain.labels)

    def redraw() -> Chain:
        # Two partitions may share a digest, so the labels themselves must agree.
        twin = memory.partitions(jnp.argmax(matches).astype(jnp.int32), graph.size)
        filled = overlaps(twin, chain.labels, graph.node_mask, (landscape.width, landscape.width)) > 0
        same = (filled.sum(0).max() == 1) & (filled.sum(1).max() == 1)
        threshold = (1 - jax.random.uniform(key, (), jnp.float32)) * memory.thresholds[-1]
        drawn = memory.partitions(jnp.sum(memory.thresholds[:-1] < threshold, dtype=jnp.int32), graph.size)
        return landscape.chain(jnp.where(same & (threshold > 0), drawn, chain.labels))

    return lax.cond(matches.any(), redraw, lambda: chain)
