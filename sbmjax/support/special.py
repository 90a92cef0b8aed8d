"""Special functions for the inner loops."""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

_SHIFT = 8
_STIRLING = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12


def log_gamma(x: ArrayLike) -> Array:
    """log Gamma(x) for x >= 0, by Stirling's series. JAX's own also covers x < 0, at several times the cost."""
    x = jnp.asarray(x, jnp.result_type(x, 1.0))
    small = x < _SHIFT
    low, high = jnp.where(small, x, 1), jnp.where(small, x + _SHIFT, x)
    middle = low * (low + 7)  # the factors x to x + 7, paired from the outside in
    rising = jnp.where(small, middle * (middle + 6) * (middle + 10) * (middle + 12), 1)
    inverse = 1 / high
    series = _STIRLING[0] * inverse
    for coefficient in _STIRLING[1:]:
        series = (series * inverse + coefficient) * inverse
    return (high - 0.5) * jnp.log(high) - high + series + math.log(2 * math.pi) / 2 - jnp.log(rising)
