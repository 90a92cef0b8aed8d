"""Empirical error rates beside their bounds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
lazy import pandas as pd
lazy from scipy import optimize, special, stats

from sbmjax.estimators.protocol import Estimator, require_estimator
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.models import simulate
from sbmjax.models.base import Model
from sbmjax.partitions.matching import overlaps, unmatched
from sbmjax.partitions.sizes import Vector, pairs_inside
from sbmjax.support.limits import require_count
from sbmjax.support.sharding import all_devices, placed, whole
from sbmjax.support.tracing import as_key, as_parameter
from sbmjax.theory.bound import Problem, require_problem
from sbmjax.theory.conversions import miss_from_hellinger
from sbmjax.theory.recovery import count_bound, recovery_bound

_MASSES = "wrong number of blocks", "wrong labels", "beyond the radius"
_FALSE_ALARM, _CONFIDENCE, _LOOSE = 1e-6, 0.95, 0.5
_ENTRIES_A_BATCH, _LARGEST_BATCH = 10_000_000, 256


@dataclass(frozen=True, repr=False)
class Verification:
    """The outcome of `verify`. Print it, or draw it with `plot.verification`."""

    rows: list[dict[str, Any]]

    @property
    def holds(self) -> bool:
        """Whether no rate is significantly above its bound."""
        return all(row["verdict"] != "fails" for row in self.rows)

    @property
    def decay(self) -> dict[str, float]:
        """The fitted fall, in nats a node, of the mass on wrong labels (`rate`) and of its `bound`; NaN if unknown."""
        frame = self.to_frame().query("quantity == 'wrong labels' and rate > 0 and bound > 0")
        if frame["num_nodes"].nunique() < 2:
            return dict.fromkeys(("rate", "bound"), math.nan)
        return {name: -float(np.polyfit(frame["num_nodes"], np.log(frame[name]), 1)[0]) for name in ("rate", "bound")}

    def to_frame(self) -> pd.DataFrame:
        """A row per size and quantity: its `rate`, an exact 95% interval, the `bound`, the `verdict` and a `note`."""
        return pd.DataFrame(self.rows)

    def __repr__(self) -> str:
        lines = ["No rate exceeds its bound." if self.holds else "Some rates EXCEED their bounds."]
        lines.append(self.to_frame().drop(columns="replicates").to_string(index=False, float_format="{:.3g}".format))
        if not math.isnan((decay := self.decay)["rate"]):
            lines.append(
                f"The mass on wrong labels falls by {decay['rate']:.3g} nats a node, and its bound by "
                f"{decay['bound']:.3g}."
            )
        return "\n".join(lines)


class _Setting(NamedTuple):
    sizes: Vector
    rival: int  # a false number of blocks
    radius: int
    level: float
    max_edges: int


def verify(
    model: Model,
    estimator: Estimator,
    num_nodes: int | Sequence[int],
    *,
    replicates: int,
    key: PRNGKeyArray,
    num_blocks: int | None = None,
    radius: int = 1,
    level: float = 0.9,
    bound: Callable[..., Any] = recovery_bound,
) -> Verification:
    """Simulate graphs, fit them under `vmap`, and test each empirical error rate against its bound.

    The bounds are for the exact posterior, so with another estimator a failure shows that it falls short of that. A
    row fails when its excess has probability below one in a million. An estimator that cannot be traced runs in a loop.

    Args:
        num_blocks: The true number of blocks, whose sizes are the most even allowed. The default is the most.
        radius: For the mass beyond a Hamming distance.
        level: Of the credible set whose coverage is measured.
        bound: A function called like `recovery_bound`, to check a bound of your own.
    """
    require_estimator(estimator)
    replicates, radius = require_count(replicates, "replicates"), require_count(radius, "radius", least=0)
    level, rows = float(as_parameter(level, "level", high=1, open_low=True)), []
    problems = [require_problem(model, n, "verify") for n in np.atleast_1d(num_nodes).tolist()]
    if not problems:
        raise ValueError("num_nodes is empty. List at least one size.")
    for problem in problems:
        truth = max(problem.allowed) if num_blocks is None else num_blocks
        sizes, others = problem.sizes(truth).most_even, [count for count in problem.allowed if count != truth]
        rival = min(others, key=lambda count: abs(count - truth), default=0)
        keys = jax.random.split(jax.random.fold_in(as_key(key), problem.n), replicates)
        outcomes = _outcomes(model, estimator, problem, sizes, rival, radius, level, keys)
        exact, enlarged = (
            float(getattr(found := bound(model, problem.n, radius=one), "value", found)) for one in (0, radius)
        )
        wrong_count = math.exp(min(count_bound(problem, [truth], others).log_value, 1))
        bounds = {
            "wrong number of blocks": wrong_count / 2,
            "wrong labels": exact,
            "beyond the radius": enlarged,
            "wrong point estimate": 2 * exact,
            "credible set misses": miss_from_hellinger(2 * exact, level) if exact < 1 else 1,
            "true number rejected": wrong_count,
        } | ({"false number kept": float(count_bound(problem, [truth], [rival]).value)} if others else {})
        unconverged = int(np.sum(~outcomes["converged"]))
        rows += [_row(problem.n, name, outcomes[name], min(value, 1), unconverged) for name, value in bounds.items()]
    return Verification(rows)


def _outcomes(
    model: Model,
    estimator: Estimator,
    problem: Problem,
    sizes: Vector,
    rival: int,
    radius: int,
    level: float,
    keys: PRNGKeyArray,
) -> dict[str, np.ndarray]:
    inside, pairs = pairs_inside(sizes), math.comb(problem.n, 2)
    mean = float(problem.p) * inside + float(problem.q) * (pairs - inside)
    max_edges = min(pairs, int(mean + 8 * math.sqrt(mean)) + 16)

    setting = _Setting(sizes, rival, radius, level, max_edges)
    # A module is immutable, so what is compiled for it may be kept. Any other estimator could change between calls.
    compiled = _replicates if isinstance(estimator, eqx.Module) else eqx.filter_jit(lambda *given: _batch(*given))
    try:
        shapes = eqx.filter_eval_shape(_fit, model, estimator, setting, keys[0])
        entries = 40 * max_edges + sum(leaf.size for leaf in jax.tree.leaves(shapes))
        batches = -(-len(keys) // int(np.clip(_ENTRIES_A_BATCH // entries, 1, _LARGEST_BATCH)))
        batch, mesh = (
            -(-len(keys) // batches // jax.device_count()) * jax.device_count(),
            all_devices() if jax.device_count() > 1 else None,
        )
        some_keys = (placed(keys[(np.arange(batch) + first) % len(keys)], mesh) for first in range(0, len(keys), batch))
        found = [jax.device_get(whole(compiled(model, estimator, setting, some), mesh)) for some in some_keys]
    except TypeError:  # which JAX's errors about traced values all are; any other comes up again in the loop
        found = [jax.tree.map(np.atleast_1d, _replicate(model, estimator, setting, key)) for key in keys]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(keys)], *found)


def _fit(model: Any, estimator: Estimator, setting: _Setting, key: PRNGKeyArray) -> tuple[Posterior, Array]:
    graph_key, fit_key = jax.random.split(key)
    graph, truth = simulate.planted(setting.sizes, model.p, model.q, key=graph_key, max_edges=setting.max_edges)
    return estimator.fit(model, graph, key=fit_key), truth


def _replicate(model: Model, estimator: Estimator, setting: _Setting, key: PRNGKeyArray) -> dict[str, Array]:
    (posterior, truth), count = _fit(model, estimator, setting, key), len(setting.sizes)
    probs, target = posterior.num_blocks_probs, posterior.target(truth, count)
    overlap = overlaps(posterior.labels, truth, target.real, (posterior.distribution.width, count))
    return {
        "wrong number of blocks": jnp.delete(probs, count).sum(),
        "wrong labels": 1 - posterior.distribution.mass(target, 0),
        "beyond the radius": 1 - posterior.distribution.mass(target, setting.radius),
        "wrong point estimate": unmatched(overlap) > 0,
        "credible set misses": ~jnp.asarray(posterior.credible_set(setting.level).contains(truth)),
        "true number rejected": probs[count] < 0.5,
        "false number kept": probs[setting.rival] >= 0.5,
        "converged": posterior.converged,
    }


def _batch(model: Model, estimator: Estimator, setting: _Setting, keys: PRNGKeyArray) -> dict[str, Array]:
    return jax.vmap(lambda key: _replicate(model, estimator, setting, key))(keys)


_replicates = eqx.filter_jit(_batch)


def _row(num_nodes: int, quantity: str, values: np.ndarray, bound: float, unconverged: int) -> dict[str, Any]:
    count, rate = len(values), float(np.clip(np.nan_to_num(values.astype(float), nan=1), 0, 1).mean())
    if quantity in _MASSES:  # rare graphs carry the mean, so normal intervals would mislead
        fails = rate > bound and count * _divergence(rate, max(bound, 1e-300)) > -math.log(_FALSE_ALARM)
        low, high = (_chernoff_limit(rate, count, end) for end in (0.0, 1.0))
    else:
        fails = stats.binom.sf(round(rate * count) - 1, count, bound) < _FALSE_ALARM
        low, high = stats.binomtest(round(rate * count), count).proportion_ci(_CONFIDENCE, "exact")
    notes = {
        "the bound is too loose to show anything": bound > _LOOSE,
        "too few replicates to confirm the bound": not fails and bound <= _LOOSE and high > bound,
        f"{unconverged} fits did not converge": unconverged > 0,
    }
    note = "; ".join(text for text, applies in notes.items() if applies)
    verdict = "fails" if fails else "holds"
    return {
        "num_nodes": num_nodes,
        "quantity": quantity,
        "rate": rate,
        "low": low,
        "high": high,
        "bound": bound,
        "verdict": verdict,
        "note": note,
        "replicates": count,
    }


def _divergence(mean: float, other: float) -> float:
    return special.rel_entr(mean, other) + special.rel_entr(1 - mean, 1 - other)


def _chernoff_limit(mean: float, count: int, end: float) -> float:
    """Hoeffding's interval, which holds for any values in [0, 1]."""

    def excess(other: float) -> float:
        return min(count * _divergence(mean, other), 1e9) - math.log(2 / (1 - _CONFIDENCE))

    return end if mean == end else optimize.brentq(excess, *sorted([mean, end]))
