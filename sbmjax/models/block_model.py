"""The general stochastic block model."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sbmjax.graphs.graph import Graph
from sbmjax.models.exchangeable import ExchangeableModel, leave_out
from sbmjax.models.families import Bernoulli, EdgeFamily, EdgePrior, as_edge_prior
from sbmjax.models.priors import Blocks, Mixture, as_prior
from sbmjax.models.statistics import Statistics


class BlockModel(ExchangeableModel):
    """One edge probability for each pair of blocks, all with the same Beta prior.

    Args:
        blocks: The prior on partitions: a number of components, a range of them, None for any, or a `Mixture`.
        edge_prior: The two parameters of the Beta prior. The default is the Beta(1, b) whose mean is the graph's
            density (b >= 1), which does not penalise blocks in sparse graphs. It looks at the data, and is a constant
            under `grad`.
        edges: The distribution of a pair.
    """

    blocks: Mixture
    edge_prior: EdgePrior | None
    edges: EdgeFamily

    def __init__(
        self,
        blocks: Blocks = None,
        edge_prior: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
        edges: EdgeFamily = Bernoulli(),  # noqa: B008 (modules are immutable)
    ) -> None:
        if not isinstance(edges, EdgeFamily):
            raise TypeError(f"edges must be an edge family, such as Bernoulli(); got {edges!r}.")
        self.blocks = as_prior(blocks)
        self.edge_prior = None if edge_prior is None else as_edge_prior(edge_prior, "edge_prior")
        self.edges = edges

    def for_graph(self, graph: Graph) -> Self:
        if self.edge_prior is not None:
            return self
        nodes, edges = (jnp.asarray(count, float) for count in (graph.num_nodes, graph.num_edges))
        prior = self.edges.default_prior(jax.lax.stop_gradient(edges), nodes * (nodes - 1) / 2)
        return eqx.tree_at(lambda model: model.edge_prior, self, prior, is_leaf=lambda leaf: leaf is None)

    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."]) -> Array:
        return self.edges.log_marginal(edges, pairs, self._prior)

    def posterior_mean(self, stats: Statistics, edges_left_out: int) -> Float[Array, "k k"]:
        return self.edges.mean(*leave_out(stats.edges, stats.pairs, edges_left_out), self._prior)

    def draw(self, labels: Int[Array, "n"], width: int, *, key: PRNGKeyArray) -> tuple[Array, None]:
        parameters = self.edges.draw(self._prior, (width, width), key=key)
        return jnp.triu(parameters) + jnp.triu(parameters, 1).T, None

    @property
    def _prior(self) -> EdgePrior:
        if self.edge_prior is None:
            raise ValueError("The default edge prior is set by a graph, and there is none here. Give edge_prior=.")
        return self.edge_prior
