"""What every model provides, and so all that an estimator may know of one."""

from abc import abstractmethod
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from sbmjax.graphs.graph import Graph, require_graph
from sbmjax.models.families import EdgeFamily
from sbmjax.models.priors import Mixture, Prior, TabulatedMixture
from sbmjax.models.statistics import Assignment, Statistics
from sbmjax.support.limits import UnsupportedError
from sbmjax.support.tracing import replaced


class Kernel(eqx.Module):
    """A node's log-probability of block k, given the rest, in the one form that all models share:

        sum over channels c and blocks l of neighbours[c, l] * edge[c][k, l]  +  exposure . linear[k]  +  constant[k]

    `neighbours[c, l]` adds up channel c of `Graph.channels` over its neighbours in block l, and its exposure is 1 or
    its degrees (`Model.exposure`). Two nodes that enter block k together add the product of their total exposures
    times `pair[k]`.
    """

    edge: list[Float[Array, "k k"]]
    linear: Float[Array, "k exposure"]
    constant: Float[Array, "k"]
    pair: Float[Array, "k"]


class Model(eqx.Module):
    """A conjugate block model. With its parameters integrated out,

        log p(graph | labels) = constant + collapse(sum of pair_terms over pairs of blocks) + sum of block_terms

    Everything is a function of `Statistics`. So a search can score a merge from two rows, the ELBO is this formula at
    the expected statistics, and a mean-field update is its gradient.
    """

    blocks: eqx.AbstractVar[Prior]
    edges: eqx.AbstractVar[EdgeFamily]

    @abstractmethod
    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."], directed: bool) -> PyTree[Array]:
        """What a pair of blocks contributes, elementwise; zero where `edges` and `pairs` are.

        The collapsed sum of these must be convex in `edges` and `pairs`, as any conjugate marginal is.
        """

    def collapse(self, terms: PyTree[Array], num_blocks: Array, graph: Graph) -> Array:
        """Turn summed pair terms into a log-probability. It must not increase with `num_blocks`."""
        return terms

    def block_terms(self, sizes: Float[Array, "*k"], degrees: Float[Array, "*k side"]) -> Float[Array, "*k"]:
        """What a block contributes by itself, elementwise; zero for an empty one."""
        return jnp.zeros_like(sizes)

    def constant(self, graph: Graph) -> Scalar:
        """What does not depend on the labels. Call it inside a float64 block."""
        if not graph.counted:
            return self.edges.log_base(jnp.ones((), jnp.float64)) * graph.total_count
        values = graph.adjacency.values(graph.sides[0], jnp.float64)
        return self.edges.log_base(values).sum() / (1 if graph.directed else 2)

    def hidden_terms(self, stats: Statistics) -> Scalar | float:
        """A correction for hidden pairs, where leaving them out of `pairs` does not account for them."""
        return 0.0

    def expected_block_terms(self, stats: Statistics) -> Float[Array, "k"]:
        """A lower bound on the expectation of `block_terms` under independent memberships."""
        return jnp.zeros_like(stats.sizes)

    def exposure(self, sizes: Float[Array, "*k"], degrees: Float[Array, "*k side"]) -> Float[Array, "*k exposure"]:
        """What the expected edges of a node, or of a set of nodes, are proportional to: by side, or for all."""
        return sizes[..., None]

    @abstractmethod
    def kernel(self, stats: Statistics, *, counted: bool) -> Kernel:
        """The predictive kernel for a newcomer, or for a node that `stats` has `counted` in the block in question."""

    @abstractmethod
    def connectivity(self, stats: Statistics) -> Float[Array, "k k"]:
        """The posterior mean of the parameter of each pair of blocks."""

    def propensities(self, stats: Statistics, degrees: Float[Array, "*n side"]) -> Float[Array, "*n k side"] | None:
        """The posterior means for nodes of these degrees, in each block; None if the nodes of a block are alike."""
        return None

    def pair_parameters(self, stats: Statistics, connectivity: Float[Array, "k k"]) -> Float[Array, "k k"]:
        """The parameter of `edges` for a pair of nodes in each pair of blocks, before any propensities multiply it."""
        return connectivity

    @abstractmethod
    def log_likelihood(
        self, graph: Graph, assignment: Assignment, width: int, connectivity: Array | None, propensities: Array | None
    ) -> Scalar:
        """log p(graph | labels, parameters), or its expectation under memberships."""

    @abstractmethod
    def as_connectivity(self, values: ArrayLike) -> Array:
        """A user's parameters as an array, checked against their range."""

    @abstractmethod
    def draw(
        self, stats: Statistics, labels: Int[Array, "n"], degrees: Float[Array, "n side"] | None, *, key: PRNGKeyArray
    ) -> tuple[Float[Array, "k k"], Float[Array, "n side"] | None]:
        """`pair_parameters` and any propensities, from their posterior; or with no `degrees`, from their prior."""

    def beta_shapes(self, stats: Statistics) -> tuple[Float[Array, "k k"], Float[Array, "k k"]]:
        """The Beta posterior of each pair of blocks' edge probability."""
        raise UnsupportedError(f"{type(self).__name__} has no Beta posterior for its edge probabilities.")

    @property
    def exchangeable(self) -> bool:
        """Whether the nodes of a block are alike, so that `Statistics.spread` does not matter."""
        return False

    @property
    def tied(self) -> bool:
        """Whether all blocks share one parameter inside and one between, so that only those totals matter."""
        return False

    @property
    def known(self) -> bool:
        """Whether no parameter is integrated out. If they are `tied` too, the likelihood is a product over blocks."""
        return False

    @property
    def looks_at_graph(self) -> bool:
        """Whether `for_graph` fits a prior, so that the evidence is no probability of the graph."""
        return False

    def is_exact_for(self, graph: Graph) -> bool:
        """Whether `log_marginal` is exact for this kind of graph."""
        return True

    @property
    def mixture(self) -> Mixture:
        """The prior, for code that treats the nodes' blocks as independent."""
        if not isinstance(self.blocks, Mixture):
            raise UnsupportedError(
                f"Independent memberships put mass on sizes that {type(self.blocks).__name__} rules out, so they give "
                "no lower bound. Use blocks=range(...) here, or Variational, Gibbs or Exact, which respect the sizes."
            )
        return self.blocks

    def tabulated(self, width: int) -> Self:
        """This model for up to `width` blocks, with no static trace of which numbers of components it allows."""
        return self.with_blocks(TabulatedMixture(self.mixture, width))

    def with_blocks(self, blocks: Prior) -> Self:
        return replaced(self, blocks=blocks)

    def for_graph(self, graph: Graph) -> Self:
        """This model with any default that depends on the graph filled in."""
        return self

    def interior(self) -> Self:
        """A nearby model under which no graph is impossible, so that a search can rank all partitions."""
        return self

    def log_marginal(self, graph: Graph, stats: Statistics) -> Scalar:
        """log p(graph | labels)."""
        return self.constant(graph) + self.varying_terms(graph, stats)

    def varying_terms(self, graph: Graph, stats: Statistics) -> Scalar:
        """`log_marginal` less `constant`, in O(K^2)."""
        return self._collapsed(graph, stats) + self.block_terms(stats.sizes, stats.degrees).sum()

    def expected_log_marginal(self, graph: Graph, stats: Statistics) -> Scalar:
        """A lower bound on the expectation of `log_marginal` under independent memberships, by Jensen's inequality."""
        return self.constant(graph) + self._collapsed(graph, stats) + self.expected_block_terms(stats).sum()

    def _collapsed(self, graph: Graph, stats: Statistics) -> Scalar:
        terms = self.pair_terms(stats.edges, stats.pairs, stats.within, stats.directed)
        return self.collapse(jax.tree.map(stats.total, terms), stats.num_blocks, graph) + self.hidden_terms(stats)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        got = f"the class {model.__name__} itself" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"The first argument must be a model, such as DegreeCorrected(); got {got}.")


def require_problem(model: Any, graph: Any) -> None:
    """Refuse anything but a model and a single graph that it can describe."""
    require_model(model)
    require_graph(graph)
    model.blocks.require_fits(graph)
    if graph.counted and not model.edges.takes_counts:
        raise UnsupportedError(
            f"The graph has counts on its edges, and {type(model.edges).__name__} edges take none. Use "
            "DegreeCorrected() or BlockModel(edges=Poisson()), or convert the graph with weight=False."
        )
