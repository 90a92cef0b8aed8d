"""`compare`: several models and estimators on one graph, in one table."""

import time
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
lazy import pandas as pd

from sbmjax.estimators.protocol import Estimator, require_estimator
from sbmjax.fitting import fit
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_rows
from sbmjax.models.base import Model, require_model
from sbmjax.partitions.distances import ari, nmi
from sbmjax.partitions.labels import as_labels
from sbmjax.support.compiling import timing_compilation
from sbmjax.support.tracing import as_key

_COLUMNS = [
    "model",
    "estimator",
    "blocks",
    "log_evidence",
    "evidence_kind",
    "rank",
    "nmi",
    "ari",
    "converged",
    "seconds",
    "compile_seconds",
    "note",
]


def compare(
    models: Model | Sequence[Model],
    graph: Any,
    estimators: Estimator | Sequence[Estimator],
    *,
    key: PRNGKeyArray,
    truth: ArrayLike | None = None,
) -> pd.DataFrame:
    """Fit every model with every estimator, and return a row for each pair, in the order given.

    A pair that cannot work has the reason in `note`. `seconds` leaves out `compile_seconds`. `rank` orders only what is
    comparable: exact evidences of models whose priors do not look at the graph, or else lower bounds on the evidence
    of one model, where higher is tighter. With `truth`, a label per node, `nmi` and `ari` give the agreement with it.
    The posteriors are in `frame.attrs["posteriors"]`, by row, with None for a pair that cannot work.
    """
    models = models if isinstance(models, Sequence) else [models]
    estimators = estimators if isinstance(estimators, Sequence) else [estimators]
    for model in models:
        require_model(model)
    for estimator in estimators:
        require_estimator(estimator)
    graph, key = as_graph(graph), as_key(key)
    if truth is not None:
        truth = require_rows(graph, as_labels(truth, "truth"), "truth", ndim=1)
    rows = [
        {"model": model_name, "estimator": estimator_name} | _row(model, graph, estimator, key, truth)
        for model, model_name in zip(models, _names(models), strict=True)
        for estimator, estimator_name in zip(estimators, _names(estimators), strict=True)
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(
        {"blocks": "Int64", "converged": "boolean", "log_evidence": float}
    )
    proper = (frame["evidence_kind"] == "exact") & np.repeat(
        [not model.looks_at_graph for model in models], len(estimators)
    )
    groups = frame["model"].where(frame["evidence_kind"] == "lower bound").mask(proper, "")
    by_group = frame["log_evidence"].groupby(groups)
    frame["rank"] = by_group.rank(method="min", ascending=False).where(by_group.transform("size") > 1).astype("Int64")
    frame.attrs["posteriors"] = _Posteriors(row.get("posterior") for row in rows)
    return frame if truth is not None else frame.drop(columns=["nmi", "ari"])


class _Posteriors(list):
    def __deepcopy__(self, memo: Any) -> _Posteriors:  # pandas copies `attrs` in every operation
        return self

    def __eq__(self, other: object) -> bool:
        return self is other


def _row(model: Model, graph: Graph, estimator: Estimator, key: PRNGKeyArray, truth: Any) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        with (
            warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught,
            timing_compilation() as compiling,
        ):
            posterior = jax.block_until_ready(fit(model, graph, estimator, key=key))
    except (ValueError, NotImplementedError) as refusal:
        return {"note": str(refusal)}
    row = {
        "seconds": time.perf_counter() - start - compiling(),
        "compile_seconds": compiling(),
        "posterior": posterior,
        "blocks": posterior.num_blocks,
        "log_evidence": float(posterior.log_evidence),
        "evidence_kind": posterior.evidence_kind,
        "converged": posterior.converged,
        "note": " ".join(str(warning.message) for warning in caught or ()),
    }
    labels = np.asarray(posterior.labels)
    return row if truth is None else row | {"nmi": nmi(truth, labels), "ari": ari(truth, labels)}


def _names(things: Sequence[Any]) -> list[str]:
    """Their classes' names, numbered where one repeats."""
    names, seen = [type(thing).__name__ for thing in things], Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} {seen[name]}" if names.count(name) > 1 else name)
    return numbered
