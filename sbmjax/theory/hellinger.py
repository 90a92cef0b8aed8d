"""How far apart two edge probabilities are."""

from typing import Any

from jaxtyping import ArrayLike

from sbmjax.support.tracing import as_parameter, namespace

_LEAST_AFFINITY = 1e-300


def affinity(p: ArrayLike, q: ArrayLike) -> Any:
    """The Hellinger affinity of two Bernoulli distributions, sqrt(pq) + sqrt((1 - p)(1 - q)); elementwise.

    >>> round(float(affinity(0.1, 0.9)), 6)
    0.6
    """
    return _affinity(as_parameter(p, "p", high=1), as_parameter(q, "q", high=1))


def neg_log_affinity(p: ArrayLike, q: ArrayLike) -> Any:
    """Minus its logarithm, without cancellation when p and q are close. It stops at 690 where the affinity is 0."""
    p, q = as_parameter(p, "p", high=1), as_parameter(q, "q", high=1)
    xp = namespace(p, q)
    sums = xp.sqrt(p) + xp.sqrt(q), xp.sqrt(1 - p) + xp.sqrt(1 - q)
    distance = sum(((p - q) / xp.where(total > 0, total, 1)) ** 2 for total in sums) / 2
    floor = max(_LEAST_AFFINITY, xp.finfo(xp.result_type(distance)).tiny)
    return xp.where(distance < 0.5, -xp.log1p(-xp.minimum(distance, 0.5)), -xp.log(xp.maximum(_affinity(p, q), floor)))[
        ()
    ]


def signal(n: int, p: Any, q: Any) -> Any:
    """S = n (sqrt p - sqrt q)^2."""
    xp = namespace(p, q)
    return n * (xp.sqrt(p) - xp.sqrt(q)) ** 2


def _affinity(p: Any, q: Any) -> Any:
    xp = namespace(p, q)
    return xp.minimum(xp.sqrt(p) * xp.sqrt(q) + xp.sqrt(1 - p) * xp.sqrt(1 - q), 1)
