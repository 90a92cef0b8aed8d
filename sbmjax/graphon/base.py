"""The questions that every posterior of a graphon answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
lazy import pandas as pd

from sbmjax.graphon.motifs import Motif, MotifPosterior
from sbmjax.support.limits import require_count, require_memory
from sbmjax.support.tracing import as_key, as_parameter, require_concrete

type Points = Float[np.ndarray, "points"]


@dataclass(frozen=True, eq=False)
class GraphonDraw:
    """One whole graphon. Call it with arrays u and v; `simulate.w_graph` takes it too.

    Attributes:
        shares: The length of each block, in order along [0, 1].
        connectivity: The mean value for each pair of blocks.
        curves: Each block's propensities, at evenly spaced knots along it.
    """

    shares: Float[np.ndarray, "k"]
    connectivity: Float[np.ndarray, "k k"]
    curves: Float[np.ndarray, "k knots"] | None = None
    counted: bool = False  # values are mean counts, and W the chance of at least one

    def __call__(self, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        (first, left), (second, right) = self._locate(np.asarray(u)), self._locate(np.asarray(v))
        return self.as_chance(self.connectivity[first, second] * left * right)

    def as_chance(self, mean: np.ndarray) -> np.ndarray:
        return -np.expm1(-mean) if self.counted else np.minimum(mean, 1)

    def _locate(self, points: np.ndarray) -> tuple[np.ndarray, Any]:
        ends = np.cumsum(self.shares)
        blocks = np.searchsorted(ends[:-1], points, "right")
        if self.curves is None:
            return blocks, 1
        along = np.clip(1 - (ends[blocks] - points) / self.shares[blocks], 0, 1 - 1e-12)
        knots = self.curves.shape[1]
        return blocks, np.interp(blocks * knots + along * (knots - 1), np.arange(self.curves.size), self.curves.ravel())


class Graphon(ABC):
    """The posterior of W(u, v), with the blocks in order of degree. Points are arrays in [0, 1], and broadcast.

    Attributes:
        components: The number of components of each fit in the average.
        weights: Their weights.
    """

    def __init__(self, components: Sequence[int], weights: ArrayLike, names: Sequence[Hashable]) -> None:
        self.components, self.weights, self._names = np.asarray(components), np.asarray(weights, float), names
        self._last: tuple[np.ndarray, tuple[Points, Points]] | None = None

    def mean(self, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """The posterior mean of W(u, v)."""
        return _pointwise(lambda u, v: self._remembered_moments(u, v)[0], u, v)

    def std(self, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """Its standard deviation."""
        return _pointwise(lambda u, v: np.sqrt(np.maximum(self._remembered_moments(u, v)[1], 0)), u, v)

    def pdf(self, w: ArrayLike, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """Its density at `w`."""
        return _pointwise(self._pdf, u, v, w=w)

    def cdf(self, w: ArrayLike, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """The probability that it is at most `w`."""
        return _pointwise(self._cdf, u, v, w=w)

    def quantile(self, level: ArrayLike, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """The value that it stays below with probability `level`."""
        return _pointwise(self._quantile, u, v, level=level)

    def sample(self, num: int, *, key: PRNGKeyArray) -> list[GraphonDraw]:
        """Draw whole graphons, each a function of u and v."""
        num, rng = require_count(num, "num"), np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))
        require_memory(num * (1000 + 8 * self.components.max() ** 2), f"{num:,} graphons", "Draw fewer at a time.")
        return [self._draw(fit, rng) for fit in rng.choice(len(self.weights), num, p=self.weights).tolist()]

    def positions(self) -> pd.DataFrame:
        """A row per node name: the `mean` and `std` of its latent position in [0, 1]."""
        mean, square = np.tensordot(self.weights, [self._position_moments(fit) for fit in range(len(self.weights))], 1)
        names = pd.Index(self._names, name="node", tupleize_cols=False)
        return pd.DataFrame({"mean": mean, "std": np.sqrt(np.maximum(square - mean**2, 0))}, index=names)

    def motif(self, motif: str | ArrayLike) -> MotifPosterior:
        """The probability of a motif: one of `MOTIFS` by name, or an adjacency matrix of up to 6 vertices."""
        shape = Motif.of(motif)
        shape.require_affordable(int(self.components.max()))
        mean, variance = self._motif_moments(shape)
        std, placements = math.sqrt(max(variance, 0)), shape.placements(len(self._names))
        return MotifPosterior(mean, std, mean * placements, std * placements)

    def __repr__(self) -> str:
        weights = (
            f"{self.components[at]}: {self.weights[at]:.2f}"
            for at in np.argsort(self.components)
            if self.weights[at] >= 0.005
        )
        return f"{type(self).__name__}(weights by number of components: {', '.join(weights)})"

    def _remembered_moments(self, u: Points, v: Points) -> tuple[Points, Points]:
        """The mean and the spread are usually wanted at the same points, and come from the same integrals."""
        if (last := self._last) is None or not np.array_equal(last[0], (u, v)):
            self._last = last = np.array([u, v]), self._moments(u, v)
        return last[1]

    @abstractmethod
    def _moments(self, u: Points, v: Points) -> tuple[Points, Points]:
        """The mean and the variance."""

    @abstractmethod
    def _pdf(self, u: Points, v: Points, w: Points) -> Points: ...

    @abstractmethod
    def _cdf(self, u: Points, v: Points, w: Points) -> Points: ...

    @abstractmethod
    def _quantile(self, u: Points, v: Points, level: Points) -> Points: ...

    @abstractmethod
    def _draw(self, fit: int, rng: np.random.Generator) -> GraphonDraw: ...

    @abstractmethod
    def _position_moments(self, fit: int) -> Float[np.ndarray, "2 n"]:
        """The mean and the mean square."""

    @abstractmethod
    def _motif_moments(self, motif: Motif) -> tuple[float, float]:
        """The mean and the variance."""


def place_moments(shapes: Float[np.ndarray, "k"], along: np.ndarray, square: np.ndarray, blocks: Any) -> np.ndarray:
    """The first two moments of a point that far along a block, when the blocks' lengths are Dirichlet(shapes)."""
    total, own, before = shapes.sum(), shapes[blocks], (np.cumsum(shapes) - shapes)[blocks]
    second = before * (before + 1) + 2 * along * before * own + square * own * (own + 1)
    return np.array([(before + along * own) / total, second / (total * (total + 1))])


def _pointwise(function: Callable[..., Points], u: ArrayLike, v: ArrayLike, **other: ArrayLike) -> np.ndarray:
    """Evaluate each distinct question once, with u <= v and in order of u and then v."""
    named = {"u": u, "v": v} | other
    require_concrete(named, "The graphon")
    arrays = np.broadcast_arrays(*(as_parameter(values, name, high=1) for name, values in named.items()))
    require_memory(200 * arrays[0].size, f"The graphon at {arrays[0].size:,} points", "Use fewer points.")
    rows = np.stack([np.minimum(*arrays[:2]), np.maximum(*arrays[:2]), *arrays[2:]], -1).reshape(-1, len(arrays))
    questions, which = np.unique(rows, axis=0, return_inverse=True)
    return (function(*questions.T)[which] if len(rows) else np.zeros(0)).reshape(arrays[0].shape)[()]
