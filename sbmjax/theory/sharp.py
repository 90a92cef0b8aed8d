"""Bounds on Hellinger sums from products over the true blocks (S3 and S4), and the exact sum (S2).

Every function gives a logarithm, and takes `rate`, which is minus the logarithm of the affinity. A `truth` is a vector
of block sizes, or an `Interval` for the envelope that covers all of its vectors at once.
"""

import itertools
import math
from functools import reduce
from typing import Any

import numpy as np

from sbmjax.partitions.sizes import Interval, Sizes, Vector, pairs_inside
from sbmjax.support.limits import TooLargeError
from sbmjax.support.tracing import namespace
from sbmjax.theory.bound import Problem
from sbmjax.theory.logs import NOTHING, log_choose, log_sum

type Truth = Vector | Interval
type Bins = tuple[np.ndarray, np.ndarray]  # the least and the greatest size in each, as columns

_MOST_NODES = 30_000_000
# Beyond these, neighbouring sizes share a bin, and the tail comes from Chernoff's method. Both only loosen the bound.
_TERMS_A_TABLE, _MOST_BINS, _LARGEST_RADIUS = 3_000_000, 1300, 1500
_MOST_MATRICES = 3_000_000


def truths(sizes: Sizes) -> list[Truth]:
    return [sizes] if isinstance(sizes, Interval) else list(sizes.vectors())


def is_coarse(truth: Truth, radius: int) -> bool:
    """Whether the bound was loosened to keep its cost down."""
    return radius > _LARGEST_RADIUS or (isinstance(truth, Interval) and _bin_width(truth) > 1)


def total(problem: Problem, rate: Any, truth: Truth, radius: int) -> Any:
    """S3 and S4: all partitions beyond Hamming distance `radius`."""
    if problem.n > _MOST_NODES:
        raise TooLargeError(
            f'{problem.n:,} nodes is too large: the limit is {_MOST_NODES:,}. Use method="closed_form".'
        )
    others = [cross(problem, rate, truth, blocks) for blocks in problem.allowed if blocks != _count(truth)]
    return log_sum([near(rate, truth, radius), far(problem, rate, truth), *others])


def cross(problem: Problem, rate: Any, truth: Truth, blocks: int) -> Any:
    """S4: the partitions with another number of blocks."""
    count, sizes = _count(truth), problem.allowed[blocks]
    rows = _row_factors(rate, _bins(truth), blocks, sizes.largest)
    weight = (
        (problem.log_prior[blocks] - problem.log_prior[count]) / 2 + count * math.log(blocks) - math.lgamma(blocks + 1)
    )
    product = _best_product(truth, rows, rows) if isinstance(truth, Interval) else rows.sum()
    return weight - rate * float(pairs_inside(sizes.most_even)) + product


def far(problem: Problem, rate: Any, truth: Truth) -> Any:
    """S3: those with the true number, in which two true blocks fall mostly into one."""
    if (count := _count(truth)) == 1:
        return 0 * rate + NOTHING
    sizes = problem.allowed[count]
    halved, rows = (_row_factors(rate, _bins(truth), count, cap) for cap in (sizes.largest // 2, sizes.largest))
    if isinstance(truth, Interval):
        product = math.log(count) + _best_product(truth, halved, rows)
    else:
        product = log_sum(namespace(rate).where(np.eye(count, dtype=bool), halved[None], rows[None]).sum(1))
    return math.log(count**count / math.factorial(count) - 1) - rate * float(pairs_inside(sizes.most_even)) + product


def near(rate: Any, truth: Truth, radius: int) -> Any:
    """S3: those in which each true block keeps its own, and more than `radius` nodes stray."""
    if (count := _count(truth)) == 1:
        return 0 * rate + NOTHING
    xp, (low, high) = namespace(rate), _bins(truth)
    most = high + high // -count
    strays = np.arange(most.max() + 1)[None]
    kept = np.maximum(high - strays, 1)
    pairs = np.where(low == high, high * kept - _most_squares(high, kept), np.maximum(strays * (low - 2 * strays), 0))
    log_ways = np.where(strays <= most, log_choose(high, strays), NOTHING)
    terms = log_ways + strays * log_sum(-rate * _other_sizes(truth, high))[:, None] - rate * pairs.astype(float)
    rows = [terms.max(0)] * count if isinstance(truth, Interval) else list(terms)
    if radius > _LARGEST_RADIUS:
        tilts = np.geomspace(1e-3, 30, 24)
        return xp.asarray(
            [sum(log_sum(row + tilt * strays[0]) for row in rows) - tilt * (radius + 1) for tilt in tilts]
        ).min()
    return reduce(_times, (_cut_off(row, radius) for row in rows))[-1]


def exact(problem: Problem, rate: Any, truth: Vector, radius: int, blocks: int) -> Any:
    """S2: the Hellinger sum itself over one number of blocks, by listing confusion matrices."""
    if (
        math.prod(math.comb(size + blocks - 1, blocks - 1) for size in truth) * math.perm(max(blocks, len(truth)))
        > 6 * _MOST_MATRICES
    ):
        raise TooLargeError(f'The exact Hellinger sum is too large on {problem.n:,} nodes. Use method="sharp".')
    choices = [_compositions(size, blocks) for size in truth]
    picks = np.indices([len(rows) for rows in choices]).reshape(len(truth), -1)
    columns = sum(rows[pick] for rows, pick in zip(choices, picks, strict=True))
    ordered = np.sort(columns, 1)
    fits = np.any([((ordered >= low) & (ordered <= high)).all(1) for low, high in problem.allowed[blocks].boxes], 0)
    matrices = np.stack([rows[pick[fits]] for rows, pick in zip(choices, picks, strict=True)], 1)
    wide = matrices if len(truth) <= blocks else matrices.transpose(0, 2, 1)
    matchings = itertools.permutations(range(wide.shape[2]), wide.shape[1])
    matched = reduce(np.maximum, (wide[:, np.arange(wide.shape[1]), matching].sum(1) for matching in matchings))
    matrices = matrices[problem.n - matched > radius]
    disagreements = ((matrices.sum(1) ** 2).sum(1) + np.square(truth).sum()) / 2 - (matrices**2).sum((1, 2))
    log_factorials = np.array([math.lgamma(size + 1) for size in range(problem.n + 1)])
    log_ways = log_factorials[list(truth)].sum() - log_factorials[matrices].sum((1, 2)) - log_factorials[blocks]
    return (problem.log_prior[blocks] - problem.log_prior[len(truth)]) / 2 + log_sum(log_ways - rate * disagreements)


def _count(truth: Truth) -> int:
    return truth.num_blocks if isinstance(truth, Interval) else len(truth)


def _bin_width(truth: Interval) -> int:
    bins = min(_MOST_BINS, max(1, _TERMS_A_TABLE // truth.largest))
    return -(-(truth.largest - truth.smallest + 1) // bins)


def _bins(truth: Truth) -> Bins:
    if not isinstance(truth, Interval):
        return (sizes := np.array(truth)[:, None]), sizes
    low = np.arange(truth.smallest, truth.largest + 1, _bin_width(truth))[:, None]
    return low, np.minimum(low + _bin_width(truth) - 1, truth.largest)


def _most_squares(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The largest sum of squares of parts up to `part` that add up to `total`."""
    whole, rest = np.divmod(total, part)
    return whole * part**2 + rest**2


def _row_factors(rate: Any, bins: Bins, blocks: int, cap: int) -> Any:
    """G(size, blocks, cap) over the affinity to the power of the pairs in a block of that size, for each bin.

    Term by term, the ways to fill a row grow with the size and so do its disagreeing pairs.
    """
    low, high = bins
    largest = np.arange(max(-(-low.min() // blocks), 1), min(high.max(), cap) + 1)[None]
    ways = log_choose(high, largest) + (high - largest) * math.log(blocks - 1) if blocks > 1 else 0
    size = np.maximum(low, largest)
    pairs = size * (size + 1) // 2 - _most_squares(size, largest)
    return log_sum(np.where((largest * blocks >= low) & (largest <= high), ways, NOTHING) - rate * pairs.astype(float))


def _best_product(truth: Interval, first: Any, others: Any) -> Any:
    """The largest product of a factor per block over sizes that total n, by max-plus convolution over the bins."""
    xp, width, count = namespace(first), _bin_width(truth), truth.num_blocks
    spare = truth.num_nodes - count * truth.smallest
    fewest, most = max(0, -((count * (width - 1) - spare) // width)), spare // width
    best, start = first, 0
    for left in range(count - 2, -1, -1):
        totals = np.arange(max(0, fewest - left * (len(others) - 1)), most + 1)
        earlier = totals[:, None] - np.arange(len(others))[None] - start
        sums = best[np.clip(earlier, 0, len(best) - 1)] + others[None]
        best, start = xp.where((earlier >= 0) & (earlier < len(best)), sums, NOTHING).max(1), int(totals[0])
    return best[fewest - start : most + 1 - start].max()


def _other_sizes(truth: Truth, own: np.ndarray) -> np.ndarray:
    """For each bin, the sizes of the other blocks; in an envelope, the most uneven that are allowed."""
    if not isinstance(truth, Interval):
        return np.array([truth[:at] + truth[at + 1 :] for at in range(len(truth))], float)
    span, others = truth.largest - truth.smallest, np.arange(truth.num_blocks - 1)[None]
    return truth.smallest + np.clip(
        truth.num_nodes - own - others.size * truth.smallest - span * others, 0, span
    ).astype(float)


def _cut_off(coefficients: Any, radius: int) -> Any:
    """A polynomial's coefficients up to that degree, and then the sum of the rest."""
    xp = namespace(coefficients)
    head = xp.pad(coefficients[: radius + 1], (0, max(radius + 1 - len(coefficients), 0)), constant_values=NOTHING)
    return xp.append(head, log_sum(coefficients[radius + 1 :]))


def _times(first: Any, second: Any) -> Any:
    """The product of two such. Its tail is added up, since subtracting the head from the whole would cancel."""
    xp, degrees = namespace(first), np.arange(len(first))
    rest = degrees[:-1, None] - degrees[None, :-1]
    head = log_sum(xp.where(rest >= 0, first[None, :-1] + second[np.maximum(rest, 0)], NOTHING))
    beyond = degrees[:, None] + degrees[None] >= degrees[-1]
    return xp.append(head, log_sum(xp.where(beyond, first[:, None] + second[None], NOTHING).ravel()))


def _compositions(total: int, parts: int) -> np.ndarray:
    cuts = np.array(list(itertools.combinations_with_replacement(range(total + 1), parts - 1)), np.int32)
    return np.diff(cuts, prepend=0, append=total)
