"""Pictures of results. Each function takes `ax=` and returns its axes. They need matplotlib: install `sbmjax[plot]`."""

from sbmjax.plot.blocks import adjacency, block_graph, co_membership, memberships
from sbmjax.plot.checks import fit_check, verification
from sbmjax.plot.inference import graphon, num_blocks, traces, weights

__all__ = [
    "adjacency",
    "block_graph",
    "co_membership",
    "fit_check",
    "graphon",
    "memberships",
    "num_blocks",
    "traces",
    "verification",
    "weights",
]
