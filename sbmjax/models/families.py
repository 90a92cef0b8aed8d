"""Distributions for the value of one pair of nodes, each with its conjugate prior."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sbmjax.support.limits import UnsupportedError
from sbmjax.support.special import log_gamma
from sbmjax.support.tracing import as_parameter, on_device

type EdgePrior = Float[Array, "2"]


class EdgeFamily(eqx.Module):
    """A one-parameter exponential family on the whole numbers, with a two-parameter conjugate prior.

    `edges` is the total value of `pairs` pairs, and everything is elementwise. The four abstract methods are enough
    for every estimator; simulation also needs `draw` and `draw_positive`.
    """

    takes_counts: ClassVar[bool] = True  # values above 1

    @abstractmethod
    def log_likelihood(self, edges: Array, pairs: Array, parameter: Array) -> Array:
        """Without `log_base`, so linear in `edges` and `pairs`."""

    @abstractmethod
    def log_marginal(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        """`log_likelihood` with the parameter integrated out."""

    @abstractmethod
    def mean(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        """The posterior mean of the parameter."""

    @abstractmethod
    def default_prior(self, edges: Array, pairs: Array) -> EdgePrior:
        """A weak prior whose mean suits a graph with these totals."""

    def log_base(self, values: Array) -> Array:
        """The part of one pair's log-probability that has no parameter in it. It must be 0 for a value of 0."""
        return jnp.zeros_like(values)

    def coefficients(self, parameter: Array) -> tuple[Array, Array]:
        """The slopes of `log_likelihood` in `edges` and in `pairs`, which make the kernel."""
        one = jnp.ones_like(parameter)
        empty = self.log_likelihood(0 * one, one, parameter)
        return self.log_likelihood(one, one, parameter) - empty, empty

    def edge_probability(self, parameter: Array) -> Array:
        """The chance of a value other than 0."""
        return -jnp.expm1(self.log_likelihood(jnp.zeros_like(parameter), jnp.ones_like(parameter), parameter))

    def beta_shapes(self, edges: Array, pairs: Array, prior: EdgePrior) -> tuple[Array, Array]:
        """The posterior of `edge_probability`, if that is a Beta distribution."""
        raise UnsupportedError(f"A graphon needs Beta posteriors, and {type(self).__name__} has none. Use Bernoulli.")

    def draw(self, edges: Array, pairs: Array, prior: EdgePrior, *, key: PRNGKeyArray) -> Array:
        """Parameters from the posterior; with no pairs, from the prior."""
        raise UnsupportedError(f"{type(self).__name__} cannot be simulated. Give it a draw method.")

    def draw_positive(self, parameter: Array, *, key: PRNGKeyArray) -> Array:
        """The values of pairs that are known not to be 0."""
        raise UnsupportedError(f"{type(self).__name__} cannot be simulated. Give it a draw_positive method.")

    def as_parameter(self, values: ArrayLike, name: str) -> Array:
        """A user's parameters as an array, checked against their range."""
        return as_parameter(values, name)


class Bernoulli(EdgeFamily):
    """A pair is an edge or not, with a probability that has a Beta prior."""

    takes_counts = False

    def log_likelihood(self, edges: Array, pairs: Array, parameter: Array) -> Array:
        log_absent = jnp.log1p(-jnp.where(parameter == 1, 0, parameter))
        return count_times_log(edges, parameter) + _times(_non_edges(edges, pairs), log_absent, parameter == 1)

    def log_marginal(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        return _log_beta(*self.beta_shapes(edges, pairs, prior)) - _log_beta(prior[0], prior[1])

    def mean(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        linked, unlinked = self.beta_shapes(edges, pairs, prior)
        return linked / (linked + unlinked)

    def default_prior(self, edges: Array, pairs: Array) -> EdgePrior:
        """Beta(1, b) with the graph's density for its mean, and b >= 1. A graph with no edge counts as having one."""
        return jnp.stack([jnp.ones_like(pairs), jnp.maximum(pairs / jnp.maximum(edges, 1) - 1, 1)])

    def coefficients(self, parameter: Array) -> tuple[Array, Array]:
        log_absent = jnp.log1p(-jnp.minimum(parameter, 1 - jnp.finfo(parameter.dtype).eps))
        return jnp.log(parameter) - log_absent, log_absent

    def edge_probability(self, parameter: Array) -> Array:
        return parameter

    def beta_shapes(self, edges: Array, pairs: Array, prior: EdgePrior) -> tuple[Array, Array]:
        return prior[0] + edges, prior[1] + _non_edges(edges, pairs)

    def draw(self, edges: Array, pairs: Array, prior: EdgePrior, *, key: PRNGKeyArray) -> Array:
        return jax.random.beta(key, *self.beta_shapes(edges, pairs, prior))

    def as_parameter(self, values: ArrayLike, name: str) -> Array:
        return as_parameter(values, f"{name}, as a probability,", high=1)


class Poisson(EdgeFamily):
    """A pair has a Poisson count, with a mean that has a Gamma(shape, rate) prior."""

    def log_likelihood(self, edges: Array, pairs: Array, parameter: Array) -> Array:
        return count_times_log(edges, parameter) - pairs * parameter

    def log_marginal(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        shape, rate = prior[0], prior[1]
        return (
            log_gamma(shape + edges)
            - log_gamma(shape)
            - shape * jnp.log1p(pairs / rate)
            - edges * jnp.log(rate + pairs)
        )

    def mean(self, edges: Array, pairs: Array, prior: EdgePrior) -> Array:
        return (prior[0] + edges) / (prior[1] + pairs)

    def default_prior(self, edges: Array, pairs: Array) -> EdgePrior:
        """The exponential distribution whose mean is the graph's mean count."""
        return jnp.stack([jnp.ones_like(pairs), jnp.maximum(pairs, 1) / jnp.maximum(edges, 1)])

    def log_base(self, values: Array) -> Array:
        return jnp.where(values > 1, -log_gamma(values + 1), 0)

    def draw(self, edges: Array, pairs: Array, prior: EdgePrior, *, key: PRNGKeyArray) -> Array:
        return jax.random.gamma(key, prior[0] + edges) / (prior[1] + pairs)

    def draw_positive(self, parameter: Array, *, key: PRNGKeyArray) -> Array:
        first_key, rest_key = jax.random.split(key)
        first_arrival = -jnp.log1p(jax.random.uniform(first_key, parameter.shape) * jnp.expm1(-parameter))
        return 1 + jax.random.poisson(rest_key, jnp.maximum(parameter - first_arrival, 0))


def as_edge_prior(prior: ArrayLike | tuple[ArrayLike, ArrayLike], name: str) -> EdgePrior:
    values = as_parameter(prior, name, open_low=True)  # type: ignore[arg-type]
    if values.shape != (2,):
        raise ValueError(f"{name} must be the two parameters of a Beta or Gamma prior, such as (1, 1); got {prior!r}.")
    return on_device(values)


def require_family(edges: object) -> None:
    if not isinstance(edges, EdgeFamily):
        raise TypeError(f"edges must be an edge family, such as Bernoulli(); got {edges!r}.")


def count_times_log(count: Array, value: Array) -> Array:
    """`xlogy`, with a finite gradient where both are zero."""
    return _times(count, jnp.log(jnp.where(value == 0, 1, value)), value == 0)


def _times(count: Array, log_chance: Array, impossible: Array) -> Array:
    """The logarithm is kept apart from the count, so that it is taken once for any number of counts."""
    return count * log_chance + jnp.where(impossible & (count > 0), -jnp.inf, 0)


def _non_edges(edges: Array, pairs: Array) -> Array:
    """Rounding may push the difference below zero. Unlike `maximum`, this keeps the whole slope in a clique."""
    difference = pairs - edges
    return difference - jax.lax.stop_gradient(jnp.minimum(difference, 0))


def _log_beta(a: Array, b: Array) -> Array:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)
