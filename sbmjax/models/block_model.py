"""The general stochastic block model."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sbmjax.graphs.graph import Graph
from sbmjax.models.exchangeable import ExchangeableModel, leave_out
from sbmjax.models.families import Bernoulli, EdgeFamily, EdgePrior, as_edge_prior, require_family
from sbmjax.models.priors import Blocks, Prior, as_prior
from sbmjax.models.statistics import Statistics
from sbmjax.support.tracing import replaced


class BlockModel(ExchangeableModel):
    """One edge probability, or mean count, for each pair of blocks, all with the same prior.

    Args:
        blocks: The prior on partitions: a number of components, a range of them, None for any, or a prior object.
        edge_prior: The two parameters of the prior: Beta for `Bernoulli`, Gamma(shape, rate) for `Poisson`. The
            default is the Beta(1, b >= 1) or Gamma(1, b) whose mean is the graph's, which does not penalise blocks in
            sparse graphs. It looks at the data, and is a constant under `grad`.
        edges: The distribution of a pair.
    """

    blocks: Prior
    edge_prior: EdgePrior | None
    edges: EdgeFamily

    def __init__(
        self,
        blocks: Blocks = None,
        edge_prior: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
        edges: EdgeFamily = Bernoulli(),  # noqa: B008 (modules are immutable)
    ) -> None:
        require_family(edges)
        self.blocks = as_prior(blocks)
        self.edge_prior = None if edge_prior is None else as_edge_prior(edge_prior, "edge_prior")
        self.edges = edges

    @property
    def looks_at_graph(self) -> bool:
        return self.edge_prior is None

    def for_graph(self, graph: Graph) -> Self:
        if self.edge_prior is not None:
            return self
        nodes, edges, hidden = (
            jnp.asarray(count, float) for count in (graph.num_nodes, graph.total_count, graph.num_hidden)
        )
        pairs = nodes * (nodes - 1) / (1 if graph.directed else 2) - hidden
        prior = self.edges.default_prior(jax.lax.stop_gradient(edges), pairs)
        return replaced(self, edge_prior=prior)

    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."], directed: bool) -> Array:
        return self.edges.log_marginal(edges, pairs, self._prior)

    def posterior_mean(self, stats: Statistics, edges_left_out: int) -> Float[Array, "k k"]:
        return self.edges.mean(*leave_out(stats.edges, stats.pairs, edges_left_out), self._prior)

    def draw(
        self, stats: Statistics, labels: Int[Array, "n"], degrees: Array | None, *, key: PRNGKeyArray
    ) -> tuple[Array, None]:
        return stats.mirrored(self.edges.draw(stats.edges, stats.pairs, self._prior, key=key)), None

    def beta_shapes(self, stats: Statistics) -> tuple[Float[Array, "k k"], Float[Array, "k k"]]:
        return self.edges.beta_shapes(stats.edges, stats.pairs, self._prior)

    @property
    def _prior(self) -> EdgePrior:
        if self.edge_prior is None:
            raise ValueError("The default edge prior is set by a graph, and there is none here. Give edge_prior=.")
        return self.edge_prior
