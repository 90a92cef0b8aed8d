"""The paper's closed forms for the window model, in its three regimes.

At a fixed n a regime is only a way to write p and q: each formula holds wherever its conditions do.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from sbmjax.models.base import Model
from sbmjax.support.tracing import as_parameter, namespace
from sbmjax.theory.bound import Bound, Problem, require_problem
from sbmjax.theory.hellinger import neg_log_affinity, signal
from sbmjax.theory.logs import evaluate


class Regime(eqx.Module):
    """Bounds on expected posterior mass, for the worst true partition.

    Attributes:
        each_wrong_count: On any one wrong number of blocks.
        wrong_count: On all of them.
        recovery: On the partitions beyond Hamming distance `radius` from the truth.
    """

    each_wrong_count: Bound
    wrong_count: Bound
    recovery: Bound
    radius: Any

    def miss(self, level: float) -> Bound:
        """Examples 5.3, 5.4 and 5.6: the chance that a credible set of this level, enlarged by `radius`, misses."""
        return self.recovery.scaled(-math.log(as_parameter(level, "level", high=1, open_low=True)), "Lemma 5.5")

    def test_errors(self, odds: float = 1.0) -> tuple[Bound, Bound]:
        """Examples 6.2 to 6.4: both errors when a number of blocks is rejected at posterior odds above `odds`."""
        odds = float(as_parameter(odds, "odds", open_low=True))
        return (
            self.wrong_count.scaled(math.log(2 + 2 / odds), "Theorem 6.1"),
            self.each_wrong_count.scaled(math.log(2 + 2 * odds), "Theorem 6.1"),
        )


def dense(model: Model, n: int) -> Regime:
    """Examples 3.4 and 4.4: exact recovery when p and q do not shrink with n."""
    return _dense(require_problem(model, n, "This regime"))


def chernoff_hellinger(model: Model, n: int) -> Regime:
    """Examples 3.5 and 4.5: exact recovery when degrees grow as log n."""
    return _chernoff_hellinger(require_problem(model, n, "This regime"))


def kesten_stigum(model: Model, n: int, fraction: float | None = None) -> Regime:
    """Almost exact recovery when degrees are bounded.

    With a `fraction` of the nodes for the radius, these are Examples 3.6 and 4.6. Without, the radius is that of
    Example 5.6, which S8 proves.
    """
    problem = require_problem(model, n, "This regime")
    if fraction is None:
        return _small_radius(problem)
    return _almost_exact(problem, float(as_parameter(fraction, "fraction", high=1, open_low=True)))


def closed_form(problem: Problem, radius: int) -> Bound:
    """The least of the closed forms that apply at this radius; if none does, the conditions are Example 4.4's."""
    bounds = [_dense(problem).recovery, _chernoff_hellinger(problem).recovery]
    if radius:
        small = _small_radius(problem)
        within = {"a radius of at least that of Example 5.6": small.radius < radius + 1}
        bounds += [_almost_exact(problem, min(radius / problem.n, 1)).recovery, small.recovery.scaled(0, "S8", within)]
    xp = namespace(bounds)
    applies, values = (
        xp.asarray(each) for each in zip(*((bound.applies, bound.formula) for bound in bounds), strict=True)
    )
    best = xp.argmin(xp.where(applies, values, np.inf))
    if xp is np:
        return bounds[best]
    conditions = {statement: holds | applies.any() for statement, holds in bounds[0].conditions.items()}
    return Bound(values[best], conditions, "Examples 4.4 to 5.6")


def _most(problem: Problem) -> int:
    return max(problem.prior.max_components(problem.n), 2)


def _strength(problem: Problem, of_pair: Callable[[Any, Any], Any]) -> Any:
    return evaluate(of_pair, problem.p, problem.q)


def _counts(problem: Problem, strength: Any, name: str, factor: int, example: str) -> tuple[Bound, Bound]:
    most = _most(problem)
    conditions = problem.in_paper_window | {
        f"{name} >= {factor} L^2 log L": strength >= factor * most**2 * math.log(most)
    }
    each = Bound(-strength * (problem.n / (factor * most**2)), conditions, f"Example {example}")
    return each, Bound(each.formula + math.log(most), conditions, each.argument)


def _with(counts: tuple[Bound, Bound], log_tail: Any, conditions: dict[str, Any], example: str, radius: Any) -> Regime:
    total = namespace(counts, log_tail).logaddexp(counts[1].formula, log_tail)
    return Regime(*counts, Bound(total, counts[1].conditions | conditions, f"Example {example}"), radius)


def _exact(problem: Problem, strength: Any, name: str, factor: int, examples: tuple[str, str]) -> Regime:
    most, divisor = _most(problem), 2 * factor // 3
    enough = strength >= divisor * most**2 * (most - 1) * math.log(2 * problem.n)
    log_tail = math.log(2) + 0.5 - strength / (divisor * most)
    conditions = {f"{name} >= {divisor} L^2 (L - 1) log(2n)": enough}
    return _with(_counts(problem, strength, name, factor, examples[0]), log_tail, conditions, examples[1], 0)


def _dense(problem: Problem) -> Regime:
    return _exact(problem, problem.n * _strength(problem, neg_log_affinity), "-n log(affinity)", 12, ("3.4", "4.4"))


def _signal(problem: Problem) -> Any:
    return _strength(problem, lambda p, q: signal(problem.n, p, q))


_SIGNAL = "n (sqrt p - sqrt q)^2"


def _chernoff_hellinger(problem: Problem) -> Regime:
    return _exact(problem, _signal(problem), _SIGNAL, 48, ("3.5", "4.5"))


def _almost_exact(problem: Problem, fraction: float) -> Regime:
    most, strength, radius = _most(problem), _signal(problem), fraction * problem.n
    decay = math.log(fraction / (2 * (most - 1))) - 1 + strength / (16 * most**2 * (most - 1))
    conditions = {
        "a radius from 2 L (L - 1) to below n": 2 * most * (most - 1) <= radius < problem.n,
        "enough signal for that radius (equation 21)": decay >= math.sqrt(2 * most * (most - 1) / radius),
    }
    return _with(
        _counts(problem, strength, _SIGNAL, 48, "3.6"), math.log(2) - radius * decay / 4, conditions, "4.6", radius
    )


def _small_radius(problem: Problem) -> Regime:
    most, strength = _most(problem), _signal(problem)
    radius = 2.0 * (most - 1) * problem.n * namespace(strength).exp(2 - strength / (4 * most))
    return _with(_counts(problem, strength, _SIGNAL, 48, "3.6"), math.log(2) - radius / 4, {}, "5.6", radius)
