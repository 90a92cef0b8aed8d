"""The posterior of any model, as a table with an entry for every partition."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.exact.blocks import dense, membership_of, tied_terms
from sbmjax.estimators.results.distributions import PartitionDistribution, Weighted, weighted_sum
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import Assignment, Statistics
from sbmjax.partitions.listing import Listing
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64, matmul, with_float, with_gradient_of
from sbmjax.support.special import hot_loop
from sbmjax.support.tracing import constant


class Table(PartitionDistribution):
    membership: Float[Array, "n k"]
    scores: Float[Array, "chunks chunk"]  # the log joint probability of each partition of `listing`
    listing: Listing = eqx.field(static=True)

    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            values = lax.map(function, self._labels(chunk[0]), batch_size=min(self.listing.shape[1], 1024))
            return jnp.tensordot(chunk[1], values, 1, precision="highest")

        return weighted_sum(of_chunk, (_chunks(self.listing), self._probs), jnp.ones_like(self.scores[:, 0]))

    def same_block(self, i: Int[Array, "..."], j: Int[Array, "..."]) -> Float[Array, "..."]:
        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            members, probs = _blocks(self._labels(chunk[0]), chunk[1], self.width)
            return matmul(members.T, members * probs[:, None])

        return weighted_sum(of_chunk, (_chunks(self.listing), self._probs), jnp.ones_like(self.scores[:, 0]))[i, j]

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        # In two stages, since a running sum over millions of entries would lose the small ones.
        chunk_key, rank_key = jax.random.split(key)
        probs, (count, length) = self._probs, self.listing.shape
        chunks = jax.random.choice(chunk_key, count, (num,), p=probs.sum(1))
        running, uniforms = probs.cumsum(1), 1 - jax.random.uniform(rank_key, (num,), probs.dtype)
        offsets = lax.map(lambda at: jnp.searchsorted(running[at[0]], at[1] * running[at[0], -1]), (chunks, uniforms))
        return self.listing.labels(chunks * length + offsets)

    def values(self, function: Callable[[Int[Array, "n"]], Array], key: PRNGKeyArray) -> Weighted:
        return lax.map(lambda chunk: jax.vmap(function)(self._labels(chunk)), _chunks(self.listing)), self._probs

    @eqx.filter_jit
    def log_joints(self, model: Model, graph: Graph, level: Scalar) -> Weighted:
        return self.scores, self._probs

    @property
    def _probs(self) -> Float[Array, "chunks chunk"]:
        return jax.nn.softmax(self.scores, axis=None)

    def _labels(self, chunk: Int[Array, ""]) -> Int[Array, "chunk n"]:
        return self.listing.labels(self.listing.ranks(chunk))


def tabulate(
    model: Model, graph: Graph, listing: Listing
) -> tuple[Table, Int[Array, "n"], Float[Array, "k+1"], Scalar]:
    """The posterior, its most probable partition, the probability of each number of blocks, and the log evidence."""
    dtype, width = jnp.result_type(float), listing.most
    with jax.enable_x64(True):
        score = _scorer(*with_float(constant((model, graph)), jnp.float64), listing, dtype)

        def of_chunk(chunk: Array) -> tuple[Array, Array, Array]:
            scores, counts = score(chunk)
            scores = lax.optimization_barrier(scores.astype(dtype))  # or each use would compute them again
            top = jnp.maximum(scores.max(), jnp.finfo(dtype).min)
            by_count = (counts[:, None] == jnp.arange(width + 1, dtype=jnp.int32)[None]).astype(dtype)
            return scores, top, matmul(jnp.exp(scores - top)[None], by_count)[0]

        scores, tops, by_count = _over_chunks(of_chunk, listing)
    by_count = (by_count * jnp.exp(tops - tops.max())[:, None]).sum(0)
    log_evidence = tops.max() + jnp.log(by_count.sum())
    best_chunk = jnp.argmax(tops).astype(jnp.int32)
    labels = listing.labels(listing.ranks(best_chunk)[jnp.argmax(scores[best_chunk])][None])[0]

    def credited(chunk: Array) -> Array:
        probs = jnp.exp(scores[chunk] - log_evidence)
        return membership_of(*_blocks(listing.labels(listing.ranks(chunk)), probs, width), labels, width)

    def add(total: Array, chunk: Array) -> tuple[Array, None]:
        matters = tops[chunk] - log_evidence > np.log(1e-20 / listing.count)
        return total + lax.cond(matters, credited, lambda _: jnp.zeros_like(total), chunk), None

    membership = lax.scan(add, jnp.zeros((graph.size, width)), _chunks(listing))[0]

    def log_total(model: Model, graph: Graph) -> Scalar:
        score = _scorer(model, graph, listing, jnp.float64)
        return logsumexp(
            _over_chunks(jax.checkpoint(lambda chunk: logsumexp(jnp.maximum(score(chunk)[0], -1e30))), listing)
        )

    log_evidence = with_gradient_of(log_evidence, lambda *problem: in_float64(log_total, *problem), model, graph)
    return (
        Table(membership / membership.sum(1, keepdims=True), scores, listing),
        labels,
        by_count / by_count.sum(),
        log_evidence,
    )


def _scorer(model: Model, graph: Graph, listing: Listing, dtype: DTypeLike) -> Callable[[Array], tuple[Array, Array]]:
    """From a chunk's number to its partitions' log joints and numbers of blocks. Call it inside a float64 block.

    Sums of edge values, which are small whole numbers, are taken in `dtype`.
    """
    size, width, prior = graph.size, listing.most, model.blocks
    model, matrices = model.for_graph(graph), dense(graph)
    blocks = jnp.arange(width, dtype=jnp.int32)
    by_count = prior.count_terms(jnp.arange(width + 1, dtype=jnp.int32), size, size)
    fixed = model.constant(graph)
    first, second = (ends.astype(np.int32) for ends in np.triu_indices(size, 1))

    def size_terms(labels: Int[Array, "chunk n"]) -> Array:
        if width == 2:  # few enough to look up
            table = jax.vmap(lambda one: prior.size_terms(jnp.stack([size - one, one]), size))(jnp.arange(size + 1.0))
            return take(table, labels.sum(1, dtype=jnp.int32))
        sizes = (labels[:, :, None] == blocks[None, None]).sum(1, dtype=jnp.int32).astype(jnp.float64)
        return jax.vmap(lambda sizes: prior.size_terms(sizes, size))(sizes)

    def inside(labels: Int[Array, "chunk n"], matrix: Float[Array, "n n"]) -> Array:
        if width == 2:
            signs = 2 * labels.astype(dtype) - 1
            return ((matmul(signs, matrix.astype(dtype)) * signs).sum(1).astype(jnp.float64) + matrix.sum()) / 2
        # Which pairs are together does not depend on the graph, so under vmap this is one matrix product.
        together = (labels[:, first] == labels[:, second]).astype(dtype)
        return matmul((matrix + matrix.T)[first, second].astype(dtype)[None], together.T)[0].astype(jnp.float64)

    def general(labels: Int[Array, "n"]) -> Scalar:
        def arcs(matrix: Array) -> Array:
            cells = labels[:, None] * width + labels[None]
            return sum_by(cells, matrix, width * width).reshape(width, width)

        sizes = (labels[:, None] == blocks[None]).sum(0).astype(jnp.float64)
        pairs = sizes[:, None] * sizes[None] - jnp.diag(sizes)
        hidden = pairs - arcs(matrices[1]) if graph.hiding else None
        stats = Statistics.of_ordered_pairs(sizes, arcs(matrices[0]), pairs, hidden, directed=graph.directed)
        return model.varying_terms(graph, stats)

    @hot_loop()
    def score(chunk: Array) -> tuple[Array, Array]:
        ranks = listing.ranks(chunk)
        labels = listing.labels(ranks)
        if model.tied:
            observed = matrices[1] if graph.hiding else 1 - jnp.eye(size)
            totals = [inside(labels, matrices[0]), inside(labels, observed)]
            terms = tied_terms(model, graph, totals, matrices.sum((1, 2)))  # type: ignore[arg-type]
        else:
            terms = jax.vmap(general)(labels)
        counts = labels.max(1) + 1
        # The prior is added up apart from the graph's terms, so that a batch of graphs shares it.
        log_prior = take(by_count, counts) + jnp.where(ranks < listing.count, size_terms(labels), -jnp.inf)
        return terms + fixed + log_prior, counts

    return score


def _chunks(listing: Listing) -> Int[Array, "chunks"]:
    return jnp.arange(listing.shape[0], dtype=jnp.int32)


def _over_chunks[T](function: Callable[[Array], T], listing: Listing) -> T:
    return lax.map(function, _chunks(listing))


def _blocks(labels: Int[Array, "chunk n"], probs: Float[Array, "chunk"], width: int) -> tuple[Array, Array]:
    """Every block of these partitions as a row of zeros and ones, and its partition's probability."""
    members = labels[None] == jnp.arange(width, dtype=jnp.int32)[:, None, None]
    return members.reshape(-1, labels.shape[1]).astype(probs.dtype), jnp.tile(probs, width)
