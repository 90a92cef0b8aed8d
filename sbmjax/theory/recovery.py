"""How much posterior mass can lie away from the truth, and how many nodes make that small."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, Literal

from sbmjax.models.base import Model
from sbmjax.models.size_priors import SizeWindow
from sbmjax.partitions.sizes import Vector
from sbmjax.support.limits import TooLargeError, require_count
from sbmjax.support.tracing import as_parameter, require_concrete
from sbmjax.theory import paper, regimes, sharp
from sbmjax.theory.bound import Bound, Problem, problem_of, require_problem
from sbmjax.theory.logs import largest, log_sum

type Method = Literal["sharp", "summed", "closed_form", "hellinger"]

_METHODS = "sharp", "summed", "closed_form", "hellinger"
_RUN = 40  # sizes in a row that must be certified, since rounding makes the bounds go up and down with n
_LOOK_BACK, _CHEAP = 200, 2000
_MOST_NODES = 20_000_000


def recovery_bound(
    model: Model, n: int, *, radius: int = 0, method: Method = "sharp", sizes: Sequence[int] | None = None
) -> Bound:
    """A bound on the expected posterior mass beyond a Hamming distance from the true partition, whichever that is.

    It is about the exact posterior of a `PlantedPartition` with the true p and q, under a `SizeWindow` or `FixedSizes`
    prior that allows the truth. It is a `jit`, `vmap` and `grad` function of p and q.

    Args:
        method: `"sharp"` (S1, S3 and S4); the paper's `"summed"` (Propositions 3.1 and 4.1) or `"closed_form"`
            (Examples 4.4 to 5.6); or `"hellinger"` (S1 and S2), the sharpest, for two blocks or few nodes.
        sizes: The true blocks' sizes, for a bound on that case alone.

    >>> from sbmjax import PlantedPartition
    >>> recovery_bound(PlantedPartition(0.5, 0.1, SizeWindow(3)), 110)
    Bound(0.0437 by S1, S3 and S4)
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, _METHODS))}; got {method!r}.")
    radius = require_count(radius, "radius", least=0)
    if isinstance(problem := problem_of(model, n), Bound):
        return problem
    given = None if sizes is None else true_sizes(problem, sizes)
    counts = list(problem.allowed) if given is None else [len(given)]
    match method:
        case "closed_form":
            return regimes.closed_form(problem, radius)
        case "summed":
            return paper.summed(problem, radius, counts)
        case "sharp":
            truths = [given] if given else [truth for each in problem.allowed.values() for truth in sharp.truths(each)]
            loosened = (
                ", coarsened to keep its cost down" if any(sharp.is_coarse(truth, radius) for truth in truths) else ""
            )
            return problem.bound(
                lambda rate: largest([sharp.total(problem, rate, truth, radius) for truth in truths]) - math.log(2),
                f"S1, S3 and S4{loosened}",
            )

    def worst(rate: Any) -> Any:
        vectors = (
            [given] if given else (vector for each in reversed(problem.allowed.values()) for vector in each.vectors())
        )
        return largest(
            [
                log_sum([sharp.exact(problem, rate, vector, radius, blocks) for blocks in problem.allowed])
                for vector in vectors
            ]
        )

    return problem.bound(lambda rate: worst(rate) - math.log(2), "S1 and S2")


def min_nodes(model: Model, *, error: float = 0.05, method: Method = "sharp") -> int:
    """The fewest nodes from which `recovery_bound` is at most `error`: there, and at the next 39 sizes.

    The search starts at 4 L (L - 1), where the default window first allows every number of blocks.

    >>> from sbmjax import PlantedPartition
    >>> min_nodes(PlantedPartition(0.5, 0.1, SizeWindow(3)))
    109
    """
    require_concrete(model, "min_nodes")
    problem, log_error = (
        require_problem(model, 1, "min_nodes"),
        math.log(as_parameter(error, "error", high=1, open_low=True)),
    )
    if not isinstance(problem.prior, SizeWindow):
        raise ValueError("FixedSizes fixes the number of nodes. Give min_nodes a SizeWindow, or use recovery_bound.")
    if problem.p == problem.q:
        raise ValueError("With p equal to q, no number of nodes recovers the blocks. Make them differ.")

    @cache
    def certified(n: int) -> bool:
        bound = recovery_bound(model, n, method=method)
        if n >= _MOST_NODES and not (bound.applies and bound.log_value <= log_error):
            reason = bound.reason or "p and q are too close"
            raise TooLargeError(f"No size up to {_MOST_NODES:,} nodes is certified by this method: {reason}.")
        return bound.applies and bound.log_value <= log_error

    low = high = floor = 4 * problem.prior.L * (problem.prior.L - 1)
    while not certified(high):
        low, high = high, min(2 * high, _MOST_NODES)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if certified(middle) else (middle, high)
    start = max(floor, high - _LOOK_BACK) if high < _CHEAP or method != "sharp" else high
    for n in count(start):
        if not certified(n):
            start = n + 1
        elif n - start + 1 == _RUN:
            break
    return start


def true_sizes(problem: Problem, sizes: Sequence[int]) -> Vector:
    vector = tuple(sorted(require_count(size, "Every block size") for size in sizes))
    boxes = problem.sizes(len(vector)).boxes
    if sum(vector) != problem.n or not any(
        all(a <= size <= b for a, size, b in zip(low, vector, high, strict=True)) for low, high in boxes
    ):
        raise ValueError(f"The prior does not allow the sizes {vector} on {problem.n} nodes, so nothing is guaranteed.")
    return vector


def count_bound(problem: Problem, truths: Sequence[int], rivals: Sequence[int]) -> Bound:
    """S4: the Hellinger sum over these rival numbers of blocks, for the worst truth with one of those numbers."""

    def of_rate(rate: Any) -> Any:
        each = [truth for blocks in truths for truth in sharp.truths(problem.allowed[blocks])]
        return largest([log_sum([sharp.cross(problem, rate, truth, rival) for rival in rivals]) for truth in each])

    return problem.bound(of_rate, "S4")
