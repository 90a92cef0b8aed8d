"""A posterior in words."""

from typing import TYPE_CHECKING

import numpy as np

from sbmjax.estimators.distributions import Independent
from sbmjax.graphs.source import counted
from sbmjax.support.status import Status

if TYPE_CHECKING:
    from sbmjax.estimators.posterior import Posterior

_SIZES_SHOWN, _COUNTS_SHOWN = 12, 5
_SURE = 0.9


def describe(posterior: Posterior) -> str:
    graph = posterior.graph
    labels = np.asarray(posterior.labels)[: graph.num_nodes]
    certainty = np.asarray(posterior.membership)[np.arange(len(labels)), labels]
    status = Status(int(posterior.status))
    rows = {
        "graph": graph.describe(),
        "block sizes": _sizes(np.bincount(labels), int(np.asarray(posterior.diagnostics.get("components", 0)))),
        "P(blocks)": _likeliest_counts(np.asarray(posterior.num_blocks_probs)),
        "certainty": f"{np.sum(certainty >= _SURE):,} of {counted(len(labels), 'node')} in their block with "
        f"probability {_SURE} or more; mean {certainty.mean():.3f}",
        "log evidence": "none"
        if posterior.evidence_kind == "none"
        else f"{float(posterior.log_evidence):,.1f} ({posterior.evidence_kind})",
        "method": f"{posterior.method}, "
        + ("converged" if posterior.converged else f"NOT converged: {status.message}"),
    }
    if isinstance(posterior.distribution, Independent):
        rows["caution"] = "mean field is overconfident, so these probabilities are approximate"
    title = f"{type(posterior.model).__name__} posterior: {counted(posterior.num_blocks, 'block')}"
    return "\n".join([title, *(f"  {name:<13} {text}" for name, text in rows.items())])


def _sizes(sizes: np.ndarray, components: int) -> str:
    text = " ".join(f"{size:,}" for size in sizes[:_SIZES_SHOWN])
    if len(rest := sizes[_SIZES_SHOWN:]):
        text += f" and {len(rest):,} more, down to {rest.min():,}"
    if components > len(sizes):
        text += f"; {components - len(sizes)} of the {components} components stayed empty"
    return text


def _likeliest_counts(probs: np.ndarray) -> str:
    likeliest = np.argsort(-probs, kind="stable")[:_COUNTS_SHOWN]
    return ", ".join(f"{count}: {probs[count]:.2f}" for count in sorted(likeliest) if probs[count] >= 0.005)
