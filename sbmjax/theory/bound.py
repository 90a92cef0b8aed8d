"""A bound with its conditions, and the problem that bounds are about."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce, wraps
from operator import and_
from typing import Any, Concatenate

import equinox as eqx
import numpy as np

from sbmjax.models.base import Model, require_model
from sbmjax.models.planted import PlantedPartition
from sbmjax.models.size_priors import SizePrior, SizeWindow
from sbmjax.partitions.sizes import Sizes
from sbmjax.support.limits import MAX_NODES, TooLargeError, require_count
from sbmjax.support.tracing import as_bool, is_traced, namespace
from sbmjax.theory.hellinger import neg_log_affinity
from sbmjax.theory.logs import evaluate


class Bound(eqx.Module):
    """An upper bound on a probability. Where a condition fails it says nothing: its value is 1.

    Attributes:
        conditions: Whether each holds, by its statement.
        argument: The result that it rests on.
    """

    formula: Any  # the logarithm, whether or not it applies
    conditions: dict[str, Any]
    argument: str = eqx.field(static=True)

    @property
    def applies(self) -> Any:
        return as_bool(reduce(and_, self.conditions.values(), np.True_))

    @property
    def log_value(self) -> Any:
        """It may exceed 0, which shows how far the bound is from saying anything."""
        return namespace(self).where(self.applies, self.formula, 0)[()]

    @property
    def value(self) -> Any:
        xp = namespace(self)
        return xp.exp(xp.minimum(self.log_value, 0))

    @property
    def reason(self) -> str:
        """The conditions that fail, in words; empty if none does."""
        failed = [statement for statement, holds in self.conditions.items() if not np.all(holds)]
        return f"it needs {' and '.join(failed)}" if failed else ""

    def scaled(self, log_factor: Any, argument: str, conditions: Mapping[str, Any] | None = None) -> Bound:
        return Bound(
            self.formula + log_factor, self.conditions | dict(conditions or {}), f"{argument}, from {self.argument}"
        )

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.formula):
            return f"Bound({self.argument}; traced or batched)"
        if not self.applies:
            return f"Bound(no guarantee by {self.argument}: {self.reason})"
        return f"Bound({self.value:.3g} by {self.argument}{'; it says nothing' if self.value >= 1 else ''})"


@dataclass(frozen=True)
class Problem:
    """A planted partition with known p and q and a prior on sizes, on n nodes."""

    p: Any
    q: Any
    prior: SizePrior
    n: int

    @cached_property
    def allowed(self) -> dict[int, Sizes]:
        return self.prior.allowed(self.n)

    @cached_property
    def log_prior(self) -> dict[int, float]:
        return self.prior.log_prob_each(self.n)

    @property
    def in_paper_window(self) -> dict[str, bool]:
        prior = self.prior
        window = isinstance(prior, SizeWindow) and prior.width == SizeWindow(prior.L).width
        return {"a SizeWindow of the default width, and n >= 4": window and self.n >= 4}

    def sizes(self, num_blocks: int) -> Sizes:
        if require_count(num_blocks, "The number of blocks") not in self.allowed:
            raise ValueError(f"The prior allows {list(self.allowed)} blocks on {self.n} nodes, not {num_blocks}.")
        return self.allowed[num_blocks]

    def bound(self, of_rate: Callable[[Any], Any], argument: str, conditions: Mapping[str, Any] | None = None) -> Bound:
        """From the logarithm of a bound as a function of b, minus the logarithm of the affinity."""
        return Bound(
            evaluate(lambda p, q: of_rate(neg_log_affinity(p, q)), self.p, self.q), dict(conditions or {}), argument
        )


def problem_of(model: Model, n: int) -> Problem | Bound:
    """The problem; or if the theory does not cover this model, a bound that says why."""
    require_model(model)
    if (n := require_count(n, "n")) > MAX_NODES * 10:
        raise TooLargeError(f"{n:,} nodes is too large for a bound; the limit is {MAX_NODES * 10:,}.")
    conditions = {
        "a PlantedPartition with known p and q": isinstance(model, PlantedPartition) and model.known,
        "a SizeWindow or FixedSizes prior": isinstance(model.blocks, SizePrior),
    }
    if isinstance(model, PlantedPartition) and isinstance(model.blocks, SizePrior) and model.known:
        return Problem(model.p, model.q, model.blocks, n)
    return Bound(np.float64(0), conditions, "any result here")


def require_problem(model: Model, n: int, user: str) -> Problem:
    if isinstance(problem := problem_of(model, n), Bound):
        raise ValueError(f"{user} has no guarantee to work with: {problem.reason}.")
    return problem


def of_model[**P](function: Callable[Concatenate[Problem, P], Bound]) -> Callable[Concatenate[Model, int, P], Bound]:
    """Let a function of a `Problem` take a model and n instead."""

    @wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def checked(model: Model, n: int, /, *arguments: P.args, **options: P.kwargs) -> Bound:
        problem = problem_of(model, n)
        return problem if isinstance(problem, Bound) else function(problem, *arguments, **options)

    return checked
