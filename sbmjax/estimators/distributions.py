"""Distributions over partitions, behind the small interface that `Posterior` asks its questions of."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.partitions.distances import hamming
from sbmjax.partitions.labels import best_matching
from sbmjax.support.indexing import sum_by


class PartitionDistribution(eqx.Module):
    """Blocks have the same numbers throughout a distribution. `real` is false for nodes that are padding."""

    membership: eqx.AbstractVar[Float[Array, "n k"]]

    @abstractmethod
    def expect(self, function: Callable[[Float[Array, "n k"]], Array]) -> Array:
        """The mean of `function` over the memberships, hard or soft, that this distribution is a mixture of."""

    @abstractmethod
    def num_blocks_probs(self, real: Bool[Array, "n"]) -> Float[Array, "k+1"]:
        """The probability of each number of non-empty blocks."""

    @abstractmethod
    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]: ...

    @abstractmethod
    def mass(self, labels: Int[Array, "n"], radius: int, real: Bool[Array, "n"]) -> Scalar:
        """The probability within a Hamming distance of `labels`, which are numbered from 0 by decreasing size."""

    @abstractmethod
    def cut(self, nodes: Callable[[Array, int], Array], blocks: Callable[[Array, int], Array]) -> Self:
        """This distribution with `nodes(array, axis)` applied along every node axis, and `blocks` likewise."""


class Independent(PartitionDistribution):
    """Every node picks its block by itself: the mean-field approximation."""

    membership: Float[Array, "n k"]

    def expect(self, function: Callable[[Float[Array, "n k"]], Array]) -> Array:
        return function(self.membership)

    def num_blocks_probs(self, real: Bool[Array, "n"]) -> Float[Array, "k+1"]:
        # This treats blocks as emptying independently, which holds unless several of them hang on the same few nodes.
        probs = _successes(1 - (1 - self.membership).prod(0), self.membership.shape[1])
        counts = jnp.arange(len(probs), dtype=jnp.int32)
        return sum_by(jnp.clip(counts, 1, jnp.sum(real, dtype=jnp.int32)), probs, len(probs))

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        thresholds = self.membership.cumsum(1)

        def draw(key: PRNGKeyArray) -> Array:
            position = jax.random.uniform(key, (len(thresholds), 1), thresholds.dtype) * thresholds[:, -1:]
            return jnp.sum(thresholds[:, :-1] <= position, axis=1, dtype=jnp.int32)

        return lax.map(draw, jax.random.split(key, num))

    def mass(self, labels: Int[Array, "n"], radius: int, real: Bool[Array, "n"]) -> Scalar:
        # Only the best matching of blocks is counted. Others add to the mass when blocks are alike or the radius large.
        width = self.membership.shape[1]
        matched = best_matching(sum_by(jnp.minimum(labels, width), self.membership, width + 1)[:width])
        agree = jnp.take_along_axis(self.membership, matched[jnp.minimum(labels, width - 1)][:, None], 1)[:, 0]
        wrong = jnp.where(real, jnp.where(labels < width, 1 - agree, 1), 0)
        return jnp.minimum(_successes(wrong, radius).sum(), 1)

    def cut(self, nodes: Callable[[Array, int], Array], blocks: Callable[[Array, int], Array]) -> Self:
        return type(self)(blocks(nodes(self.membership, 0), 1))


class Draws(PartitionDistribution):
    """Equally likely partitions."""

    labels: Int[Array, "draws n"]
    membership: Float[Array, "n k"]

    def expect(self, function: Callable[[Float[Array, "n k"]], Array]) -> Array:
        real = self.membership.sum(1) > 0

        def add(total: Array, labels: Array) -> tuple[Array, None]:
            return total + function(jax.nn.one_hot(jnp.where(real, labels, -1), self.membership.shape[1])), None

        return lax.scan(add, jnp.zeros_like(function(self.membership)), self.labels)[0] / len(self.labels)

    def num_blocks_probs(self, real: Bool[Array, "n"]) -> Float[Array, "k+1"]:
        width = self.membership.shape[1]
        sizes = jax.vmap(lambda labels: sum_by(labels, real.astype(jnp.int32), width))(self.labels)
        return jnp.bincount((sizes > 0).sum(1), length=width + 1) / len(self.labels)

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        return jax.random.choice(key, self.labels, (num,))

    def mass(self, labels: Int[Array, "n"], radius: int, real: Bool[Array, "n"]) -> Scalar:
        # Padding is one more block, the same in both.
        distances = jax.vmap(lambda draw: hamming(jnp.where(real, draw, -1), jnp.where(real, labels, -1)))(self.labels)
        return jnp.mean(distances <= radius, dtype=self.membership.dtype)

    def cut(self, nodes: Callable[[Array, int], Array], blocks: Callable[[Array, int], Array]) -> Self:
        return type(self)(nodes(self.labels, 1), blocks(nodes(self.membership, 0), 1))


def _successes(chances: Float[Array, "trials"], most: int) -> Float[Array, "most+1"]:
    """The probabilities of 0 to `most` successes in independent trials."""

    def add_trial(probs: Array, chance: Array) -> tuple[Array, None]:
        return probs + chance * (jnp.pad(probs[:-1], (1, 0)) - probs), None

    return lax.scan(add_trial, (jnp.arange(most + 1) == 0).astype(chances.dtype), jnp.clip(chances, 0, 1))[0]
