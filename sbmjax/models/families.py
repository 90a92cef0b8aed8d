"""Distributions for the value of one pair of nodes, each with its conjugate prior."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sbmjax.support.tracing import as_parameter, on_device

type EdgePrior = Float[Array, "2"]


class EdgeFamily(eqx.Module):
    """A one-parameter exponential family. `edges` is the total value of `pairs` pairs; all is elementwise."""

    @abstractmethod
    def log_likelihood(self, edges: Array, pairs: Array, parameter: Array) -> Array:
        """Linear in `edges` and `pairs`; its two slopes are the coefficients of the kernel."""

    @abstractmethod
    def log_marginal(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        """The log-likelihood with the parameter integrated out."""

    @abstractmethod
    def mean(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        """The posterior mean of the parameter."""

    @abstractmethod
    def coefficients(self, parameter: Array) -> tuple[Array, Array]:
        """The slopes of `log_likelihood` in `edges` and in `pairs`, kept finite."""

    @abstractmethod
    def edge_probability(self, parameter: Array) -> Array:
        """The chance of a non-zero value."""

    @abstractmethod
    def default_prior(self, edges: Array, pairs: Array) -> EdgePrior:
        """A weak prior whose mean suits a graph with these totals."""

    @abstractmethod
    def draw(self, prior: EdgePrior, shape: tuple[int, ...], *, key: PRNGKeyArray) -> Array:
        """Parameters from the prior."""

    @abstractmethod
    def as_parameter(self, values: ArrayLike, name: str) -> Array:
        """A user's parameters as an array, checked against their range."""


class Bernoulli(EdgeFamily):
    """A pair is an edge or not, with a probability that has a Beta prior."""

    def log_likelihood(self, edges: Array, pairs: Array, parameter: Array) -> Array:
        non_edges = _non_edges(edges, pairs)
        return count_times_log(edges, parameter) + non_edges * jnp.log1p(
            -jnp.where((non_edges == 0) & (parameter == 1), 0, parameter)
        )

    def log_marginal(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        return _log_beta(prior[0] + edges, prior[1] + _non_edges(edges, pairs)) - _log_beta(prior[0], prior[1])

    def mean(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        return (prior[0] + edges) / (prior[0] + prior[1] + edges + _non_edges(edges, pairs))

    def coefficients(self, parameter: Array) -> tuple[Array, Array]:
        log_absent = jnp.log1p(-jnp.minimum(parameter, 1 - jnp.finfo(parameter.dtype).eps))
        return jnp.log(parameter) - log_absent, log_absent

    def edge_probability(self, parameter: Array) -> Array:
        return parameter

    def default_prior(self, edges: Array, pairs: Array) -> EdgePrior:
        """Beta(1, b) with the graph's density for its mean, and b >= 1. A graph with no edge counts as having one."""
        return jnp.stack([jnp.ones_like(pairs), jnp.maximum(pairs / jnp.maximum(edges, 1) - 1, 1)])

    def draw(self, prior: EdgePrior, shape: tuple[int, ...], *, key: PRNGKeyArray) -> Array:
        return jax.random.beta(key, prior[0], prior[1], shape)

    def as_parameter(self, values: ArrayLike, name: str) -> Array:
        return as_parameter(values, f"{name}, as a probability,", high=1)


def as_edge_prior(prior: ArrayLike | tuple[ArrayLike, ArrayLike], name: str) -> EdgePrior:
    values = as_parameter(prior, name, open_low=True)  # type: ignore[arg-type]
    if values.shape != (2,):
        raise ValueError(f"{name} must be the two parameters of a Beta prior, such as (1, 1); got {prior!r}.")
    return on_device(values)


def count_times_log(count: Array, value: Array) -> Array:
    """`xlogy`, with a finite gradient where both are zero."""
    return count * jnp.log(jnp.where((count == 0) & (value == 0), 1, value))


def _non_edges(edges: Array, pairs: Array) -> Array:
    """Rounding may push the difference below zero. Unlike `maximum`, this keeps the whole slope in a clique."""
    difference = pairs - edges
    return difference - jax.lax.stop_gradient(jnp.minimum(difference, 0))


def _log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)
