"""The graphon of a degree-corrected model: W(u, v) = theta(u) theta(v) omega[block(u), block(v)], known through draws.

Along a block, theta is the quantile function of its nodes' expected degrees. Observed degrees are more spread out than
those, so they are shrunk by the share of their variance that is not sampling noise, and then smoothed.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from jaxtyping import ArrayLike, Float, Int
lazy from scipy import special

from sbmjax.graphon.base import Graphon, GraphonDraw, Points, place_moments
from sbmjax.graphon.motifs import Motif

_DRAWS, _POINTS_A_BATCH = 400, 20_000
_KNOTS = np.linspace(0, 1, 65)
_SIGNAL_SHARES = np.linspace(0, 1, 256, endpoint=False)
_MOTIF_TERMS = 3e5


@dataclass(frozen=True, eq=False)
class SmoothFit:
    """One fit, with its blocks in order of mean degree and none empty."""

    labels: Int[np.ndarray, "n"]
    degrees: Int[np.ndarray, "n"]
    edges: Float[np.ndarray, "k k"]
    pairs: Float[np.ndarray, "k k"]
    concentration: float
    counted: bool

    @property
    def shapes(self) -> Float[np.ndarray, "k"]:
        return self.concentration + np.array([tally.sum() for _, tally, _ in self._blocks])

    def draw(self, rng: np.random.Generator) -> GraphonDraw:
        values = rng.gamma(self.edges + 1)
        values /= self.pairs + 1 if self.counted else values + rng.gamma(np.maximum(self.pairs - self.edges, 0) + 1)
        curves = np.array([_curve(*block, rng) for block in self._blocks])
        return GraphonDraw(rng.dirichlet(self.shapes), np.triu(values) + np.triu(values, 1).T, curves, self.counted)

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each: its distinct degrees on a scale where Poisson noise has variance 1, their tally, and the posterior
        of the share of signal in their variance. The prior is even between no signal and a uniform share."""
        arcs = self.edges + np.diag(self.edges.diagonal())
        # An edge that is 0 or 1 varies less than a Poisson count.
        crowding = (arcs * self.edges / np.maximum(self.pairs, 1)).sum(1) / np.maximum(arcs.sum(1), 1)
        found = []
        for block, noise in enumerate(np.ones(len(arcs)) if self.counted else np.maximum(1 - crowding, 0.05)):
            degrees, tally = np.unique(self.degrees[self.labels == block], return_counts=True)
            roots = 2 * np.sqrt(degrees + 3 / 8)
            squares = tally @ (roots - np.average(roots, weights=tally)) ** 2
            log_odds = (tally.sum() - 1) / 2 * np.log1p(-_SIGNAL_SHARES) - squares * (1 - _SIGNAL_SHARES) / (2 * noise)
            log_odds[0] += np.log(len(_SIGNAL_SHARES))
            found.append((roots, tally, special.softmax(log_odds)))
        return found


def _curve(
    roots: np.ndarray, tally: np.ndarray, signal: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "knots"]:
    """One draw of a block's propensities, with mean 1: a Bayesian bootstrap, smoothed by Bernstein polynomials."""
    weights, center = rng.dirichlet(tally), np.average(roots, weights=tally)
    expected = (center + np.sqrt(rng.choice(_SIGNAL_SHARES, p=signal)) * (roots - center)) ** 2 - 1.5 + 1e-9
    bins = int(np.clip(1.5 * np.sqrt(tally.sum()), 2, len(_KNOTS) - 1))
    running = np.interp(np.linspace(0, 1, bins + 1), [0, *np.cumsum(weights)], [0, *np.cumsum(weights * expected)])
    curve = _bernstein(bins) @ np.diff(running)
    return curve / np.trapezoid(curve, _KNOTS)


@cache
def _bernstein(bins: int) -> Float[np.ndarray, "knots bins"]:
    powers = np.arange(bins)
    return special.binom(bins - 1, powers) * _KNOTS[:, None] ** powers * (1 - _KNOTS[:, None]) ** powers[::-1]


class SmoothGraphon(Graphon):
    """Every answer comes from the same 400 draws."""

    def __init__(
        self,
        fits: Sequence[SmoothFit],
        components: Sequence[int],
        weights: ArrayLike,
        names: Sequence[Hashable],
        seed: int,
    ) -> None:
        super().__init__(components, weights, names)
        self.fits, self._seed = fits, seed

    @cached_property
    def _draws(self) -> list[GraphonDraw]:
        rng = np.random.default_rng(self._seed)
        return [
            self._draw(int(fit), rng)
            for fit in np.searchsorted(np.cumsum(self.weights), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        ]

    def _over_draws(self, summary: Callable[..., np.ndarray], u: Points, v: Points, *other: Points) -> np.ndarray:
        batches = (slice(first, first + _POINTS_A_BATCH) for first in range(0, len(u), _POINTS_A_BATCH))
        return np.concatenate(
            [
                summary(np.array([draw(u[some], v[some]) for draw in self._draws]), *(one[some] for one in other))
                for some in batches
            ],
            -1,
        )

    def _moments(self, u: Points, v: Points) -> tuple[Points, Points]:
        mean, variance = self._over_draws(lambda values: np.array([values.mean(0), values.var(0)]), u, v)
        return mean, variance

    def _pdf(self, u: Points, v: Points, w: Points) -> Points:
        def kernel_estimate(values: np.ndarray, w: Points) -> Points:  # reflected at 0 and 1
            width = np.maximum(values.std(0) * _DRAWS**-0.2, 1e-12)
            bumps = sum(np.exp(-(((image - w) / width) ** 2) / 2) for image in (values, -values, 2 - values))
            return np.mean(bumps, 0) / width / np.sqrt(2 * np.pi)

        return self._over_draws(kernel_estimate, u, v, w)

    def _cdf(self, u: Points, v: Points, w: Points) -> Points:
        return self._over_draws(lambda values, w: (values <= w).mean(0), u, v, w)

    def _quantile(self, u: Points, v: Points, level: Points) -> Points:
        def order_statistic(values: np.ndarray, level: Points) -> Points:
            return np.sort(values, 0)[np.maximum(np.ceil(level * _DRAWS).astype(int) - 1, 0), np.arange(len(level))]

        return self._over_draws(order_statistic, u, v, level)

    def _draw(self, fit: int, rng: np.random.Generator) -> GraphonDraw:
        return self.fits[fit].draw(rng)

    def _position_moments(self, fit: int) -> Float[np.ndarray, "2 n"]:
        one, rng = self.fits[fit], np.random.default_rng(self._seed)
        curves = np.mean([one.draw(rng).curves for _ in range(32)], 0)
        expected = curves * (np.bincount(one.labels, one.degrees) / np.bincount(one.labels))[:, None]
        (blocks, degrees), kinds = np.unique([one.labels, one.degrees], axis=1, return_inverse=True)
        along = special.softmax(special.xlogy(degrees[:, None], expected[blocks]) - expected[blocks], axis=1)
        return place_moments(one.shapes, along @ _KNOTS, along @ _KNOTS**2, blocks)[:, kinds.ravel()]

    def _motif_moments(self, motif: Motif) -> tuple[float, float]:
        """Blocks are cut into pieces that carry their propensities' moments, which is exact wherever W is below 1."""

        def probability(draw: GraphonDraw) -> float:
            assert draw.curves is not None
            pieces = next((count for count in (16, 8, 4, 2) if motif.work(count * len(draw.shares)) <= _MOTIF_TERMS), 1)
            values = ((draw.curves[:, 1:] + draw.curves[:, :-1]) / 2).reshape(pieces * len(draw.shares), -1)
            means, lengths = values.mean(1), draw.shares.repeat(pieces) / pieces
            chances = draw.as_chance(draw.connectivity.repeat(pieces, 0).repeat(pieces, 1) * np.outer(means, means))
            return motif.probability(
                [lengths * (values**degree).mean(1) / means**degree for degree in motif.degrees], chances
            )

        count = int(np.clip(1e9 / motif.work(int(self.components.max())), 20, _DRAWS))
        values = [probability(draw) for draw in self._draws[:: _DRAWS // count]]
        return float(np.mean(values)), float(np.var(values, ddof=1))
