"""The posterior of the graphon W(u, v), and motifs. This part runs on the host, in float64, with NumPy and SciPy."""

from sbmjax.graphon.base import Graphon
from sbmjax.graphon.counts import motif_counts
from sbmjax.graphon.motifs import MOTIFS

__all__ = ["MOTIFS", "Graphon", "motif_counts"]
