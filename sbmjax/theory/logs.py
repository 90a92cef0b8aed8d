"""Arithmetic on logarithms, written once for NumPy and for JAX.

A bound's shapes depend on n. So concrete arguments go through NumPy, where a search over n compiles nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import special

from sbmjax.support.precision import in_float64
from sbmjax.support.tracing import is_traced, namespace

NOTHING = -1e200  # log 0, kept finite so that no sum or gradient is NaN


def evaluate(function: Callable[..., Any], *arguments: Any) -> Any:
    """A scalar function of real scalars, in float64. A logarithm of nothing comes out as -inf."""

    def finished(*values: Any) -> Any:
        result = function(*values)
        return namespace(result).where(result < NOTHING / 1e50, -np.inf, result)[()]

    if is_traced(arguments):
        return jax.jit(lambda *values: in_float64(lambda *wide: jnp.asarray(finished(*wide)), *values))(
            *map(jnp.asarray, arguments)
        )
    return finished(*map(np.float64, arguments))


def log_sum(terms: Any, axis: int = -1) -> Any:
    xp = namespace(terms)
    terms = xp.asarray(terms)
    top = terms.max(axis, initial=NOTHING, keepdims=True)
    top = jax.lax.stop_gradient(top) if xp is jnp else top
    return top.squeeze(axis) + xp.log(xp.maximum(xp.exp(terms - top).sum(axis), 1e-300))


def largest(values: Sequence[Any]) -> Any:
    return namespace(values).asarray(values).max(initial=NOTHING)


def log_choose(n: Any, k: Any) -> Any:
    """Of whole numbers on the host."""
    possible = (k >= 0) & (k <= n)
    value = special.gammaln(n + 1) - special.gammaln(np.abs(k) + 1) - special.gammaln(np.abs(n - k) + 1)
    return np.where(possible, value, NOTHING)
