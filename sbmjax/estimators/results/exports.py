"""A posterior in the forms that other libraries take."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
lazy import arviz
lazy import pandas as pd

from sbmjax.estimators.results.distributions import Draws

if TYPE_CHECKING:
    from sbmjax.estimators.results.posterior import Posterior


def to_frame(posterior: Posterior) -> pd.DataFrame:
    labels = np.asarray(posterior.labels)[: posterior.graph.num_nodes]
    probability = np.asarray(posterior.membership)[np.arange(len(labels)), labels]
    names = pd.Index(posterior.graph.names, name="node", tupleize_cols=False)
    return pd.DataFrame({"block": labels, "probability": probability}, index=names)


def communities(posterior: Posterior) -> list[set[Hashable]]:
    found: list[set[Hashable]] = [set() for _ in range(posterior.num_blocks)]
    for name, label in zip(posterior.graph.names, posterior.labels.tolist(), strict=False):  # less any padding
        found[label].add(name)
    return found


def to_arviz(posterior: Posterior) -> Any:
    draws = posterior.distribution
    if not isinstance(draws, Draws):
        raise ValueError(f"Only draws export to ArviZ, and {posterior.method} keeps none. Fit with Gibbs().")
    chains = len(posterior.diagnostics.get("log_joint", [None]))
    labels = np.asarray(draws.labels, np.int32)[:, : posterior.graph.num_nodes]
    variables = {
        "log_joint": np.asarray(draws.scores),
        "num_blocks": (np.diff(np.sort(labels)) > 0).sum(1) + 1,
        "labels": labels,
    }
    return arviz.from_dict(
        {"posterior": {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in variables.items()}},
        coords={"node": pd.Index(posterior.graph.names, tupleize_cols=False)},
        dims={"labels": ["node"]},
    )
