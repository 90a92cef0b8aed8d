"""Small graphs, and the probability that given nodes carry one. Occurrences are not induced: other pairs are free."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from sbmjax.support.limits import TooLargeError

MOTIFS = {
    "edge": [(0, 1)],
    "2-star": [(0, 1), (0, 2)],
    "triangle": [(0, 1), (0, 2), (1, 2)],
    "4-path": [(0, 1), (1, 2), (2, 3)],
    "3-star": [(0, 1), (0, 2), (0, 3)],
    "square": [(0, 1), (1, 2), (2, 3), (0, 3)],
    "paw": [(0, 1), (0, 2), (1, 2), (0, 3)],
    "diamond": [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3)],
    "4-clique": [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)],
}
MOST_VERTICES = 6
_MOST_TERMS = 3e9


@dataclass(frozen=True)
class Motif:
    vertices: int
    edges: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, motif: Any) -> Motif:
        """From a name or an adjacency matrix."""
        if isinstance(motif, str):
            if (edges := MOTIFS.get(motif.strip().lower())) is None:
                raise ValueError(
                    f"No motif is named {motif!r}. Give an adjacency matrix, or one of {', '.join(MOTIFS)}."
                )
            return cls(max(map(max, edges)) + 1, tuple(edges))
        matrix = np.asarray(motif)
        if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not matrix.size or not np.isin(matrix, (0, 1)).all():
            raise ValueError("A motif is a name, or a square adjacency matrix of zeros and ones.")
        if len(matrix) > MOST_VERTICES:
            raise TooLargeError(f"A motif of {len(matrix)} vertices is too large; the limit is {MOST_VERTICES}.")
        if matrix.diagonal().any():
            raise ValueError("A motif may have no loops. Put zeros on its diagonal.")
        if (matrix != matrix.T).any():
            raise ValueError("A motif is undirected, so its matrix must be symmetric.")
        return cls(len(matrix), tuple((i, j) for i, j in np.argwhere(np.triu(matrix)).tolist()))

    @property
    def degrees(self) -> list[int]:
        return [sum(vertex in edge for edge in self.edges) for vertex in range(self.vertices)]

    def doubled(self) -> Motif:
        """Two copies, whose probability is the square of one's."""
        return Motif(
            2 * self.vertices, self.edges + tuple((i + self.vertices, j + self.vertices) for i, j in self.edges)
        )

    def placements(self, num_nodes: int) -> float:
        """The distinct ways to lay it on a graph's nodes."""
        edges = set(map(frozenset, self.edges))
        automorphisms = sum(
            all(frozenset((order[i], order[j])) in edges for i, j in self.edges)
            for order in itertools.permutations(range(self.vertices))
        )
        return math.perm(num_nodes, self.vertices) / automorphisms

    def probability(self, shares: Sequence[Float[np.ndarray, "k"]], chances: Float[np.ndarray, "k k"]) -> float:
        """In a block model, with each vertex's shares of the blocks given."""
        operands: list[Any] = [part for vertex, share in enumerate(shares) for part in (share, [vertex])]
        operands += [part for edge in self.edges for part in (chances, list(edge))]
        return float(np.einsum(*operands, [], optimize=("greedy", 10**8)))

    def require_affordable(self, num_blocks: int) -> None:
        if self.work(num_blocks) > _MOST_TERMS:
            raise TooLargeError(
                f"This motif is too large to sum over {num_blocks} blocks. Use a smaller or sparser one."
            )

    def work(self, num_blocks: int) -> float:
        """About how many terms `probability` adds: summing out a vertex joins its neighbours."""
        neighbors = {
            vertex: {sum(edge) - vertex for edge in self.edges if vertex in edge} for vertex in range(self.vertices)
        }
        widest = 0
        while neighbors:
            vertex = min(neighbors, key=lambda vertex: len(neighbors[vertex]))
            joined = neighbors.pop(vertex)
            widest = max(widest, len(joined))
            for other in joined:
                neighbors[other] = (neighbors[other] | joined) - {vertex, other}
        return float(num_blocks) ** (widest + 1)


@dataclass(frozen=True)
class MotifPosterior:
    """The probability that given nodes carry a motif, and its expected count in a graph of the same size.

    The standard deviations are of those expectations. The count in a new graph varies more; `check_fit` simulates it.
    """

    mean: float
    std: float
    expected_count: float
    expected_count_std: float
