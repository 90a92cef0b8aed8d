"""Priors that constrain the sizes of the blocks.

They are those of van Waaij and Kleijn, "Uncertainty quantification in the stochastic block model with an unknown
number of classes".
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph, require_unpadded
from sbmjax.models.priors import Factor, Prior
from sbmjax.partitions.sizes import Interval, Listed, Sizes, Vector
from sbmjax.support.limits import TooLargeError, require_count
from sbmjax.support.tracing import as_parameter

_MOST_BLOCKS = 256


class SizePrior(Prior):
    """Equal probability for all allowed partitions that have the same number of blocks. No block is empty.

    If `hierarchical`, every allowed number of blocks is equally likely; otherwise every allowed partition is.
    """

    hierarchical: eqx.AbstractVar[bool]

    @abstractmethod
    def allowed(self, num_nodes: int) -> dict[int, Sizes]:
        """The allowed sizes for each number of blocks that has any, in increasing order."""

    def log_prob_each(self, num_nodes: int) -> dict[int, float]:
        """The log-probability of one allowed partition, for each number of blocks."""
        log_counts = {count: sizes.log_count for count, sizes in self.allowed(num_nodes).items()}
        if self.hierarchical:
            return {count: -log_count - math.log(len(log_counts)) for count, log_count in log_counts.items()}
        return dict.fromkeys(log_counts, -float(np.logaddexp.reduce(list(log_counts.values()))))

    def require_fits(self, graph: Graph) -> None:
        require_unpadded(graph, type(self).__name__)
        self.allowed(graph.size)

    def count_terms(self, num_blocks: Int[Array, "*k"], num_nodes: ArrayLike, size: int) -> Float[Array, "*k"]:
        each = self.log_prob_each(size)
        table = jnp.array([each.get(count, -np.inf) for count in range(max(each) + 2)])
        return table[jnp.minimum(num_blocks, len(table) - 1)]

    def size_terms(self, sizes: Float[Array, "k"], size: int) -> Scalar:
        return jnp.where(self.excess(sizes, jnp.sum(sizes > 0), size) == 0, 0, -jnp.inf).astype(sizes.dtype)

    def factors(self, num_nodes: int) -> list[Factor]:
        def by_size(low: int, high: int) -> Array:
            return jnp.array([0 if low <= size <= high else -np.inf for size in range(num_nodes + 1)], float)

        counts_by_limits: dict[tuple[int, int], list[int]] = {}
        for count, sizes in self.allowed(num_nodes).items():
            if sizes.count() != Interval(num_nodes, count, sizes.smallest, sizes.largest).count():
                return []
            free = sizes.largest == num_nodes - count + 1 and (sizes.smallest == 1 or count == 1)
            counts_by_limits.setdefault((1, num_nodes) if free else (sizes.smallest, sizes.largest), []).append(count)
        return [Factor(counts, partial(by_size, *limits)) for limits, counts in counts_by_limits.items()]

    def excess(self, sizes: Array, num_blocks: ArrayLike, size: int) -> Scalar:
        """By how many nodes in all these sizes miss the nearest limits allowed for `num_blocks`; inf if none are."""
        return self._misses(sizes, num_blocks, size)[0].min()

    def nearest(self, sizes: Float[Array, "k"], num_blocks: ArrayLike, size: int) -> Int[Array, "k"]:
        """Allowed sizes for the first `num_blocks` blocks that are close to these, which need not be whole."""
        sizes = jnp.where(jnp.arange(len(sizes)) < num_blocks, sizes, -1)
        misses, *limits = self._misses(jnp.maximum(sizes, 0), num_blocks, size)
        low, high = (limit[jnp.argmin(misses)][jnp.argsort(jnp.argsort(sizes))] for limit in limits)
        target = jnp.clip(jnp.round(sizes).astype(jnp.int32), low, high)
        short = size - target.sum()
        room = jnp.where(short > 0, high - target, target - low)
        return (target + jnp.sign(short) * jnp.clip(abs(short) - (jnp.cumsum(room) - room), 0, room)).astype(jnp.int32)

    def draw(self, num_nodes: int, *, key: PRNGKeyArray) -> tuple[Int[Array, "n"], int]:
        allowed, each = self.allowed(num_nodes), self.log_prob_each(num_nodes)
        count_key, size_key, node_key = jax.random.split(key, 3)
        options = jnp.stack([jnp.pad(sizes.draw(size_key), (0, max(each) - count)) for count, sizes in allowed.items()])
        chances = np.exp([each[count] + sizes.log_count for count, sizes in allowed.items()])
        sizes = jax.random.choice(count_key, options, p=chances)
        labels = jnp.repeat(jnp.arange(max(each), dtype=jnp.int32), sizes, total_repeat_length=num_nodes)
        return jax.random.permutation(node_key, labels), max(each)

    def _misses(self, sizes: Array, num_blocks: ArrayLike, size: int) -> tuple[Array, Array, Array]:
        """The excess over each box of limits on the sorted sizes, and the boxes' lower and upper limits."""
        width, allowed = len(sizes), self.allowed(size)
        boxes = [(count, box) for count in allowed if count <= width for box in allowed[count].boxes]
        boxes = boxes or [(-1, ((0,) * width,) * 2)]
        low, high = (
            jnp.array([(0,) * (width - len(box[end])) + box[end] for _, box in boxes], jnp.int32) for end in (0, 1)
        )
        ordered = jnp.sort(sizes)[None]
        misses = (jnp.maximum(low - ordered, 0) + jnp.maximum(ordered - high, 0)).sum(1)
        return jnp.where(np.array([count for count, _ in boxes], np.int32) == num_blocks, misses, jnp.inf), low, high


class SizeWindow(SizePrior):
    """From 1 to `L` blocks of nearly equal size: with l blocks, every size is within `width * n` of n / l.

    Args:
        L: The most blocks. Numbers of blocks that no sizes fit are dropped; none is once n >= 4 L (L - 1).
        hierarchical: Whether the number of blocks is uniform, or else the partition.
        width: The default is 1 / (4 L^2), and 1 allows all sizes.
    """

    L: int = eqx.field(static=True)
    hierarchical: bool = eqx.field(static=True)
    width: Fraction = eqx.field(static=True)

    def __init__(self, L: int, hierarchical: bool = True, width: float | None = None) -> None:
        self.L, self.hierarchical = _require_few(require_count(L, "L", least=2)), bool(hierarchical)
        self.width = Fraction(1, 4 * self.L**2)
        if width is not None:
            self.width = Fraction(float(as_parameter(width, "width", high=1))).limit_denominator(10**9)

    @property
    def counts(self) -> Sequence[int]:
        return range(1, self.L + 1)

    def allowed(self, num_nodes: int) -> dict[int, Sizes]:
        if len(found := _windows(num_nodes, self.L, self.width)) < 2:
            raise ValueError(
                f"{self!r} allows only one block on {num_nodes} nodes: no other sizes are near enough to equal. "
                "Raise width= (1 allows all sizes), or use more nodes."
            )
        return found

    def __repr__(self) -> str:
        return f"SizeWindow({self.L}, hierarchical={self.hierarchical}, width={self.width})"


class FixedSizes(SizePrior):
    """Blocks whose sizes are one of the given vectors, in any order: `FixedSizes([4, 4], [2, 3, 3])`.

    Args:
        hierarchical: Whether the number of blocks is uniform, or else the partition.
    """

    vectors: tuple[Vector, ...] = eqx.field(static=True)
    hierarchical: bool = eqx.field(static=True)

    def __init__(self, *size_vectors: Iterable[int], hierarchical: bool = True) -> None:
        if not size_vectors or not all(np.ndim(vector) == 1 and np.size(vector) for vector in size_vectors):  # type: ignore[arg-type]
            raise TypeError("FixedSizes takes one or more lists of block sizes, as in FixedSizes([4, 4], [3, 5]).")
        vectors = {tuple(sorted(require_count(size, "Every block size") for size in v)) for v in size_vectors}
        if len(totals := set(map(sum, vectors))) > 1:
            raise ValueError(f"Every list of sizes must add up to the number of nodes; got sums of {sorted(totals)}.")
        _require_few(max(map(len, vectors)))
        self.vectors, self.hierarchical = tuple(sorted(vectors)), bool(hierarchical)

    @property
    def counts(self) -> Sequence[int]:
        return sorted(set(map(len, self.vectors)))

    def allowed(self, num_nodes: int) -> dict[int, Sizes]:
        if (total := sum(self.vectors[0])) != num_nodes:
            raise ValueError(f"The sizes in FixedSizes add up to {total}, but there are {num_nodes} nodes. Match them.")
        return {count: Listed(tuple(v for v in self.vectors if len(v) == count)) for count in self.counts}

    def __repr__(self) -> str:
        return f"FixedSizes({', '.join(map(str, self.vectors))}, hierarchical={self.hierarchical})"


@lru_cache(maxsize=256)
def _windows(num_nodes: int, most: int, width: Fraction) -> dict[int, Sizes]:
    found: dict[int, Sizes] = {}
    for count in range(1, most + 1):
        even, reach = Fraction(num_nodes, count), width * num_nodes
        if sizes := Interval.within(num_nodes, count, max(1, math.ceil(even - reach)), math.floor(even + reach)):
            found[count] = sizes
    return found


def _require_few(num_blocks: int) -> int:
    if num_blocks > _MOST_BLOCKS:
        raise TooLargeError(f"A prior on sizes takes up to {_MOST_BLOCKS} blocks; for more, use blocks=range(...).")
    return num_blocks
