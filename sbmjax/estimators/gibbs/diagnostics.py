"""Whether chains agree, and how many independent draws they are worth.

The formulas are those of Gelman and others, "Bayesian Data Analysis", with Geyer's initial monotone sequence.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Scalar


class Mixing(NamedTuple):
    r_hat: Scalar
    ess: Scalar
    variance: Scalar


def mixing(trace: Float[Array, "chain draw"]) -> Mixing:
    """Split R-hat and effective sample size. A quantity that never changes has mixed perfectly."""
    length = trace.shape[1] // 2
    halves = (trace - trace[0, 0])[:, -2 * length :].reshape(-1, length)
    spectrum = jnp.abs(jnp.fft.rfft(halves - halves.mean(1, keepdims=True), 2 * length)) ** 2
    covariances = jnp.fft.irfft(spectrum.mean(0), 2 * length)[: length - length % 2] / length
    within, variance = covariances[0] * length / (length - 1), covariances[0] + halves.mean(1).var(ddof=1)
    sums = (1 - (within - covariances) / variance).at[0].set(1).reshape(-1, 2).sum(1)
    time = jnp.maximum(2 * lax.cummin(jnp.maximum(sums, 0)).sum() - 1, 1)
    varies = variance > 0
    return Mixing(jnp.where(varies, jnp.sqrt(variance / within), 1), halves.size / jnp.where(varies, time, 1), variance)
