"""Special functions for the inner loops."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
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


@jax.custom_jvp
def quick_log(x: Array) -> Array:
    """log x to rounding, for finite x > 0 only. On a CPU it takes half the time of JAX's own."""
    info = jnp.finfo(x.dtype)
    lowest = np.array(math.sqrt(0.5), x.dtype).view(f"int{info.bits}")
    bits = lax.bitcast_convert_type(x, lowest.dtype) - lowest
    # With x = 2^e m and m within a factor sqrt(2) of 1, log m = 2 atanh((m - 1) / (m + 1)) has a short series.
    mantissa = lax.bitcast_convert_type((bits & (2**info.nmant - 1)) + lowest, x.dtype)
    ratio, series = (mantissa - 1) / (mantissa + 1), jnp.zeros_like(x)
    for power in range(9 if info.bits == 32 else 19, 0, -2):
        series = series * ratio**2 + 2 / power
    return (bits >> info.nmant).astype(jnp.int32).astype(x.dtype) * math.log(2) + ratio * series


quick_log.defjvps(lambda change, _, x: change / x)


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
    value = (high - 0.5) * quick_log(high) - high + series + math.log(2 * math.pi) / 2 - quick_log(rising)
    return jnp.where(x == 0, jnp.inf, value)
