"""Counting motifs in a sparse graph.

Every edge points to its end of higher degree, which leaves no node with more than sqrt(2m) edges out (Chiba and
Nishizeki, "Arboricity and subgraph listing algorithms"). Products are taken a batch of rows at a time.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
lazy from scipy import sparse

from sbmjax.graphon.motifs import MOTIFS
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.graph import require_simple
from sbmjax.support.threads import on_all_cores

_PRODUCTS_A_BATCH, _PRODUCTS_A_NODE = 2_000_000, 8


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
        return sum(self._in_batches(lambda rows: self._closed(self.up[rows]), self.up @ self.out_degrees.astype(float)))

    def _closed(self, sets: sparse.csr_array) -> int:
        """The edges inside each row's set of nodes, added up."""
        return int((sets @ self.up).multiply(sets).sum(dtype=np.int64))

    @cached_property
    def _shared(self) -> tuple[np.ndarray, int]:
        """The triangles on each edge, and the 4-cliques."""
        size, (low, high) = len(self.degrees), self._ends
        codes, triangles, lock = low.astype(np.int64) * size + high, np.zeros(len(low), np.int64), Lock()

        def cliques_on(edges: slice) -> int:
            apexes = self.up[low[edges]].multiply(self.up[high[edges]]).tocsr()
            found = np.diff(apexes.indptr)
            ends = (end[edges].astype(np.int64).repeat(found) for end in (low, high))
            others = [codes.searchsorted(end * size + apexes.indices) for end in ends]
            with lock:
                triangles[edges] += found
                np.add.at(triangles, np.concatenate(others), 1)
            return self._closed(apexes)

        cliques = self._in_batches(cliques_on, (self.out_degrees[low] + 1.0) * (self.out_degrees[high] + 1) / 4)
        return triangles, sum(cliques)

    def _squares(self) -> int:
        """Each square once: from its highest node, by two paths to the opposite one."""
        down = self.up.T.tocsr()
        both = down + self.up

        def from_tops(rows: slice) -> int:
            paths = down[rows] @ both
            repeated = np.flatnonzero(paths.data > 1)
            tops = paths.indptr.searchsorted(repeated, "right") - 1 + rows.start
            return _choices(paths.data[repeated[paths.indices[repeated] < tops]], 2)

        return sum(self._in_batches(from_tops, down @ self.degrees.astype(float)))

    def _in_batches(self, count: Callable[[slice], int], work: np.ndarray) -> list[int]:
        # Each product also clears a few arrays as long as the nodes, which a batch must outweigh.
        batch = max(_PRODUCTS_A_BATCH, _PRODUCTS_A_NODE * len(self.degrees))
        ends = np.flatnonzero(np.diff(np.cumsum(work) // batch, append=np.inf)) + 1
        return on_all_cores(count, map(slice, [0, *ends.tolist()], ends.tolist(), strict=False))


def _choices(counts: np.ndarray, chosen: int) -> int:
    frequencies = np.bincount(counts)
    return sum(int(frequencies[count]) * math.comb(count, chosen) for count in np.flatnonzero(frequencies).tolist())


def _total(values: np.ndarray) -> int:
    """A sum that cannot overflow."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())
