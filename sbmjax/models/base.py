"""What every model provides, and so all that an estimator may know of one."""

from abc import abstractmethod
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.priors import Mixture
from sbmjax.models.statistics import Assignment, Statistics, sum_over_block_pairs


class Kernel(eqx.Module):
    """A node's log-probability of block k, given the rest, in the one form that all models share:

        sum over l of neighbours[l] * edge[k, l]  +  exposure * linear[k]  +  constant[k]

    `neighbours[l]` counts its neighbours in block l, and its exposure is 1 or its degree (`Model.exposure`). Two nodes
    that enter block k together add the product of their exposures times `pair[k]`.
    """

    edge: Float[Array, "k k"]
    linear: Float[Array, "k"]
    constant: Float[Array, "k"]
    pair: Float[Array, "k"]


class Model(eqx.Module):
    """A conjugate block model. With its parameters integrated out,

        log p(graph | labels) = collapse(sum over k <= l of pair_terms) + sum over k of block_terms

    Everything is a function of `Statistics`. So a search can score a merge from two rows, the ELBO is this formula at
    the expected statistics, and a mean-field update is its gradient.
    """

    blocks: eqx.AbstractVar[Mixture]

    @abstractmethod
    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."]) -> PyTree[Array]:
        """What a pair of blocks contributes, elementwise; zero where `edges` and `pairs` are.

        The collapsed sum of these must be convex in `edges` and `pairs`, as any conjugate marginal is.
        """

    def collapse(self, terms: PyTree[Array], num_blocks: Array, graph: Graph) -> Array:
        """Turn summed pair terms into a log-probability. It must not increase with `num_blocks`."""
        return terms

    def block_terms(self, sizes: Array, degrees: Array) -> Array:
        """What a block contributes by itself, elementwise; zero for an empty one."""
        return jnp.zeros_like(sizes)

    def expected_block_terms(self, stats: Statistics) -> Float[Array, "k"]:
        """A lower bound on the expectation of `block_terms` under independent memberships."""
        return jnp.zeros_like(stats.sizes)

    def exposure(self, sizes: Array, degrees: Array) -> Array:
        """What the expected number of edges of a node, or of a set of nodes, is proportional to."""
        return sizes

    @abstractmethod
    def kernel(self, stats: Statistics, *, counted: bool) -> Kernel:
        """The predictive kernel for a newcomer, or for a node that `stats` has `counted` in the block in question."""

    @abstractmethod
    def connectivity(self, stats: Statistics) -> Float[Array, "k k"]:
        """The posterior mean of the parameter of each pair of blocks."""

    @abstractmethod
    def edge_probabilities(
        self, stats: Statistics, connectivity: Float[Array, "k k"], degrees: tuple[Scalar, Scalar]
    ) -> Float[Array, "k k"]:
        """The chance of an edge between two nodes of these degrees, for each pair of blocks that they may be in."""

    @abstractmethod
    def log_likelihood(
        self, graph: Graph, assignment: Assignment, width: int, connectivity: Array | None, propensities: Array | None
    ) -> Scalar:
        """log p(graph | labels, parameters), or its expectation under memberships."""

    @abstractmethod
    def as_connectivity(self, values: ArrayLike) -> Array:
        """A user's parameters as an array, checked against their range."""

    @abstractmethod
    def draw(self, labels: Int[Array, "n"], width: int, *, key: PRNGKeyArray) -> tuple[Array, Array | None]:
        """Parameters from the prior: edge probabilities and None, or Poisson rates and propensities."""

    def for_graph(self, graph: Graph) -> Self:
        """This model with any default that depends on the graph filled in."""
        return self

    def interior(self) -> Self:
        """A nearby model under which no graph is impossible, so that a search can rank all partitions."""
        return self

    def log_marginal(self, graph: Graph, stats: Statistics) -> Scalar:
        """log p(graph | labels)."""
        return self._collapsed(graph, stats) + self.block_terms(stats.sizes, stats.degrees).sum()

    def expected_log_marginal(self, graph: Graph, stats: Statistics) -> Scalar:
        """A lower bound on the expectation of `log_marginal` under independent memberships, by Jensen's inequality."""
        return self._collapsed(graph, stats) + self.expected_block_terms(stats).sum()

    def _collapsed(self, graph: Graph, stats: Statistics) -> Scalar:
        terms = self.pair_terms(stats.edges, stats.pairs, stats.within)
        return self.collapse(jax.tree.map(sum_over_block_pairs, terms), stats.num_blocks, graph)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        got = f"the class {model.__name__} itself" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"The first argument must be a model, such as DegreeCorrected(); got {got}.")
