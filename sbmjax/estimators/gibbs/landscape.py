"""The distribution that the chains sample, exactly (`score`) and as one node sees it (`logits`)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.priors import Mixture
from sbmjax.models.statistics import Counts, Statistics
from sbmjax.support.indexing import take
from sbmjax.support.precision import matmul, two_floats, with_float

type Score = Float[Array, "2"]  # see `two_floats`

_RULED_OUT = 1e8  # nats


class Chain(NamedTuple):
    labels: Int[Array, "n"]
    counts: Counts


class Landscape(eqx.Module):
    """The posterior of a model, cut off at `width` blocks."""

    model: Model
    graph: Graph
    count_terms: Float[Array, "k+2"]  # the prior's, less the first
    size: int = eqx.field(static=True)  # of the graph before the schedule padded it

    @classmethod
    def of(cls, model: Model, graph: Graph, width: int, size: int) -> tuple[Landscape, Score]:
        """With what must be added to a score to make it the log joint probability."""
        model = model.for_graph(graph)
        with jax.enable_x64(True):
            wide = with_float(model, jnp.float64)
            terms = wide.blocks.count_terms(jnp.arange(width + 1, dtype=jnp.int32), graph.num_nodes, size)
            relative, offset = (terms - terms.max()).astype(jnp.float32), two_floats(terms.max() + wide.constant(graph))
        return cls(model, graph, jnp.pad(relative, (0, 1), constant_values=-jnp.inf), size), offset

    @property
    def width(self) -> int:
        return self.count_terms.shape[-1] - 2

    def chain(self, labels: Int[Array, "n"]) -> Chain:
        return Chain(labels, Counts.of(self.graph, labels, self.width))

    def score(self, counts: Counts, *, prior: bool = True) -> Score:
        """The log joint probability, up to a constant; or without the prior on partitions."""
        with jax.enable_x64(True):
            model, stats = with_float(self.model, jnp.float64), counts.statistics(jnp.float64)
            value = model.varying_terms(self.graph, stats)
            if model.tied:  # a chain that starts on a partition that is ruled out must still see the way off it
                value = jnp.where(
                    value > -jnp.inf, value, model.interior().varying_terms(self.graph, stats) - _RULED_OUT
                )
            if prior:
                by_count = take(self.count_terms, jnp.minimum(stats.num_blocks, self.width + 1))
                value += by_count + model.blocks.size_terms(stats.sizes, self.size)
            return two_floats(value)

    def features(self, neighbors: list[Float[Array, "k b"]], degrees: Int[Array, "b side"]) -> Float[Array, "f b"]:
        """All that the kernel needs of some nodes: their neighbours by channel and block, and their exposure."""
        ones = jnp.ones((1, len(degrees)), jnp.float32)
        exposure = self.model.exposure(ones[0], degrees.astype(jnp.float32))
        return jnp.concatenate([*(channel.astype(jnp.float32) for channel in neighbors), exposure.T, ones])

    def newcomer_logits(self, stats: Statistics, features: Float[Array, "f b"]) -> Float[Array, "k b"]:
        """Roughly, the log-probability of each block for nodes that `stats` leaves out.

        Nodes come last, so that sums over blocks vectorise.
        """
        return matmul(self._table(stats, counted=False), features)

    def logits(self, stats: Statistics, labels: Int[Array, "b"], features: Float[Array, "f b"]) -> Float[Array, "k b"]:
        """The same for nodes that `stats` has counted, with these labels."""
        tables = jnp.concatenate([self._table(stats, counted=counted) for counted in (False, True)])
        joining, staying = jnp.split(matmul(tables, features), 2)
        return jnp.where(labels[None] == jnp.arange(len(joining), dtype=jnp.int32)[:, None], staying, joining)

    def _table(self, stats: Statistics, *, counted: bool) -> Float[Array, "k f"]:
        kernel = with_float(self.model, jnp.float32).interior().kernel(stats, counted=counted)
        prior = self._log_weights(jnp.maximum(stats.sizes - counted, 0), stats.num_blocks - counted)
        # Fused into the concatenation, the logarithms would not be vectorised.
        parts = jax.lax.optimization_barrier([*kernel.edge, kernel.linear, (kernel.constant + prior)[:, None]])
        return jnp.concatenate(parts, 1)

    def _log_weights(self, sizes: Float[Array, "k"], num_blocks: Int[Array, ""]) -> Float[Array, "k"]:
        """The prior's part. The empty blocks share the weight of a new one; under a prior on sizes there is none."""
        prior = self.model.blocks
        if not isinstance(prior, Mixture):
            return jnp.zeros_like(sizes)
        before, after = (take(self.count_terms, jnp.minimum(num_blocks + more, self.width + 1)) for more in (0, 1))
        new = jnp.maximum(after, -1e20) - jnp.maximum(before, -1e10) - jnp.log(jnp.maximum(self.width - num_blocks, 1))
        return (prior.log_weights(sizes) + jnp.where(sizes > 0, 0, new)).astype(jnp.float32)


def gain(after: Score, before: Score) -> Scalar:
    return (after - before).sum()


def accepts(uniform: Scalar, log_odds: Scalar, log_hastings: Scalar) -> Array:
    """The Metropolis-Hastings rule. `log_hastings` compares the chance of proposing the way back with the way there."""
    return jnp.log1p(-uniform) < log_odds + log_hastings


def choose[T](condition: Array, first: T, second: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
