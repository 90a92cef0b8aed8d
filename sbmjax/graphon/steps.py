"""The graphon of a block model: at each point a mixture of Beta distributions, with the boundaries integrated out."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import ArrayLike, Float
lazy from scipy import sparse, special, stats
lazy from scipy.optimize import elementwise

from sbmjax.graphon.base import Graphon, GraphonDraw, Points, place_moments
from sbmjax.graphon.cells import cells
from sbmjax.graphon.motifs import Motif

_TOLERANCE = 3e-10  # in the probability of a cell, after weighting
_CELLS_A_BATCH = 6_000_000
_MOST_LABELLINGS_FOR_MEAN, _MOST_LABELLINGS_FOR_VARIANCE = 5e6, 4e5
_MOTIF_DRAWS, _FEWEST_DRAWS, _TERMS_DRAWN = 2000, 20, 1e9


@dataclass(frozen=True, eq=False)
class StepFit:
    """One fit's posterior: Dirichlet(`shapes`) lengths, and Beta(`linked`, `unlinked`) values."""

    shapes: Float[np.ndarray, "k"]
    linked: Float[np.ndarray, "k k"]
    unlinked: Float[np.ndarray, "k k"]
    membership: Float[np.ndarray, "n k"]
    tied: bool = False  # one value serves all the diagonal, and one all the rest

    @property
    def means(self) -> Float[np.ndarray, "k k"]:
        return self.linked / (self.linked + self.unlinked)

    def by_degree(self) -> StepFit:
        order = np.argsort(self.means @ self.shapes, kind="stable")
        square = np.ix_(order, order)
        return StepFit(
            self.shapes[order], self.linked[square], self.unlinked[square], self.membership[:, order], self.tied
        )

    def parameters(self) -> np.ndarray:
        """For each pair of blocks, the flat index of the entry whose value it has."""
        rows, columns = np.arange(len(self.shapes))[:, None], np.arange(len(self.shapes))[None]
        return (
            (rows != columns) * 1
            if self.tied
            else np.minimum(rows, columns) * len(self.shapes) + np.maximum(rows, columns)
        )

    def motif_mean(self, motif: Motif) -> float:
        """Exactly: each vertex and edge is a draw from a Polya urn, which the earlier ones have added to."""
        blocks, parameters = np.ix_(*[np.arange(len(self.shapes))] * motif.vertices), self.parameters()
        terms, total = np.ones(()), self.linked + self.unlinked
        for number, block in enumerate(blocks):
            terms = (
                terms
                * (self.shapes[block] + sum(block == other for other in blocks[:number]))
                / (self.shapes.sum() + number)
            )
        used = [parameters[blocks[i], blocks[j]] for i, j in motif.edges]
        for number, parameter in enumerate(used):
            earlier = sum(parameter == other for other in used[:number])
            terms *= (self.linked.ravel()[parameter] + earlier) / (total.ravel()[parameter] + earlier)
        return float(terms.sum())


class StepGraphon(Graphon):
    """A weighted average of fits, each already in order of degree."""

    def __init__(self, fits: Sequence[StepFit], weights: ArrayLike, names: Sequence[Hashable], seed: int = 0) -> None:
        super().__init__([len(fit.shapes) for fit in fits], weights, names)
        self.fits, self._seed = fits, seed
        self._linked = np.concatenate([fit.linked.ravel() for fit in fits])
        self._unlinked = np.concatenate([fit.unlinked.ravel() for fit in fits])

    def _mixtures(self, u: Points, v: Points) -> Iterator[tuple[slice, Float[np.ndarray, "points cells"]]]:
        """A batch of points at a time, the probability of every cell of every fit."""

        def of_fit(some: slice, fit: StepFit, weight: float) -> np.ndarray:
            return (
                weight * cells(fit.shapes, u[some], v[some], min(_TOLERANCE / weight, 0.5)).reshape(len(u[some]), -1).T
            )

        batch = max(1, _CELLS_A_BATCH // len(self._linked))
        with ThreadPoolExecutor(os.cpu_count()) as threads:  # SciPy's special functions release the interpreter
            for some in (slice(first, first + batch) for first in range(0, len(u), batch)):
                yield some, np.concatenate(list(threads.map(partial(of_fit, some), self.fits, self.weights))).T

    def _moments(self, u: Points, v: Points) -> tuple[Points, Points]:
        total = self._linked + self._unlinked
        means = self._linked / total
        by_cell = np.stack([np.ones_like(means), means, means**2, means * (1 - means) / (total + 1)], 1)
        sums = np.concatenate([chances @ by_cell for _, chances in self._mixtures(u, v)])
        _, mean, square, within = (sums / sums[:, :1]).T
        return mean, within + np.maximum(square - mean**2, 0)

    def _mixed(self, function: Callable[..., np.ndarray], chances: sparse.csr_array, w: Points) -> Points:
        rows = np.arange(len(w)).repeat(np.diff(chances.indptr))
        values = function(self._linked[chances.indices], self._unlinked[chances.indices], w[rows])
        return np.bincount(rows, chances.data * values, len(w))

    def _sparse_mixtures(self, u: Points, v: Points) -> Iterator[tuple[slice, sparse.csr_array]]:
        for some, chances in self._mixtures(u, v):
            chances = np.where(chances > _TOLERANCE / 100, chances, 0)
            yield some, sparse.csr_array(chances / chances.sum(1, keepdims=True))

    def _pdf(self, u: Points, v: Points, w: Points) -> Points:
        def density(a: np.ndarray, b: np.ndarray, w: np.ndarray) -> np.ndarray:
            return stats.beta.pdf(w, a, b)

        return np.concatenate([self._mixed(density, chances, w[some]) for some, chances in self._sparse_mixtures(u, v)])

    def _cdf(self, u: Points, v: Points, w: Points) -> Points:
        parts = [self._mixed(special.betainc, chances, w[some]) for some, chances in self._sparse_mixtures(u, v)]
        return np.minimum(np.concatenate(parts), 1)

    def _quantile(self, u: Points, v: Points, level: Points) -> Points:
        def solve(chances: sparse.csr_array, level: Points) -> Points:
            def excess(log_odds: Points, rows: np.ndarray) -> Points:
                return self._mixed(special.betainc, chances[rows], special.expit(log_odds)) - level[rows]

            # The mixture often has several modes, so the root stays bracketed.
            found = elementwise.find_root(excess, (-60, 36), args=(np.arange(len(level)),), tolerances={"xatol": 1e-9})
            end = np.where((level > 0) & (level < 1), found.f_bracket[1] < 0, level)  # for a root outside the bracket
            return np.where(found.success & (level > 0) & (level < 1), special.expit(found.x), end)

        return np.concatenate([solve(chances, level[some]) for some, chances in self._sparse_mixtures(u, v)])

    def _draw(self, fit: int, rng: np.random.Generator) -> GraphonDraw:
        one = self.fits[fit]
        return GraphonDraw(rng.dirichlet(one.shapes), rng.beta(one.linked, one.unlinked).ravel()[one.parameters()])

    def _position_moments(self, fit: int) -> Float[np.ndarray, "2 n"]:
        one = self.fits[fit]
        return place_moments(one.shapes, np.array(1 / 2), np.array(1 / 3), slice(None)) @ one.membership.T

    def _motif_moments(self, motif: Motif) -> tuple[float, float]:
        """Exact where the labellings are few enough, and otherwise from draws."""
        rng, moments = np.random.default_rng(self._seed), []
        for number, fit in enumerate(self.fits):
            labellings = float(len(fit.shapes)) ** motif.vertices
            if labellings**2 <= _MOST_LABELLINGS_FOR_VARIANCE:
                moments.append((mean := fit.motif_mean(motif), fit.motif_mean(motif.doubled()) - mean**2))
                continue
            count = max(
                _FEWEST_DRAWS, int(self.weights[number] * min(_MOTIF_DRAWS, _TERMS_DRAWN / motif.work(len(fit.shapes))))
            )
            draws = (self._draw(number, rng) for _ in range(count))
            values = [motif.probability([draw.shares] * motif.vertices, draw.connectivity) for draw in draws]
            mean = fit.motif_mean(motif) if labellings <= _MOST_LABELLINGS_FOR_MEAN else float(np.mean(values))
            moments.append((mean, float(np.var(values, ddof=1))))
        means, variances = np.array(moments).T
        return float(mean := self.weights @ means), float(self.weights @ (variances + (means - mean) ** 2))
