"""Priors on partitions."""

from collections.abc import Iterable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from sbmjax.support.limits import MAX_NODES, TooLargeError, require_count, require_memory
from sbmjax.support.tracing import as_parameter, is_traced, on_device


class Mixture(eqx.Module):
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
    def min_components(self) -> int:
        return 1 if self.components is None else self.components[0]

    def max_components(self, num_nodes: int) -> int:
        return num_nodes if self.components is None else self.components[-1]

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
        return gammaln(self.concentration + sizes) - gammaln(self.concentration)

    def normaliser(self, components: ArrayLike, num_nodes: ArrayLike) -> Array:
        """The rest of log p(labels | Q)."""
        total = self.concentration * components
        return gammaln(total) - gammaln(total + num_nodes)

    def log_weights(self, other_sizes: Float[Array, "k"]) -> Float[Array, "k"]:
        """A node's log-odds of each block, given the sizes of the blocks without it."""
        return jnp.log(self.concentration + other_sizes)

    def log_prob_partition(self, sizes: Float[Array, "k"], num_nodes: ArrayLike, size: int) -> Scalar:
        """log p(partition), summed over Q and over the ways to name the blocks. `size` is at least `num_nodes`."""
        choices = jnp.arange(1.0, size + 1) if self.components is None else jnp.asarray(self.components, float)
        spare = choices - jnp.sum(sizes > 0)
        namings = gammaln(choices + 1) - gammaln(jnp.maximum(spare, 0) + 1)
        log_choices = self.log_prob_components(choices, num_nodes) if self.components is None else -np.log(len(choices))
        by_choice = jnp.where(spare >= 0, log_choices + namings + self.normaliser(choices, num_nodes), -jnp.inf)
        return logsumexp(by_choice) + self.block_terms(sizes).sum()

    def draw(self, num_nodes: int, *, key: PRNGKeyArray) -> tuple[Int[Array, "n"], int]:
        """Labels from the prior, and a number of components that exceeds them all."""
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


type Blocks = int | Iterable[int] | Mixture | None


def as_prior(blocks: Blocks) -> Mixture:
    return blocks if isinstance(blocks, Mixture) else Mixture(blocks)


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
