"""The planted partition model."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.exchangeable import ExchangeableModel, leave_out
from sbmjax.models.families import Bernoulli, EdgePrior, as_edge_prior
from sbmjax.models.priors import Blocks, Prior, as_prior
from sbmjax.models.statistics import Statistics
from sbmjax.support.tracing import on_device, replaced

type Probability = ArrayLike | tuple[ArrayLike, ArrayLike] | None
type Totals = tuple[tuple[Array, Array], tuple[Array, Array]]  # edges and pairs, inside blocks and between them

_CERTAIN = 1e12  # the shapes' sum in a Beta distribution that stands for a known value


class PlantedPartition(ExchangeableModel):
    """One edge probability `p` inside blocks, and one `q` between them. Either may be the larger.

    Args:
        p: A number if it is known, a pair `(a, b)` for a Beta(a, b) prior, or None for Beta(1, 1). It is stored
            as an array, so a new value compiles nothing and gradients reach it.
        q: Likewise.
        blocks: The prior on partitions: a number of components, a range of them, None for any, or a prior object.
    """

    p: Scalar | EdgePrior
    q: Scalar | EdgePrior
    blocks: Prior
    edges: Bernoulli

    def __init__(self, p: Probability = None, q: Probability = None, blocks: Blocks = None) -> None:
        self.p, self.q = _as_probability(p, "p"), _as_probability(q, "q")
        self.blocks = as_prior(blocks)
        self.edges = Bernoulli()

    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."], directed: bool) -> Totals:
        return (edges * within, pairs * within), (edges * ~within, pairs * ~within)

    def collapse(self, terms: Totals, num_blocks: Array, graph: Graph) -> Array:
        inside, between = (
            self.edges.log_likelihood(*totals, value) if _is_known(value) else self.edges.log_marginal(*totals, value)
            for totals, value in zip(terms, (self.p, self.q), strict=True)
        )
        return inside + between

    @property
    def tied(self) -> bool:
        return True

    @property
    def known(self) -> bool:
        return _is_known(self.p) and _is_known(self.q)

    def posterior_mean(self, stats: Statistics, edges_left_out: int) -> Float[Array, "k k"]:
        inside, between = (
            value if _is_known(value) else self.edges.mean(*leave_out(edges, pairs, edges_left_out), value)
            for (edges, pairs), value in self._informed(stats)
        )
        return jnp.where(stats.within, inside, between)

    def known_connectivity(self, width: int) -> Float[Array, "k k"]:
        return (
            jnp.where(jnp.eye(width, dtype=bool), self.p, self.q) if self.known else super().known_connectivity(width)
        )

    def draw(
        self, stats: Statistics, labels: Int[Array, "n"], degrees: Array | None, *, key: PRNGKeyArray
    ) -> tuple[Array, None]:
        inside, between = (
            value if _is_known(value) else self.edges.draw(*totals, value, key=value_key)
            for (totals, value), value_key in zip(self._informed(stats), jax.random.split(key), strict=True)
        )
        return jnp.where(stats.within, inside, between), None

    def beta_shapes(self, stats: Statistics) -> tuple[Float[Array, "k k"], Float[Array, "k k"]]:
        inside, between = (
            (1 + _CERTAIN * value, 1 + _CERTAIN * (1 - value))
            if _is_known(value)
            else self.edges.beta_shapes(*totals, value)
            for totals, value in self._informed(stats)
        )
        return jnp.where(stats.within, inside[0], between[0]), jnp.where(stats.within, inside[1], between[1])

    def interior(self) -> Self:
        inside = tuple(
            jnp.clip(value, 1e-30, 1 - jnp.finfo(value.dtype).eps) if _is_known(value) else value
            for value in (self.p, self.q)
        )
        return replaced(self, p=inside[0], q=inside[1])

    def _informed(self, stats: Statistics) -> list[tuple[tuple[Array, Array], Array]]:
        """p and q, each with the edges and pairs that bear on it."""
        totals = jax.tree.map(stats.total, self.pair_terms(stats.edges, stats.pairs, stats.within, stats.directed))
        return list(zip(totals, (self.p, self.q), strict=True))


def _is_known(value: Array) -> bool:
    return jnp.ndim(value) == 0


def _as_probability(value: Probability, name: str) -> Array:
    if value is None or isinstance(value, tuple | list):
        return as_edge_prior((1, 1) if value is None else value, name)
    known = Bernoulli().as_parameter(value, name)
    if known.ndim:
        raise ValueError(f"{name} must be one probability, or a tuple (a, b) for a Beta prior. Sweep values with vmap.")
    return on_device(known)
