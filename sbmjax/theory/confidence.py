"""Sets of partitions that hold the true one with a stated frequency."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from sbmjax.estimators.exact.table import Table
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.estimators.results.sets import just_below
from sbmjax.models.arguments import require_rows
from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.limits import require_count
from sbmjax.support.tracing import as_parameter, require_concrete
from sbmjax.theory import nulls
from sbmjax.theory.bound import Bound, problem_of
from sbmjax.theory.hypotheses import e_value, edges_of, exactness, generator
from sbmjax.theory.recovery import recovery_bound


@dataclass(frozen=True, repr=False)
class ConfidenceSet:
    """Attributes:
    level: The least probability, over graphs drawn from any true partition, that the set contains it.
    argument: What that rests on.
    radius: The Hamming distance by which a credible set was enlarged, if one was.
    contains: From labels to whether they are in the set.
    """

    level: float
    argument: str
    contains: Callable[[ArrayLike], bool]
    radius: int = 0

    def __repr__(self) -> str:
        return f"ConfidenceSet(level {self.level:g}, by {self.argument})"


def confidence_set(
    posterior: Posterior, level: float, *, key: PRNGKeyArray, radius: int | None = None, simulations: int | None = None
) -> ConfidenceSet:
    """A set that contains the true partition with probability `level` or more, if the model is right.

    It takes the first argument that applies. For an exact posterior with known p and q, those are symmetry, when the
    prior allows one list of sizes, and then S5, when the signal is strong enough. For any estimator, and for unknown
    parameters, it is an e-value (S6). The choice never depends on the edges.

    Args:
        radius: Use S5, with a credible set enlarged by this Hamming distance.
        simulations: Instead invert a Monte Carlo test of the planted model (S7), with this many graphs a question.
    """
    require_concrete(posterior, "confidence_set")
    level, rng = float(as_parameter(level, "level", high=1, open_low=True)), generator(key)
    if level == 1:
        raise ValueError("Only the set of all partitions has level 1. Ask for a level below it.")
    edges = edges_of(posterior.graph, "confidence_set")
    if simulations is not None:
        return _by_simulation(posterior, edges, level, require_count(simulations, "simulations"), rng)
    model, size = posterior.model, posterior.graph.size
    problem, listed = problem_of(model, size), isinstance(posterior.distribution, Table)
    if radius is not None:
        bound = recovery_bound(model, size, radius=radius).scaled(0, "S5", exactness(posterior))
        if not bound.applies or not (listed or radius == 0):
            raise ValueError(
                "A credible set gives no guarantee here: "
                f"{bound.reason or 'it has too many partitions to enlarge'}. Leave radius= out."
            )
        return _enlarged(posterior, level, radius, 2 * math.exp(min(bound.log_value, 300)))
    if not isinstance(problem, Bound) and posterior.evidence_kind == "exact" and listed:
        if len(problem.allowed) == 1 and len(next(iter(problem.allowed.values())).boxes) == 1:
            return ConfidenceSet(
                level, "symmetry: a credible set with all its ties", posterior.credible_set(level).contains
            )
        for radius in range((size - 1) // 10 + 1):
            if (hellinger_sum := 2 * float(recovery_bound(model, size, radius=radius).value)) <= 1:
                return _enlarged(posterior, level, radius, hellinger_sum)
    e_value(posterior)  # to refuse a model that it does not cover now, not at the first question
    return ConfidenceSet(level, "an e-value (S6)", lambda labels: e_value(posterior, labels) < -math.log(1 - level))


def _enlarged(posterior: Posterior, level: float, radius: int, hellinger_sum: float) -> ConfidenceSet:
    credible_level = max(level, 1 - 1 / (1 + (hellinger_sum / (1 - level)) ** 2))
    credible = posterior.credible_set(1.0 if credible_level > 1 - 1e-5 else credible_level)
    table: Any = posterior.distribution

    def contains(labels: ArrayLike) -> bool:
        if radius == 0:
            return credible.contains(labels)
        distances, _ = table.distances(posterior.target(labels), jax.random.key(0))
        return bool(jnp.any((distances <= radius) & (table.scores >= just_below(credible.threshold))))

    argument = f"S5: a credible set of level {credible_level:.6g}" + (f", enlarged by {radius}" if radius else "")
    return ConfidenceSet(level, argument, contains, radius)


def _by_simulation(
    posterior: Posterior, edges: np.ndarray, level: float, simulations: int, rng: np.random.Generator
) -> ConfidenceSet:
    if not posterior.model.tied:
        raise ValueError("simulations= tests the planted model, with one p and one q. Fit a PlantedPartition.")
    seed, graph = rng.integers(2**63), posterior.graph

    def contains(labels: ArrayLike) -> bool:
        blocks = distinct(require_rows(graph, as_labels(labels), "labels", ndim=1)[: graph.num_nodes])[1]
        rng = np.random.default_rng(seed)
        p_value, _ = nulls.p_value(edges, len(blocks), nulls.scattered(edges, blocks, rng), simulations, rng, blocks)
        return p_value > 1 - level + 1e-12

    return ConfidenceSet(level, "inverting a Monte Carlo test (S7)", contains)
