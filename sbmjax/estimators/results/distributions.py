"""Distributions over partitions, behind the small interface that `Posterior` asks its questions of."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import log_joints
from sbmjax.models.statistics import Assignment
from sbmjax.partitions.matching import best_matching, overlaps, unmatched
from sbmjax.support.indexing import sum_by
from sbmjax.support.precision import matmul

type Weighted = tuple[Array, Float[Array, "..."]]  # values, and their probabilities
type Cut = Callable[[Array, int], Array]

MEAN_FIELD_CAUTION = "mean field is overconfident, so these probabilities are approximate"
_FRESH_DRAWS = 1000


class Target(eqx.Module):
    """A partition to measure distances to, with its blocks numbered from 0 by decreasing size."""

    labels: Int[Array, "n"]
    real: Bool[Array, "n"]  # false for padding
    width: int = eqx.field(static=True)


class PartitionDistribution(eqx.Module):
    """A subclass says how to average and how to draw; it overrides the rest where it can be exact."""

    membership: eqx.AbstractVar[Float[Array, "n k"]]

    @abstractmethod
    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        """The mean of `function` over the labels, or the independent memberships, that this is a mixture of."""

    @abstractmethod
    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]: ...

    def cut(self, nodes: Cut, blocks: Cut) -> Self:
        """This distribution with `nodes(array, axis)` applied along every node axis, and `blocks` likewise."""
        return replace(self, membership=blocks(nodes(self.membership, 0), 1))

    @property
    def width(self) -> int:
        return self.membership.shape[-1]

    def values(self, function: Callable[[Int[Array, "n"]], Array], key: PRNGKeyArray) -> Weighted:
        """The distribution of `function` of the labels."""
        values = lax.map(lambda key: function(self.sample(1, key)[0]), jax.random.split(key, _FRESH_DRAWS))
        return values, jnp.full(_FRESH_DRAWS, 1 / _FRESH_DRAWS)

    @eqx.filter_jit
    def distances(self, target: Target, key: PRNGKeyArray) -> Weighted:
        shape = self.width, target.width
        return self.values(lambda labels: unmatched(overlaps(labels, target.labels, target.real, shape)), key)

    def mass(self, target: Target, radius: int) -> Scalar:
        """The probability within a Hamming distance."""
        distances, weights = self.distances(target, jax.random.key(0))
        return jnp.minimum(jnp.where(distances <= radius, weights, 0).sum(), 1)

    @eqx.filter_jit
    def log_joints(self, model: Model, graph: Graph, level: Scalar) -> Weighted:
        """The distribution of the log joint probability, or at least its upper part of probability `level`."""
        draws = self.sample(min(_FRESH_DRAWS, max(100, 10**8 // graph.size)), jax.random.key(0))
        return log_joints(model, graph, draws, self.width), jnp.full(len(draws), 1 / len(draws))

    def same_block(self, i: Int[Array, "..."], j: Int[Array, "..."]) -> Float[Array, "..."]:
        return self.expect(lambda one: (one[i] == one[j]) * 1.0 if one.ndim == 1 else (one[i] * one[j]).sum(-1))


class Independent(PartitionDistribution):
    """Every node picks its block by itself: the mean-field approximation."""

    membership: Float[Array, "n k"]
    caution: str = eqx.field(static=True, default=MEAN_FIELD_CAUTION)

    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        return function(self.membership)

    def num_blocks_probs(self, real: Bool[Array, "n"]) -> Float[Array, "k+1"]:
        # This treats blocks as emptying independently, which holds unless several of them hang on the same few nodes.
        probs = _successes(1 - (1 - self.membership).prod(0), self.width)
        counts = jnp.arange(len(probs), dtype=jnp.int32)
        return sum_by(jnp.clip(counts, 1, jnp.sum(real, dtype=jnp.int32)), probs, len(probs))

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        shape, dtype = self.membership.shape[:1], self.membership.dtype
        return lax.map(
            lambda key: pick(self.membership, jax.random.uniform(key, shape, dtype)), jax.random.split(key, num)
        )

    @eqx.filter_jit
    def mass(self, target: Target, radius: int) -> Scalar:
        # Only the best matching of blocks is counted. Others add to the mass when blocks are alike or the radius large.
        labels, width = target.labels, self.width
        matched = best_matching(sum_by(jnp.minimum(labels, width), self.membership, width + 1)[:width])
        agree = jnp.take_along_axis(self.membership, matched[jnp.minimum(labels, width - 1)][:, None], 1)[:, 0]
        wrong = jnp.where(target.real, jnp.where(labels < width, 1 - agree, 1), 0)
        return jnp.minimum(_successes(wrong, radius).sum(), 1)


class Averaged(PartitionDistribution):
    """A weighted mixture of mean-field fits, each with its own number of components and order of blocks.

    `membership` is that of the fit with the largest weight, which comes first.
    """

    membership: Float[Array, "n k"]
    fits: Float[Array, "fit n k"]
    weights: Float[Array, "fit"]
    components: Int[Array, "fit"]
    seed: Int[Array, ""]  # for answers that are found by drawing
    caution: str = eqx.field(static=True, default=MEAN_FIELD_CAUTION)

    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        return weighted_sum(function, self.fits, self.weights)

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        def draw(key: PRNGKeyArray) -> Array:
            fit_key, label_key = jax.random.split(key)
            return Independent(jax.random.choice(fit_key, self.fits, p=self.weights)).sample(1, label_key)[0]

        return lax.map(draw, jax.random.split(key, num))

    @eqx.filter_jit
    def mass(self, target: Target, radius: int) -> Scalar:
        return jnp.minimum(self.expect(lambda fit: Independent(fit).mass(target, radius)), 1)

    def cut(self, nodes: Cut, blocks: Cut) -> Self:
        return replace(super().cut(nodes, blocks), fits=blocks(nodes(self.fits, 1), 2))


class Draws(PartitionDistribution):
    """Equally likely partitions, with their blocks matched to the columns of `membership`."""

    membership: Float[Array, "n k"]
    labels: Int[Array, "draws n"]  # in the smallest type that holds them
    scores: Float[Array, "draws"]  # their log joint probabilities, to a few decimals

    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        return weighted_sum(lambda labels: function(labels.astype(jnp.int32)), self.labels, self._weights)

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        return jax.random.choice(key, self.labels, (num,)).astype(jnp.int32)

    def values(self, function: Callable[[Int[Array, "n"]], Array], key: PRNGKeyArray) -> Weighted:
        return lax.map(lambda labels: function(labels.astype(jnp.int32)), self.labels), self._weights

    @eqx.filter_jit
    def log_joints(self, model: Model, graph: Graph, level: Scalar) -> Weighted:
        return log_joints(model, graph, self.labels, self.width), self._weights

    def cut(self, nodes: Cut, blocks: Cut) -> Self:
        return replace(super().cut(nodes, blocks), labels=nodes(self.labels, 1))

    @property
    def _weights(self) -> Float[Array, "draws"]:
        return jnp.full_like(self.scores, 1 / len(self.scores))


def weighted_sum(function: Callable[[Any], Array], items: Any, weights: Float[Array, "items"]) -> Array:
    """One item at a time, so that memory does not grow with their number."""
    shape = jax.eval_shape(function, jax.tree.map(lambda array: array[0], items))

    def add(total: Array, pair: tuple[Any, Array]) -> tuple[Array, None]:
        return total + (pair[1] * function(pair[0])).astype(total.dtype), None

    return lax.scan(add, jnp.zeros(shape.shape, weights.dtype), (items, weights))[0]


def pick(weights: Float[Array, "n k"], uniform: Float[Array, "n"]) -> Int[Array, "n"]:
    """A column for each row, with probability in proportion to its weight."""
    width = weights.shape[1]  # for a few columns, a product is several times faster than a running sum
    thresholds = matmul(weights, jnp.tri(width, dtype=weights.dtype).T) if width <= 64 else weights.cumsum(1)
    return jnp.sum(thresholds[:, :-1] <= uniform[:, None] * thresholds[:, -1:], axis=1, dtype=jnp.int32)


def _successes(chances: Float[Array, "trials"], most: int) -> Float[Array, "most+1"]:
    """The probabilities of 0 to `most` successes in independent trials."""

    def add_trial(probs: Array, chance: Array) -> tuple[Array, None]:
        return probs + chance * (jnp.pad(probs[:-1], (1, 0)) - probs), None

    return lax.scan(add_trial, (jnp.arange(most + 1) == 0).astype(chances.dtype), jnp.clip(chances, 0, 1))[0]
