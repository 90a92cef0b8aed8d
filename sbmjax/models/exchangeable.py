"""What models share when the nodes of a block are alike, so that a pair's distribution depends on its blocks alone."""

from abc import abstractmethod

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Kernel, Model
from sbmjax.models.statistics import Assignment, Statistics, statistics


class ExchangeableModel(Model):
    """A model whose pairs come from an `EdgeFamily`. Subclasses say how the parameters are tied."""

    @abstractmethod
    def posterior_mean(self, stats: Statistics, edges_left_out: int) -> Float[Array, "k k"]:
        """The mean of each parameter, with that many of the edges that inform it left out."""

    @property
    def exchangeable(self) -> bool:
        return True

    def known_connectivity(self, width: int) -> Float[Array, "k k"]:
        raise ValueError(f"{type(self).__name__} has unknown parameters. Give connectivity=, or use log_joint.")

    def connectivity(self, stats: Statistics) -> Float[Array, "k k"]:
        return self.posterior_mean(stats, 0)

    def kernel(self, stats: Statistics, *, counted: bool) -> Kernel:
        edge, pair = self.edges.coefficients(self.connectivity(stats))
        if counted:  # or a node's own edges would vote to keep it where it is
            edge, _ = self.edges.coefficients(self.posterior_mean(stats, 1))
        others = stats.sizes[None] - (stats.within & counted)
        pair_sides = stats.sides(pair)
        inside = len(pair_sides) * jnp.diagonal(pair)
        channels = stats.sides(edge) + ([] if stats.hidden is None else stats.sides(-pair))
        linear = (sum(pair_sides) * others).sum(1, keepdims=True)
        # Members of a block each count their pairs with one another, so those are counted twice.
        return Kernel(channels, linear, jnp.zeros_like(inside), -inside if counted else inside)

    def log_likelihood(
        self, graph: Graph, assignment: Assignment, width: int, connectivity: Array | None, propensities: Array | None
    ) -> Scalar:
        if propensities is not None:
            raise ValueError(f"{type(self).__name__} has no propensities. Leave them out, or use DegreeCorrected.")
        stats = statistics(graph, assignment, width)
        parameters = self.known_connectivity(width) if connectivity is None else connectivity
        return self.constant(graph) + stats.total(self.edges.log_likelihood(stats.edges, stats.pairs, parameters))

    def as_connectivity(self, values: ArrayLike) -> Array:
        return self.edges.as_parameter(values, "connectivity")


def leave_out(edges: Array, pairs: Array, count: int) -> tuple[Array, Array]:
    removed = jnp.minimum(edges, count)
    return edges - removed, pairs - removed
