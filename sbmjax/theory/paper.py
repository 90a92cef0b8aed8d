"""The paper's general bounds on expected posterior mass, corrected. Those that say so take a model and n first."""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from sbmjax.theory.bound import Bound, Problem, of_model
from sbmjax.theory.logs import largest, log_choose, log_sum

_LOG_2 = math.log(2)


def log_set_bound(rate: Any, log_prior_ratio: float, log_size: float, disagreements: Any) -> Any:
    """Proposition 2.5: for a set of partitions that each disagree with the truth on at least that many pairs.

    `rate` is `neg_log_affinity`, and the ratio is of the set's prior probability to the truth's.
    """
    return _LOG_2 + np.maximum(log_prior_ratio, log_size) - rate * disagreements


def log_partitions_bound(n: int, num_blocks: int) -> float:
    """Equation 5: a bound on the number of partitions into fewer than n blocks."""
    if not 1 <= num_blocks < n:
        raise ValueError(f"The bound holds for 1 to n - 1 blocks; got {num_blocks} on {n} nodes.")
    return float(log_choose(n, num_blocks)) + (n - num_blocks) * math.log(num_blocks) - _LOG_2


def log_ring_size(n: int, num_blocks: int, distance: Any) -> Any:
    """Lemma B.6: a bound on the number of partitions at `partitions.largest_stray` that distance from the truth."""
    moved = num_blocks * (num_blocks - 1) * distance
    return moved * _LOG_2 + log_choose(n * (num_blocks - 1), moved)


def separated(problem: Problem) -> dict[str, bool]:
    holds = all(fewer.smallest >= more.largest for fewer, more in pairwise(problem.allowed.values()))
    return {"that fewer blocks are always larger (Assumption 2.1)": holds}


def balanced(problem: Problem) -> dict[str, bool]:
    holds = all(2 * sizes.smallest >= sizes.largest for sizes in problem.allowed.values())
    return {"that no block is over twice the size of another (Assumption 4.2)": holds}


@of_model
def wrong_count(
    problem: Problem, true_blocks: int, blocks: int, form: Literal["general", "largest", "window"] = "general"
) -> Bound:
    """`(model, n, ...)`: the mass of one wrong number of blocks, by Proposition 3.1, equation 8 or equation 12."""
    problem.sizes(true_blocks), problem.sizes(blocks)
    conditions = separated(problem) | {"a number of blocks that is not the true one": blocks != true_blocks}
    match form:
        case "general":
            return problem.bound(
                lambda rate: _wrong_count(problem, rate, true_blocks, blocks), "Proposition 3.1", conditions
            )
        case "largest":
            most, gap = max(sizes.log_count for sizes in problem.allowed.values()), _gap(problem, true_blocks, blocks)
            return problem.bound(lambda rate: log_set_bound(rate, most, most, gap), "equation 8", conditions)
        case "window":
            n, most = problem.n, problem.prior.max_components(problem.n)
            return problem.bound(
                lambda rate: 2 * n * math.log(most) - rate * (n * n / (4 * most**2)),
                "equation 12",
                conditions | problem.in_paper_window,
            )
    raise ValueError(f'form must be "general", "largest" or "window"; got {form!r}.')


@of_model
def ring(problem: Problem, true_blocks: int, distance: int) -> Bound:
    """`(model, n, ...)`: Proposition 4.1, the mass at one `partitions.largest_stray` distance from the truth."""
    in_range = true_blocks >= 2 and 1 <= distance <= problem.sizes(true_blocks).largest / 2
    conditions = balanced(problem) | {"two or more blocks, and a distance from 1 to half the largest": in_range}
    return problem.bound(
        lambda rate: _rings(problem, rate, true_blocks, np.array(distance)), "Proposition 4.1", conditions
    )


@of_model
def wrong_labels(problem: Problem, true_blocks: int) -> Bound:
    """`(model, n, ...)`: Corollary 4.3, the mass of wrong partitions with the true number of blocks, in closed form."""
    sizes, pairs = problem.sizes(true_blocks), max(true_blocks * (true_blocks - 1), 1)

    def of_rate(rate: Any) -> Any:
        log_y = math.log(2 * problem.n) - rate * ((2 * sizes.smallest - sizes.largest) / pairs)
        return _LOG_2 + pairs * log_y + (true_blocks - 1) * math.e**log_y

    return problem.bound(of_rate, "Corollary 4.3", balanced(problem) | {"two or more blocks": true_blocks >= 2})


def summed(problem: Problem, radius: int, truths: list[int]) -> Bound:
    """Propositions 3.1 and 4.1 added up, for the worst of these numbers of blocks. Lemma B.7 converts the radius."""

    def given(rate: Any, truth: int) -> Any:
        first = radius // max(truth * (truth - 1), 1) + 1
        distances = np.arange(first, problem.allowed[truth].largest // 2 + 1 if truth > 1 else 0)
        others = [_wrong_count(problem, rate, truth, blocks) for blocks in problem.allowed if blocks != truth]
        return log_sum([log_sum(_rings(problem, rate, truth, distances)), *others])

    conditions = separated(problem) | balanced(problem)
    return problem.bound(
        lambda rate: largest([given(rate, truth) for truth in truths]), "Propositions 3.1 and 4.1", conditions
    )


def _gap(problem: Problem, first: int, second: int) -> float:
    """Lemma B.2."""
    return problem.n / 2 * (problem.allowed[min(first, second)].smallest - problem.allowed[max(first, second)].largest)


def _wrong_count(problem: Problem, rate: Any, truth: int, blocks: int) -> Any:
    log_size = problem.allowed[blocks].log_count
    return log_set_bound(
        rate, log_size + problem.log_prior[blocks] - problem.log_prior[truth], log_size, _gap(problem, truth, blocks)
    )


def _rings(problem: Problem, rate: Any, truth: int, distances: np.ndarray) -> Any:
    log_sizes = log_ring_size(problem.n, truth, distances)
    return log_set_bound(
        rate, log_sizes, log_sizes, 2.0 * distances * np.maximum(problem.allowed[truth].smallest - distances, 0)
    )
