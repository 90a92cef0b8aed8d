"""The one result type."""

from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar
lazy import pandas as pd

from sbmjax.estimators.results import assembly, exports, prediction, summary
from sbmjax.estimators.results.distributions import Averaged, PartitionDistribution, Target
from sbmjax.estimators.results.sets import CredibleBall, CredibleSet, upper_part
from sbmjax.graphon.averaging import Graphon, averaged_graphon
from sbmjax.graphon.motifs import MotifPosterior
from sbmjax.graphs.graph import Graph, require_graph
from sbmjax.graphs.pairs import as_counts, as_pairs
from sbmjax.models.arguments import as_memberships, require_rows, require_width
from sbmjax.models.base import Model, require_problem
from sbmjax.models.densities import TRACED_CAPACITY
from sbmjax.models.priors import Mixture
from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.indexing import sum_by
from sbmjax.support.limits import require_count, require_memory
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_bool, as_key, as_parameter, is_traced, namespace, require_concrete

type EvidenceKind = Literal["exact", "lower bound", "estimate", "none"]


def evidence_kind(model: Model, graph: Graph, claim: EvidenceKind) -> EvidenceKind:
    """`claim`, unless the model itself is approximate for this graph."""
    return claim if model.is_exact_for(graph) else "estimate"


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
        Under a prior on sizes there is no evidence.
        """
        require_problem(model, graph)
        fields = assembly.of_membership(model, graph, as_memberships(graph, membership, "membership"))
        kind = evidence_kind(model, graph, "lower bound") if isinstance(model.blocks, Mixture) else "none"
        return cls(model, graph, **fields, evidence_kind=kind, method=method)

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

        Their blocks are matched to those of the most probable draw, and each node is labelled by its likeliest.
        `capacity` is the most blocks in a draw: by default what they have, or when traced, what the prior allows up to
        256.
        """
        require_problem(model, graph)
        draws = as_array(labels)
        if draws.ndim != 2 or len(draws) == 0 or draws.shape[1] != graph.size or draws.dtype.kind not in "iu":
            raise ValueError(f"labels must be integers of shape (draws, {graph.size}); got {draws.dtype}{draws.shape}.")
        if capacity is not None:
            width = require_count(capacity, "capacity")
        elif is_traced(draws):
            width = min(model.blocks.max_components(graph.size), graph.size, TRACED_CAPACITY)
        else:
            width = int((np.diff(np.sort(draws, axis=1)) > 0).sum(1).max()) + 1
        fields = assembly.of_any_draws(model, graph, draws, require_width(graph, width))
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
        return as_bool(as_array(self.status) == Status.OK)

    @cached_property
    def graphon(self) -> Graphon:
        """The posterior of W(u, v), from `ModelAveragedGraphon`."""
        if not isinstance(fits := self.distribution, Averaged):
            raise ValueError(f"{self.method} gives no graphon and no motifs. Fit with ModelAveragedGraphon().")
        self._require_one("A graphon")
        return averaged_graphon(self.model, self.graph, fits.fits, fits.components, fits.weights, int(fits.seed))

    def motif(self, motif: str | ArrayLike) -> MotifPosterior:
        """The probability that given nodes carry a motif, named or as an adjacency matrix. See `graphon.motif`."""
        return self.graphon.motif(motif)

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
        return self.distribution.mass(self.target(labels), min(require_count(radius, "radius", least=0), self._size))

    def credible_set(self, level: float) -> CredibleSet:
        """The most probable partitions that together hold probability `level`, with all ties.

        Except for `Exact`, its threshold is estimated from draws. The level is no frequentist coverage; for that, see
        `theory.confidence_set`.
        """
        level = _as_level(level)
        threshold, mass, size = upper_part(*self.distribution.log_joints(self.model, self.graph, level), level)
        return CredibleSet(self.model, self.graph, threshold, mass, size if self.evidence_kind == "exact" else None)

    def credible_ball(self, level: float, *, key: PRNGKeyArray) -> CredibleBall:
        """The smallest Hamming ball around `labels` that holds probability `level`, with all of its boundary.

        The key is for posteriors that neither list their partitions nor keep draws: they draw a thousand.
        """
        distances, weights = self.distribution.distances(self.target(self.labels), as_key(key))
        nearness, mass, _ = upper_part(-distances.astype(weights.dtype), weights, _as_level(level))
        return CredibleBall(self.graph, self.labels, (-nearness).astype(jnp.int32), mass)

    def same_block(self, i: ArrayLike, j: ArrayLike) -> Float[Array, "..."]:
        """The probability that the nodes at these positions share a block; `graph.index` gives positions."""
        return _same_block(self.distribution, self.graph, *self._positions(i, j))

    def edge_probability(self, i: ArrayLike, j: ArrayLike) -> Float[Array, "..."]:
        """The probability that a new graph with the same blocks and parameters links position `i` to position `j`."""
        return _edge_probability(self.model, self.graph, self.distribution, *self._positions(i, j))

    def held_out(self, pairs: Int[ArrayLike, "h 2"], values: ArrayLike | Graph) -> prediction.HeldOut:
        """How well the posterior predicts pairs that were hidden from it: their `log_likelihood`, and the `auc`.

        `values` is the true 0, 1 or count of each pair, or the complete graph to look them up in.
        """
        self._require_one("held_out")
        i, j = self._positions(*as_pairs(pairs).T)
        truth = as_counts(values.to_scipy()[i, j] if isinstance(values, Graph) else values, len(i))
        if not len(i) or np.any(i == j):
            raise ValueError("held_out needs at least one pair, each of two different nodes.")
        chances = np.asarray(self.edge_probability(i, j), float)
        if self.graph.counted:
            of_truth = np.asarray(prediction.value_probability(self.model, self.graph, self.distribution, i, j, truth))
        else:
            of_truth = np.where(truth > 0, chances, 1 - chances)
        return prediction.HeldOut.of(chances, of_truth, truth > 0)

    def missing_edges(self, num: int = 20) -> pd.DataFrame:
        """The pairs with no observed edge that are likeliest to have one: `source`, `target` and `probability`.

        Candidates are found with every node in its block of `labels`, and then ranked by `edge_probability`.
        """
        self._require_one("missing_edges")
        num = require_count(num, "num")
        require_memory(2000 * min(num, self._size**2), f"A list of {num:,} pairs", "Ask for fewer.")
        pairs = prediction.candidate_edges(self.model, self.graph, self.labels, self.membership, num)
        chances = np.asarray(self.edge_probability(*pairs.T)) if len(pairs) else np.zeros(0)
        best = np.argsort(-chances, kind="stable")[:num]
        source, target = ([self.graph.names[node] for node in ends] for ends in pairs[best].T)
        return pd.DataFrame({"source": source, "target": target, "probability": chances[best]})

    def to_frame(self) -> pd.DataFrame:
        """A row per node name: its `block`, and the `probability` that it is in that block."""
        self._require_one("to_frame")
        return exports.to_frame(self)

    def communities(self) -> list[set[Hashable]]:
        """The names of the nodes in each block, as NetworkX's community functions take them."""
        self._require_one("communities")
        return exports.communities(self)

    def to_arviz(self) -> Any:
        """A sampler's draws as ArviZ data, by chain: `log_joint`, `num_blocks` and aligned `labels`. It needs ArviZ."""
        self._require_one("to_arviz")
        return exports.to_arviz(self)

    def target(self, labels: ArrayLike, num_blocks: int | None = None) -> Target:
        """Labels made ready for `distribution`. Traced ones are faster with their `num_blocks` given."""
        blocks = distinct(require_rows(self.graph, as_labels(labels), "labels", ndim=1))[1].astype(np.int32)
        most = max(TRACED_CAPACITY, self.distribution.width) if is_traced(blocks) else int(blocks.max()) + 1
        return _target(self.graph, blocks, min(num_blocks or most, self._size))

    def __repr__(self) -> str:
        if not self._is_one:
            return f"Posterior({self.method}, labels of shape {getattr(self.labels, 'shape', None)})"
        return summary.describe(self)

    def _repr_html_(self) -> str | None:
        return summary.as_html(self) if self._is_one else None

    @property
    def _is_one(self) -> bool:
        return isinstance(self.labels, jax.Array | np.ndarray) and not is_traced(self) and self.labels.ndim == 1

    def _require_one(self, what: str) -> None:
        require_concrete(self, what)
        require_graph(self.graph)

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


@partial(jax.jit, static_argnames="width")
def _target(graph: Graph, labels: Int[Array, "n"], width: int) -> Target:
    sizes = sum_by(labels, graph.node_mask.astype(jnp.int32), graph.size)
    return Target(
        jnp.minimum(jnp.argsort(jnp.argsort(-sizes))[labels], width - 1).astype(jnp.int32), graph.node_mask, width
    )


@jax.jit
def _same_block(distribution: PartitionDistribution, graph: Graph, i: Array, j: Array) -> Array:
    return _nan_out_of_range(jnp.where(i == j, 1, jnp.minimum(distribution.same_block(i, j), 1)), i, j, graph.num_nodes)


@jax.jit
def _edge_probability(model: Model, graph: Graph, distribution: PartitionDistribution, i: Array, j: Array) -> Array:
    chances = prediction.edge_probability(model, graph, distribution, i, j)
    return _nan_out_of_range(jnp.where(i == j, 0, chances), i, j, graph.num_nodes)


def _as_level(level: float) -> Any:
    return as_parameter(level, "level", high=1, open_low=True)


def _nan_out_of_range(values: Array, i: Array, j: Array, num_nodes: ArrayLike) -> Array:
    """Traced positions could not be checked, and JAX would wrap or clamp them."""
    return jnp.where((jnp.minimum(i, j) >= 0) & (jnp.maximum(i, j) < num_nodes), values, jnp.nan)
