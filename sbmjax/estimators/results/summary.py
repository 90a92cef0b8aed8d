"""A posterior in words."""

import html
from typing import TYPE_CHECKING

import numpy as np

from sbmjax.graphs.source import counted
from sbmjax.models.size_priors import SizePrior
from sbmjax.support.status import Status

if TYPE_CHECKING:
    from sbmjax.estimators.results.posterior import Posterior

_SIZES_SHOWN, _COUNTS_SHOWN = 12, 5
_SURE = 0.9


def describe(posterior: Posterior) -> str:
    return "\n".join([_title(posterior), *(f"  {name:<13} {text}" for name, text in _rows(posterior).items())])


def as_html(posterior: Posterior) -> str:
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{name}</th><td {left}>{html.escape(text)}</td></tr>" for name, text in _rows(posterior).items()
    )
    return f"<table><caption {left}><b>{html.escape(_title(posterior))}</b></caption>{''.join(rows)}</table>"


def _title(posterior: Posterior) -> str:
    return f"{type(posterior.model).__name__} posterior: {counted(posterior.num_blocks, 'block')}"


def _rows(posterior: Posterior) -> dict[str, str]:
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
    prior, diagnostics = posterior.model.blocks, posterior.diagnostics
    if isinstance(prior, SizePrior) and (dropped := sorted(set(prior.counts or ()) - set(prior.allowed(graph.size)))):
        rows["prior"] = f"dropped {', '.join(map(str, dropped))} blocks, which no sizes in the window fit"
    if "r_hat" in diagnostics:
        rows["chains"] = (
            f"{len(diagnostics['log_joint'])} of {int(diagnostics['sweeps']):,} sweeps; split R-hat "
            f"{float(diagnostics['r_hat']):.3f}, {float(diagnostics['ess']):,.0f} effective draws"
        )
    cautions = [getattr(posterior.distribution, "caution", "")]
    cautions += [] if posterior.model.is_exact_for(graph) else ["this model treats hidden pairs approximately"]
    return rows | ({"caution": "; ".join(filter(None, cautions))} if any(cautions) else {})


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
