"""Special functions for the inner loops."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike

_in_hot_loop = ContextVar("in_hot_loop", default=False)
_SHIFT = 8
_STIRLING = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12


@contextmanager
def hot_loop() -> Iterator[None]:
    """Code traced in here evaluates `log_gamma` so often that speed matters more than time to compile."""
    with _in_hot_loop.set(True):
        yield


def log_gamma(x: ArrayLike) -> Array:
    """log Gamma(x) for x >= 0."""
    x = jnp.asarray(x, jnp.result_type(x, 1.0))
    return _stirling(x) if _in_hot_loop.get() and x.ndim else gammaln(x)


@jax.jit
def _stirling(x: Array) -> Array:
    """Several times faster than JAX's own, which also covers x < 0."""
    small = x < _SHIFT
    low, high = jnp.where(small, x, 1), jnp.where(small, x + _SHIFT, x)
    middle = low * (low + 7)  # the factors x to x + 7, paired from the outside in
    rising = jnp.where(small, middle * (middle + 6) * (middle + 10) * (middle + 12), 1)
    inverse = 1 / high
    series = _STIRLING[0] * inverse
    for coefficient in _STIRLING[1:]:
        series = (series * inverse + coefficient) * inverse
    return (high - 0.5) * jnp.log(high) - high + series + math.log(2 * math.pi) / 2 - jnp.log(rising)
