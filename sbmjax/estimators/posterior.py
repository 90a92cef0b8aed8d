"""The one result type."""

from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar
lazy import pandas as pd

from sbmjax.estimators import assembly, summary
from sbmjax.estimators.distributions import PartitionDistribution
from sbmjax.graphs.graph import Graph, require_graph
from sbmjax.models.arguments import as_memberships, require_rows, require_width
from sbmjax.models.base import Model, require_model
from sbmjax.models.densities import TRACED_CAPACITY
from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.indexing import sum_by
from sbmjax.support.limits import require_count, require_memory
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, is_traced, namespace

type EvidenceKind = Literal["exact", "lower bound", "estimate", "none"]


class Posterior(eqx.Module):
    """What an estimator has learned of a graph's blocks. Print it for a summary.

    Attributes:
        labels: The point estimate: a block per node, numbered from 0 without gaps.
        num_blocks_probs: Entry k is the probability of exactly k non-empty blocks.
        connectivity: The posterior mean of the parameter of each pair of blocks.
        log_evidence: log p(graph), the prior on the number of blocks included. `evidence_kind` says how to read it.
        status: `Status.OK`, or what went wrong.
        diagnostics: What else the estimator knows of its run, by name.
    """

    model: Model
    graph: Graph
    distribution: PartitionDistribution
    labels: Int[Array, "n"]
    num_blocks_probs: Float[Array, "most+1"]
    connectivity: Float[Array, "k k"]
    log_evidence: Scalar
    status: Int[Array, ""]
    diagnostics: dict[str, Array]
    evidence_kind: EvidenceKind = eqx.field(static=True)
    method: str = eqx.field(static=True)

    @classmethod
    def from_membership(
        cls, model: Model, graph: Graph, membership: Float[ArrayLike, "n k"], *, method: str = "memberships"
    ) -> Posterior:
        """The posterior under which nodes pick their blocks independently. Its evidence is the ELBO, a lower bound.

        Columns that are no node's likeliest are moved to the end.
        """
        require_model(model)
        require_graph(graph)
        fields = assembly.of_membership(model, graph, as_memberships(graph, membership, "membership"))
        return cls(model, graph, **fields, evidence_kind="lower bound", method=method)

    @classmethod
    def from_draws(
        cls,
        model: Model,
        graph: Graph,
        labels: Int[ArrayLike, "draws n"],
        *,
        capacity: int | None = None,
        method: str = "draws",
    ) -> Posterior:
        """The posterior that these partitions are equally likely draws from. It has no evidence.

        The point estimate is the most probable draw, and the blocks of the others are matched to its own. `capacity`
        is the most blocks in a draw: by default what they have, or when traced, what the prior allows up to 256.
        """
        require_model(model)
        require_graph(graph)
        draws = as_array(labels)
        if draws.ndim != 2 or len(draws) == 0 or draws.shape[1] != graph.size or draws.dtype.kind not in "iu":
            raise ValueError(f"labels must be integers of shape (draws, {graph.size}); got {draws.dtype}{draws.shape}.")
        if capacity is not None:
            width = require_count(capacity, "capacity")
        elif is_traced(draws):
            width = min(model.blocks.max_components(graph.size), graph.size, TRACED_CAPACITY)
        else:
            width = int((np.diff(np.sort(draws, axis=1)) > 0).sum(1).max()) + 1
        fields = assembly.of_draws(model, graph, draws, require_width(graph, width))
        return cls(model, graph, **fields, evidence_kind="none", method=method)

    @property
    def membership(self) -> Float[Array, "n k"]:
        """Each node's probability of each block; column k is block k of `labels`."""
        return self.distribution.membership

    @property
    def num_blocks(self) -> Any:
        """The non-empty blocks in `labels`: an int, or an array when traced or batched."""
        count = as_array(self.labels).max(-1) + 1
        return count if is_traced(count) or count.ndim else int(count)

    @property
    def converged(self) -> Any:
        fine = as_array(self.status) == Status.OK
        return fine if is_traced(fine) or fine.ndim else bool(fine)

    def sample(self, num: int, *, key: PRNGKeyArray) -> Int[Array, "num n"]:
        """Draw partitions."""
        num = require_count(num, "num")
        require_memory(8 * num * self._size, f"{num:,} draws of {self._size:,} nodes", "Draw fewer at a time.")
        return _sample(self.distribution, num, as_key(key))

    def mass(self, labels: ArrayLike, radius: int = 0) -> Scalar:
        """The probability of the partitions within Hamming distance `radius` of this one.

        For independent memberships it counts only the best matching of their blocks to these, and so is a lower bound:
        a close one unless blocks are alike or the radius is near the size of a block.
        """
        array = require_rows(self.graph, as_labels(labels), "labels", ndim=1)
        radius = min(require_count(radius, "radius", least=0), self._size)
        return _mass(self.distribution, self.graph, distinct(array)[1].astype(np.int32), radius)

    def same_block(self, i: ArrayLike, j: ArrayLike) -> Float[Array, "..."]:
        """The probability that the nodes at these positions share a block; `graph.index` gives positions."""
        return _same_block(self.distribution, *self._positions(i, j))

    def edge_probability(self, i: ArrayLike, j: ArrayLike) -> Float[Array, "..."]:
        """The probability that a new graph with the same blocks and parameters links the nodes at these positions."""
        return _edge_probability(self.model, self.graph, self.distribution, *self._positions(i, j))

    def to_frame(self) -> pd.DataFrame:
        """A row per node name: its `block`, and the `probability` that it is in that block."""
        require_graph(self.graph)
        labels = np.asarray(self.labels)[: self.graph.num_nodes]
        probability = np.asarray(self.membership)[np.arange(len(labels)), labels]
        names = pd.Index(self.graph.names, name="node", tupleize_cols=False)
        return pd.DataFrame({"block": labels, "probability": probability}, index=names)

    def __repr__(self) -> str:
        if not isinstance(self.labels, jax.Array | np.ndarray) or is_traced(self) or self.labels.ndim != 1:
            return f"Posterior({self.method}, labels of shape {getattr(self.labels, 'shape', None)})"
        return summary.describe(self)

    @property
    def _size(self) -> int:
        require_graph(self.graph)
        return self.graph.size

    def _positions(self, i: ArrayLike, j: ArrayLike) -> tuple[Array, Array]:
        pair = as_array(i), as_array(j)
        limit = self._size if is_traced(self.graph.true_size) else min(self._size, self.graph.num_nodes)
        for positions in pair:
            if positions.dtype.kind not in "iu" and positions.size:
                raise TypeError("Nodes are given by integer position here. Get it with posterior.graph.index(names).")
            if not is_traced(positions) and np.any((positions < 0) | (positions >= limit)):
                raise ValueError(f"A node position is out of range, 0 to {limit - 1}. For names, use graph.index.")
        first, second = namespace(pair).broadcast_arrays(*pair)
        return first.astype(np.int32), second.astype(np.int32)


@partial(jax.jit, static_argnames="num")
def _sample(distribution: PartitionDistribution, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
    return distribution.sample(num, key)


@partial(jax.jit, static_argnames="radius")
def _mass(distribution: PartitionDistribution, graph: Graph, labels: Int[Array, "n"], radius: int) -> Scalar:
    sizes = sum_by(labels, graph.node_mask.astype(jnp.int32), graph.size)
    return distribution.mass(jnp.argsort(jnp.argsort(-sizes))[labels].astype(jnp.int32), radius, graph.node_mask)


@jax.jit
def _same_block(distribution: PartitionDistribution, i: Array, j: Array) -> Array:
    together = distribution.expect(lambda membership: (membership[i] * membership[j]).sum(-1))
    return _nan_out_of_range(jnp.where(i == j, 1, together), i, j, len(distribution.membership))


@jax.jit
def _edge_probability(model: Model, graph: Graph, distribution: PartitionDistribution, i: Array, j: Array) -> Array:
    model = model.for_graph(graph)

    def given(membership: Float[Array, "n k"]) -> Array:
        stats = assembly.rounded_statistics(graph, membership)
        connectivity, degrees = model.connectivity(stats), graph.degrees.astype(membership.dtype)

        def of_pair(pair: tuple[Array, Array]) -> Scalar:
            chances = model.edge_probabilities(stats, connectivity, (degrees[pair[0]], degrees[pair[1]]))
            return (membership[pair[0]][:, None] * chances * membership[pair[1]][None]).sum()

        return lax.map(of_pair, (i.ravel(), j.ravel()), batch_size=max(1, 2**20 // connectivity.size)).reshape(i.shape)

    return _nan_out_of_range(jnp.where(i == j, 0, distribution.expect(given)), i, j, graph.num_nodes)


def _nan_out_of_range(values: Array, i: Array, j: Array, num_nodes: ArrayLike) -> Array:
    """Traced positions could not be checked, and JAX would wrap or clamp them."""
    return jnp.where((jnp.minimum(i, j) >= 0) & (jnp.maximum(i, j) < num_nodes), values, jnp.nan)
