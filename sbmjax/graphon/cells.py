"""The probability that two points lie in each pair of blocks, when the blocks' lengths are Dirichlet.

Write s[q] for the boundary after q blocks. All follows from the chance that s[q] > u and s[l] <= v, for q < l. As
s[q] / s[l] is Beta and independent of s[l], that is one integral over s[l] from u to v.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float
lazy from scipy import special

type Points = Float[np.ndarray, "points"]
type Rule = tuple[np.ndarray, np.ndarray]  # nodes and weights on [0, 1]

_TAIL = 1e-14
_COARSE = 1e-7  # the tolerance from which rules with fewer nodes will do
_SMOOTH_POWER = 8  # a power of at least this much is smooth enough at zero for Gauss's rule
_INTEGRALS_A_BATCH = 20_000


def cells(
    shapes: Float[np.ndarray, "k"], u: Points, v: Points, tolerance: float = 1e-11
) -> Float[np.ndarray, "points k k"]:
    """For u <= v. With the points in order of u and then v, each integral extends the last, which is fast."""
    count, ends = len(shapes), np.cumsum(shapes)[:-1]
    rest = shapes.sum() - ends
    values, which = np.unique([u, v], return_inverse=True)
    before_u, before_v = special.betainc(ends[:, None], rest[:, None], values)[:, which.reshape(2, -1)].transpose(
        1, 0, 2
    )
    # Entry (q, l) is the chance that s[q] <= u and s[l] <= v. Unless both are in doubt, that is the lesser chance.
    joint = np.zeros((count + 1, count + 1, len(u)))
    joint[0, 0], joint[1:count, 0], joint[0, 1:count] = 1, before_u, before_v
    np.minimum(before_u[:, None], before_v[None], out=joint[1:count, 1:count])
    doubt_u, doubt_v = (abs(chance - 0.5) < 0.5 - tolerance for chance in (before_u, before_v))
    for first, second in np.argwhere(np.triu(doubt_u.astype(np.float32) @ doubt_v.T, 1)):
        at = np.flatnonzero(doubt_u[first] & doubt_v[second])
        outer, ratio = (ends[second], rest[second]), (ends[first], ends[second] - ends[first])
        between = _between(outer, ratio, u, v, at, before_v[second] - joint[first + 1, second + 1], tolerance)
        joint[first + 1, second + 1, at] = before_v[second, at] - between
    return np.maximum(np.diff(np.diff(joint, axis=0), axis=1), 0).transpose(2, 0, 1)


def _between(
    outer: tuple[float, float],
    ratio: tuple[float, float],
    u: Points,
    v: Points,
    at: np.ndarray,
    known: Points,
    tolerance: float,
) -> Points:
    """The chance that u < s[q] and s[l] <= v, at some of the points. At the others it is `known`."""
    outer_low, outer_high, ratio_low, ratio_high = (
        inverse(*shapes, max(tolerance / 10, _TAIL))
        for shapes in (outer, ratio)
        for inverse in (special.betaincinv, special.betainccinv)
    )
    start, low, high = u[at], np.where((at > 0) & (u[at - 1] == u[at]), v[at - 1], np.inf), v[at]
    length = high - low
    scale = np.minimum(_deviation(*outer), high * _deviation(*ratio) * sum(ratio) / ratio[0])
    smooth = (length >= 0) & (low >= 2 * length) & (length <= 4 * scale)
    smooth &= ((ratio[1] >= _SMOOTH_POWER) | (low - start >= length)) & (
        (outer[1] >= _SMOOTH_POWER) | (1 - high >= length)
    )
    # Outside these limits one factor of the integrand is 0, or the other is 1.
    lower = np.clip(np.maximum(outer_low, start / ratio_high), start, high)
    upper = np.clip(np.minimum(outer_high, start / max(ratio_low, 1e-300)), lower, high)
    low, smooth = np.where(smooth, low, lower), smooth & (upper > lower)
    high = np.where(smooth, high, upper)
    log_scale = -special.betaln(*outer)

    def integrand(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        y = np.clip(y, 1e-300, 1 - 1e-16)
        chance, doubtful = np.ones_like(y), y * ratio_low < start[rows, None]
        chance[doubtful] = special.betainc(ratio[1], ratio[0], np.maximum(1 - start[rows, None] / y, 0)[doubtful])
        return chance * np.exp(log_scale + (outer[0] - 1) * np.log(y) + (outer[1] - 1) * np.log1p(-y))

    pieces, fine = np.zeros(len(at)), tolerance < _COARSE
    for rule, rows in [
        (_gauss(5 if fine else 3), smooth & (length <= scale)),
        (_gauss(10 if fine else 6), smooth & (length > scale)),
        (_tanh_sinh(15 if fine else 8), ~smooth & (upper > lower)),
    ]:
        pieces[rows] = _integrals(integrand, rule, low, high, np.flatnonzero(rows))
    pieces[~smooth] += special.betainc(*outer, v[at][~smooth]) - special.betainc(*outer, upper[~smooth])
    resumed = smooth & (np.diff(at, prepend=-2) > 1)
    pieces[resumed] += known[at[resumed] - 1]
    firsts, running = np.flatnonzero(~smooth | resumed), np.cumsum(pieces)
    return running - (running - pieces)[firsts].repeat(np.diff(firsts, append=len(at)))


def _integrals(integrand: Callable[..., np.ndarray], rule: Rule, low: Points, high: Points, rows: np.ndarray) -> Points:
    return np.concatenate(
        [
            (high - low)[some] * (integrand(low[some, None] + (high - low)[some, None] * rule[0], some) @ rule[1])
            for some in np.array_split(rows, 1 + len(rows) // _INTEGRALS_A_BATCH)
        ]
    )


@cache
def _gauss(count: int) -> Rule:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def _tanh_sinh(density: int) -> Rule:
    """A rule that does not mind powers at its ends."""
    steps = np.arange(-3 * density - 3, 3 * density + 4) / density
    nodes = special.expit(np.pi * np.sinh(steps))
    return nodes, np.pi / density * np.cosh(steps) * nodes * (1 - nodes)


def _deviation(a: float, b: float) -> float:
    return np.sqrt(a * b / (a + b + 1)) / (a + b)
