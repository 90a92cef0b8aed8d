"""Partitions of the nodes, and distances between them that are blind to the names of blocks."""

from sbmjax.partitions.distances import ari, hamming, largest_stray, nmi, pair_disagreements
from sbmjax.partitions.labels import canonical

__all__ = ["ari", "canonical", "hamming", "largest_stray", "nmi", "pair_disagreements"]
