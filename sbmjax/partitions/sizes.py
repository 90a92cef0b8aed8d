"""Sets of partitions with a given number of blocks and constrained sizes, and how many partitions they hold."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray
lazy from scipy import optimize, special

type Vector = tuple[int, ...]  # block sizes, in increasing order
type Box = tuple[Vector, Vector]  # the least and the most that each entry of a vector may be


@dataclass(frozen=True)
class Interval:
    """The partitions of `num_nodes` into `num_blocks` whose sizes are all from `smallest` to `largest`."""

    num_nodes: int
    num_blocks: int
    smallest: int
    largest: int

    @classmethod
    def within(cls, num_nodes: int, num_blocks: int, low: int, high: int) -> Interval | None:
        """With the limits narrowed to sizes that occur; None if there are none."""
        if not num_blocks * low <= num_nodes <= num_blocks * high:
            return None
        others = num_blocks - 1
        return cls(num_nodes, num_blocks, max(low, num_nodes - others * high), min(high, num_nodes - others * low))

    @property
    def boxes(self) -> list[Box]:
        return [((self.smallest,) * self.num_blocks, (self.largest,) * self.num_blocks)]

    @property
    def most_even(self) -> Vector:
        return tuple((self.num_nodes + block) // self.num_blocks for block in range(self.num_blocks))

    def vectors(self) -> Iterator[Vector]:
        if self.num_blocks == 1:
            yield (self.num_nodes,)
            return
        for first in range(self.smallest, self.num_nodes // self.num_blocks + 1):
            if rest := Interval.within(self.num_nodes - first, self.num_blocks - 1, first, self.largest):
                yield from ((first, *others) for others in rest.vectors())

    def count(self) -> int:
        """The number of partitions, exactly."""

        @cache
        def ways(nodes: int, blocks: int) -> int:
            if blocks == 0 or (rest := Interval.within(nodes, blocks, self.smallest, self.largest)) is None:
                return int(nodes == blocks == 0)
            first_sizes = range(rest.smallest, rest.largest + 1)  # of the block that holds the first node
            return sum(math.comb(nodes - 1, size - 1) * ways(nodes - size, blocks - 1) for size in first_sizes)

        return ways(self.num_nodes, self.num_blocks)

    @cached_property
    def log_count(self) -> float:
        """Its logarithm, to rounding at any size: the sum over sizes is the chance that Poisson counts total n."""
        if self.smallest == self.largest:
            return Listed((self.most_even,)).log_count
        sizes, chances, log_scale = self._poisson
        length = self.num_blocks * len(sizes)
        totals = np.fft.irfft(np.fft.rfft(chances, length) ** self.num_blocks, length)
        log_chance = math.log(totals[self.num_nodes - self.num_blocks * sizes[0]])
        return math.lgamma(self.num_nodes + 1) - math.lgamma(self.num_blocks + 1) + log_chance + log_scale

    @partial(jax.jit, static_argnums=0)  # or its loop would be compiled at every call
    def draw(self, key: PRNGKeyArray) -> Int[Array, "blocks"]:
        """The sizes of a uniform partition: Poisson counts, drawn again until they total n."""
        if self.smallest == self.largest:
            return jnp.array(self.most_even, jnp.int32)
        sizes, chances, _ = self._poisson

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, size_key, accept_key = jax.random.split(carry[0], 3)
            drawn = jax.random.choice(size_key, sizes, (self.num_blocks - 1,), p=chances)
            last = self.num_nodes - drawn.sum(dtype=jnp.int32)
            accepted = jax.random.uniform(accept_key) < jnp.where(sizes == last, chances / chances.max(), 0).sum()
            return key, jnp.append(drawn, last), accepted

        start = key, jnp.zeros(self.num_blocks, jnp.int32), jnp.bool(False)
        return lax.while_loop(lambda carry: ~carry[2], attempt, start)[1]

    @cached_property
    def _poisson(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Sizes; their Poisson chances, with the mean n / blocks; and the log of what makes those 1 / size! again."""
        mean = self.num_nodes / self.num_blocks
        reach = int(12 * math.sqrt(mean)) + 40
        sizes = np.arange(max(self.smallest, int(mean) - reach), min(self.largest, int(mean) + reach) + 1)

        def log_weights(tilt: float) -> np.ndarray:
            return tilt * (sizes - mean) - special.gammaln(sizes + 1)

        tilt = optimize.brentq(lambda tilt: special.softmax(log_weights(tilt)) @ (sizes - mean), -40, 60, xtol=1e-9)
        log_total = special.logsumexp(log_weights(tilt))
        return sizes.astype(np.int32), np.exp(log_weights(tilt) - log_total), self.num_blocks * float(log_total)


@dataclass(frozen=True)
class Listed:
    """The partitions whose sizes are one of these vectors, which have the same length and sum."""

    listed: tuple[Vector, ...]

    @property
    def smallest(self) -> int:
        return min(vector[0] for vector in self.listed)

    @property
    def largest(self) -> int:
        return max(vector[-1] for vector in self.listed)

    @property
    def boxes(self) -> list[Box]:
        return [(vector, vector) for vector in self.listed]

    @property
    def most_even(self) -> Vector:
        return min(self.listed, key=pairs_inside)

    def vectors(self) -> Iterator[Vector]:
        return iter(self.listed)

    def count(self) -> int:
        return sum(math.factorial(sum(v)) // math.prod(map(math.factorial, _repeats(v))) for v in self.listed)

    @property
    def log_count(self) -> float:
        return float(special.logsumexp(self._log_counts()))

    def draw(self, key: PRNGKeyArray) -> Int[Array, "blocks"]:
        return jax.random.choice(key, np.array(self.listed, np.int32), p=special.softmax(self._log_counts()))

    def _log_counts(self) -> list[float]:
        return [math.lgamma(sum(v) + 1) - sum(math.lgamma(count + 1) for count in _repeats(v)) for v in self.listed]


type Sizes = Interval | Listed


def pairs_inside(vector: Vector) -> int:
    return sum(size * (size - 1) // 2 for size in vector)


def _repeats(vector: Vector) -> list[int]:
    """Nodes may be reordered within a block, and blocks of one size among themselves."""
    return [*vector, *Counter(vector).values()]
