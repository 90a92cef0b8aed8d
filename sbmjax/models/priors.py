"""Priors on partitions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.support.limits import MAX_NODES, TooLargeError, require_count, require_memory
from sbmjax.support.special import log_gamma
from sbmjax.support.tracing import as_parameter, is_traced, on_device


class Factor(NamedTuple):
    """For these numbers of blocks, a prior's `size_terms` are the sum over blocks of a table's entry for their size."""

    counts: Sequence[int]
    by_size: Callable[[], Float[Array, "n+1"]]


class Prior(eqx.Module):
    """log p(partition) = `count_terms` of its number of blocks + `size_terms` of their sizes.

    `size` is the length of the graph's arrays, which is static and at least `num_nodes`.
    """

    @property
    @abstractmethod
    def counts(self) -> Sequence[int] | None:
        """The numbers of components that were asked for, in increasing order; None for 1 to n."""

    @abstractmethod
    def count_terms(self, num_blocks: Int[Array, "*k"], num_nodes: ArrayLike, size: int) -> Float[Array, "*k"]: ...

    @abstractmethod
    def size_terms(self, sizes: Float[Array, "k"], size: int) -> Scalar: ...

    @abstractmethod
    def factors(self, num_nodes: int) -> list[Factor]:
        """The prior as products over blocks; nothing if it has no such form."""

    @abstractmethod
    def draw(self, num_nodes: int, *, key: PRNGKeyArray) -> tuple[Int[Array, "n"], int]:
        """Labels from the prior, and a number of components that exceeds them all."""

    @property
    def min_components(self) -> int:
        return 1 if self.counts is None else self.counts[0]

    def max_components(self, num_nodes: int) -> int:
        return num_nodes if self.counts is None else self.counts[-1]

    def log_prob_partition(self, sizes: Float[Array, "k"], num_nodes: ArrayLike, size: int) -> Scalar:
        return self.count_terms(jnp.sum(sizes > 0), num_nodes, size) + self.size_terms(sizes, size)

    def require_fits(self, graph: Graph) -> None:
        """Refuse a graph that this prior has no partitions for."""


class Mixture(Prior):
    """Nodes fall independently into Q components, whose proportions are Dirichlet(concentration).

    Q is uniform over `components`: one count, a range or list of counts, or None for 1 to n. A component may stay
    empty, so a partition can have fewer blocks than Q.
    """

    components: Sequence[int] | None = eqx.field(static=True)
    concentration: Scalar

    def __init__(self, components: int | Iterable[int] | None = None, concentration: ArrayLike = 1.0) -> None:
        self.components = None if components is None else _as_counts(components)
        self.concentration = on_device(as_parameter(concentration, "concentration", open_low=True))
        if self.concentration.shape:
            raise ValueError(f"concentration must be one number; got shape {self.concentration.shape}.")

    @property
    def counts(self) -> Sequence[int] | None:
        return self.components

    def fewest_components(self, num_blocks: Int[Array, "*k"]) -> Int[Array, "*k"]:
        """The smallest allowed Q that can hold this many blocks, or `num_blocks` itself if none can."""
        if self.components is None:
            return num_blocks
        allowed = jax.lax.broadcast(np.asarray(self.components, np.int32), num_blocks.shape)
        fewest = jnp.where(allowed >= num_blocks[..., None], allowed, self.components[-1]).min(-1)
        return jnp.maximum(fewest, num_blocks)

    def log_prob_components(self, components: ArrayLike, num_nodes: ArrayLike) -> Array:
        """log p(Q)."""
        if self.components is None:
            allowed, choices = jnp.less_equal(components, num_nodes), num_nodes
        else:
            allowed, choices = jnp.isin(components, np.asarray(self.components, np.int32)), len(self.components)
        return jnp.where(allowed, -jnp.log(jnp.asarray(choices, float)), -jnp.inf)

    def block_terms(self, sizes: Float[Array, "*k"]) -> Float[Array, "*k"]:
        """Each component's share of log p(labels | Q); zero for an empty one."""
        return log_gamma(self.concentration + sizes) - log_gamma(self.concentration)

    def normaliser(self, components: ArrayLike, num_nodes: ArrayLike) -> Array:
        """The rest of log p(labels | Q)."""
        total = self.concentration * components
        return log_gamma(total) - log_gamma(total + num_nodes)

    def log_weights(self, other_sizes: Float[Array, "k"]) -> Float[Array, "k"]:
        """A node's log-odds of each block, given the sizes of the blocks without it."""
        return jnp.log(self.concentration + other_sizes)

    def count_terms(self, num_blocks: Int[Array, "*k"], num_nodes: ArrayLike, size: int) -> Float[Array, "*k"]:
        """Summed over Q and over the ways to name the blocks."""
        choices = jnp.arange(1.0, size + 1) if self.components is None else jnp.asarray(self.components, float)
        log_choices = self.log_prob_components(choices, num_nodes) if self.components is None else -np.log(len(choices))
        by_choice = log_choices + log_gamma(choices + 1) + self.normaliser(choices, num_nodes)

        def given(count: Array) -> Scalar:
            spare = choices - count
            return logsumexp(by_choice - log_gamma(jnp.maximum(spare, 0) + 1), where=spare >= 0)

        return jax.lax.map(given, num_blocks) if num_blocks.ndim else given(num_blocks)

    def size_terms(self, sizes: Float[Array, "k"], size: int) -> Scalar:
        return self.block_terms(sizes).sum()

    def factors(self, num_nodes: int) -> list[Factor]:
        counts = range(1, min(self.max_components(num_nodes), num_nodes) + 1)
        return [Factor(counts, lambda: self.block_terms(jnp.arange(num_nodes + 1.0)))]

    def draw(self, num_nodes: int, *, key: PRNGKeyArray) -> tuple[Int[Array, "n"], int]:
        count_key, share_key, label_key = jax.random.split(key, 3)
        choices = np.asarray(self.components or range(1, num_nodes + 1), np.int32)
        components = jax.random.choice(count_key, choices)
        log_shares = jax.random.loggamma(share_key, self.concentration, (int(choices[-1]),))
        shares = jax.nn.softmax(log_shares, where=jnp.arange(len(log_shares)) < components)
        labels = jax.random.choice(label_key, len(shares), (num_nodes,), p=shares)
        width = len(shares) if is_traced(components) else int(components)
        require_memory(200 * width**2, f"A draw with {width:,} components", "Give the model a smaller blocks=.")
        return jnp.minimum(labels, components - 1).astype(jnp.int32), width

    def __repr__(self) -> str:
        return f"Mixture({self.components}, concentration={self.concentration})"


class TabulatedMixture(Mixture):
    """A `Mixture` with its allowed counts in an array, for code that is then compiled once whatever they are."""

    fewest: Int[Array, "width+1"]

    def __init__(self, prior: Mixture, width: int) -> None:
        self.components, self.concentration = None, prior.concentration
        blocks, allowed = np.arange(width + 1), np.asarray(prior.components or [0])
        fewest = np.maximum(allowed[np.minimum(allowed.searchsorted(blocks), len(allowed) - 1)], blocks)
        self.fewest = fewest.astype(np.int32)

    def fewest_components(self, num_blocks: Int[Array, "*k"]) -> Int[Array, "*k"]:
        return jnp.asarray(self.fewest)[num_blocks]


type Blocks = int | Iterable[int] | Prior | None


def as_prior(blocks: Blocks) -> Prior:
    return blocks if isinstance(blocks, Prior) else Mixture(blocks)


def _as_counts(components: int | Iterable[int]) -> Sequence[int]:
    counts: Sequence[int]
    if isinstance(components, range):
        if components.step < 0 or not components:
            raise ValueError(f"blocks={components} is empty or reversed. Count upwards, as in range(3, 6) for 3 to 5.")
        counts = components
    elif isinstance(components, Iterable) and getattr(components, "ndim", None) != 0:
        counts = tuple(sorted({require_count(count, "Every number of blocks") for count in components}))
        if not counts:
            raise ValueError("blocks= is empty. List at least one number of blocks, or pass None to allow any.")
    else:
        counts = (require_count(components, "blocks"),)
    require_count(counts[0], "Every number of blocks")
    if counts[-1] > MAX_NODES:
        raise TooLargeError(f"{counts[-1]:,} blocks is too large a number. Pass blocks=None to allow any, up to n.")
    return counts
