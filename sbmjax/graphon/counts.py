"""Counting motifs in a sparse graph.

Every edge points to its end of higher degree, which leaves no node with more than sqrt(2m) edges out (Chiba and
Nishizeki, "Arboricity and subgraph listing algorithms"). Products are taken a batch of rows at a time.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from sbmjax.graphon.motifs import MOTIFS
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.graph import require_simple

_PRODUCTS_A_BATCH = 2_000_000


def motif_counts(graph: Any, motifs: Iterable[str] | str | None = None) -> dict[str, int]:
    """The number of subgraphs, not necessarily induced, that are each of the named motifs; by default, all nine.

    >>> motif_counts([(0, 1), (1, 2), (0, 2), (2, 3)], ["triangle", "2-star", "paw"])
    {'triangle': 1, '2-star': 5, 'paw': 1}
    """
    graph = as_graph(graph)
    require_simple(graph, "Counting motifs", counts=True)
    names = list(MOTIFS) if motifs is None else [motifs] if isinstance(motifs, str) else list(motifs)
    if unknown := [name for name in names if name not in MOTIFS]:
        raise ValueError(f"There is no count for {unknown[0]!r}. Choose from {', '.join(MOTIFS)}.")
    census = _Census(graph.to_scipy())
    return {name: census.count(name) for name in names}


class _Census:
    def __init__(self, matrix: sparse.csr_array) -> None:
        order = np.argsort(np.diff(matrix.indptr), kind="stable")
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        sources, targets = ranks.repeat(np.diff(matrix.indptr)), ranks[matrix.indices]
        upward = sources < targets
        self.up = sparse.csr_array((np.ones(upward.sum(), np.int32), (sources[upward], targets[upward])), matrix.shape)
        self.degrees, self.out_degrees = np.diff(matrix.indptr)[order].astype(np.int64), np.diff(self.up.indptr)

    def count(self, name: str) -> int:
        match name:
            case "edge":
                return self.up.nnz
            case "2-star" | "3-star":
                return _choices(self.degrees, int(name[0]))
            case "triangle":
                return self._triangles
            case "4-path":
                low, high = self.degrees[self._ends] - 1
                return _total(low * high) - 3 * self._triangles
            case "square":
                return self._squares()
            case "paw":
                return _total(self._shared[0] * (self.degrees[self._ends].sum(0) - 4)) // 2
            case "diamond":
                return _choices(self._shared[0], 2)
            case _:
                return self._shared[1]

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.array(self.up.tocoo().coords)

    @cached_property
    def _triangles(self) -> int:
        return sum(self._closed(self.up[rows]) for rows in _batches(self.up @ self.out_degrees.astype(float)))

    def _closed(self, sets: sparse.csr_array) -> int:
        """The edges inside each row's set of nodes, added up."""
        return int((sets @ self.up).multiply(sets).sum(dtype=np.int64))

    @cached_property
    def _shared(self) -> tuple[np.ndarray, int]:
        """The triangles on each edge, and the 4-cliques."""
        size, (low, high) = len(self.degrees), self._ends
        codes, triangles, cliques = low.astype(np.int64) * size + high, np.zeros(len(low), np.int64), 0
        for edges in _batches((self.out_degrees[low] + 1.0) * (self.out_degrees[high] + 1) / 4):
            apexes = self.up[low[edges]].multiply(self.up[high[edges]]).tocsr()
            cliques += self._closed(apexes)
            triangles[edges] += (found := np.diff(apexes.indptr))
            for end in low[edges], high[edges]:
                np.add.at(triangles, codes.searchsorted(end.astype(np.int64).repeat(found) * size + apexes.indices), 1)
        return triangles, cliques

    def _squares(self) -> int:
        """Each square once: from its highest node, by two paths to the opposite one."""
        down, total = self.up.T.tocsr(), 0
        both = down + self.up
        for rows in _batches(down @ self.degrees.astype(float)):
            paths = (down[rows] @ both).tocoo()
            total += _choices(paths.data[paths.coords[1] < paths.coords[0] + rows.start], 2)
        return total


def _batches(work: np.ndarray) -> Iterator[slice]:
    ends = np.flatnonzero(np.diff(np.cumsum(work) // _PRODUCTS_A_BATCH, append=np.inf)) + 1
    return map(slice, [0, *ends.tolist()], ends.tolist(), strict=False)


def _choices(counts: np.ndarray, chosen: int) -> int:
    frequencies = np.bincount(counts)
    return sum(int(frequencies[count]) * math.comb(count, chosen) for count in np.flatnonzero(frequencies).tolist())


def _total(values: np.ndarray) -> int:
    """A sum that cannot overflow."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())
