"""Listing all partitions of a few nodes, a chunk at a time and without holding them."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from sbmjax.support.indexing import take

_ENTRIES_A_CHUNK = 1 << 18


@dataclass(frozen=True)
class Listing:
    """The partitions of `num_nodes` into at most `most` blocks, each with its blocks in order of first appearance."""

    num_nodes: int
    most: int

    @cached_property
    def _completions(self) -> list[list[int]]:
        """Entry [i][b] counts the ways to label the nodes after node i, when b blocks are in use."""
        table = [[1] * (self.most + 1) + [0]]
        for _ in range(self.num_nodes - 1):
            table.append([*(used * table[-1][used] + table[-1][used + 1] for used in range(self.most + 1)), 0])
        return table[::-1]

    @property
    def count(self) -> int:
        return self._completions[0][1]

    @property
    def shape(self) -> tuple[int, int]:
        """Chunks, and partitions in each. The last chunk may run past the end."""
        chunks = -(-self.count * self.num_nodes * self.most // _ENTRIES_A_CHUNK)
        return min(chunks, self.count), -(-self.count // min(chunks, self.count))

    def ranks(self, chunk: Int[Array, ""]) -> Int[Array, "chunk"]:
        return chunk * self.shape[1] + jnp.arange(self.shape[1], dtype=jnp.int32)

    def labels(self, ranks: Int[Array, "chunk"]) -> Int[Array, "chunk n"]:
        """The partitions with these ranks; past the end, the last one."""
        ranks = jnp.minimum(ranks, self.count - 1).astype(jnp.int32)
        if self.most <= 2:
            return (ranks[:, None] >> jnp.arange(self.num_nodes - 1, -1, -1, dtype=jnp.int32)[None]) & (self.most - 1)

        def label_next(carry: tuple[Array, Array], completions: Array) -> tuple[tuple[Array, Array], Array]:
            ranks, used = carry
            each = take(completions, used)
            labels = jnp.minimum(lax.div(ranks, each), used)
            return (ranks - labels * each, jnp.maximum(used, labels + 1)), labels

        # Entries for more blocks than there are earlier nodes are never read, and may be huge.
        table = np.array([[min(count, 2**31 - 1) for count in row] for row in self._completions[1:]], np.int32)
        return jnp.pad(lax.scan(label_next, (ranks, jnp.ones_like(ranks)), jnp.asarray(table))[1].T, ((0, 0), (1, 0)))
