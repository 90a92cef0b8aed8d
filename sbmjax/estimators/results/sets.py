"""Sets of partitions that hold a given share of a posterior."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_rows
from sbmjax.models.base import Model
from sbmjax.models.densities import TRACED_CAPACITY, log_joint
from sbmjax.partitions.distances import hamming
from sbmjax.partitions.labels import as_labels
from sbmjax.support.tracing import as_bool, is_traced

_BISECTIONS = 64


class CredibleSet(eqx.Module):
    """The partitions whose joint probability with the graph reaches a threshold. All that tie for last place are in.

    Attributes:
        threshold: The least `log_joint` of a member.
        mass: Its posterior probability, which is at least the level asked for.
        size: The number of members, for an `Exact` posterior; otherwise None.
    """

    model: Model
    graph: Graph
    threshold: Scalar
    mass: Scalar
    size: Int[Array, ""] | None

    def contains(self, labels: ArrayLike) -> Any:
        return as_bool(log_joint(self.model, self.graph, labels, capacity=self._capacity) >= just_below(self.threshold))

    @property
    def _capacity(self) -> int:
        """Traced labels with more blocks have a log joint of NaN, and so are rightly left out."""
        return min(self.model.blocks.max_components(self.graph.size), TRACED_CAPACITY)

    def __repr__(self) -> str:
        if is_traced(self) or jnp.ndim(self.mass):
            return "CredibleSet(traced or batched)"
        size = "" if self.size is None else f", size {int(self.size):,}"
        return f"CredibleSet(log joint of {self.threshold:,.2f} or more, mass {self.mass:.3f}{size})"


class CredibleBall(eqx.Module):
    """The partitions within Hamming distance `radius` of `center`, which hold posterior probability `mass`."""

    graph: Graph
    center: Int[Array, "n"]
    radius: Int[Array, ""]
    mass: Scalar

    def contains(self, labels: ArrayLike) -> Any:
        pair = self.center, require_rows(self.graph, as_labels(labels), "labels", ndim=1)
        if self.graph.true_size is not None:  # padding is one more block, the same in both
            pair = jax.tree.map(lambda labels: jnp.where(self.graph.node_mask, labels, -1), pair)
        return as_bool(hamming(*pair) <= self.radius)

    def __repr__(self) -> str:
        if is_traced(self) or jnp.ndim(self.mass):
            return "CredibleBall(traced or batched)"
        return f"CredibleBall(radius {int(self.radius):,}, mass {self.mass:.3f})"


@jax.jit
def upper_part(
    values: Float[Array, "..."], weights: Float[Array, "..."], level: Scalar
) -> tuple[Scalar, Scalar, Array]:
    """The largest value that is reached with probability `level`; that probability; and how many entries reach it."""
    needed = level - 8 * jnp.finfo(weights.dtype).eps
    possible = values > -jnp.inf

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:  # for millions of values, faster than a sort
        middle = (ends[0] + ends[1]) / 2
        enough = jnp.where(values >= middle, weights, 0).sum() >= needed
        return jnp.where(enough, middle, ends[0]), jnp.where(enough, ends[1], middle)

    lowest = values.min(where=possible, initial=jnp.inf)
    low, _ = lax.fori_loop(0, _BISECTIONS, halve, (lowest, values.max()))
    threshold = jnp.where(level >= 1, lowest, values.min(where=values >= low, initial=jnp.inf))
    inside = values >= just_below(threshold)
    return threshold, jnp.minimum(jnp.where(inside, weights, 0).sum(), 1), inside.sum(dtype=jnp.int32)


def just_below(log_value: Scalar) -> Scalar:
    """Less by what rounding may put between two values that are equal in theory."""
    return log_value - jnp.maximum(1e-9, jnp.finfo(log_value.dtype).eps * (500 + 4 * jnp.abs(log_value)))
