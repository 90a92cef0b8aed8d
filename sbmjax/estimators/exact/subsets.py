"""The posterior of a model whose weight is a product over blocks, from sums over subsets of the nodes.

The sum over partitions into l blocks is an l-fold subset convolution (Kohonen and Corander, "Computing exact clustering
posteriors with subset convolution"), which takes 3^n steps however many partitions there are.
"""

import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.exact.blocks import dense, membership_of, tied_terms
from sbmjax.estimators.exact.convolution import BySubset, all_splits, best_split
from sbmjax.estimators.results.distributions import PartitionDistribution, Target, Weighted
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.priors import Factor
from sbmjax.models.statistics import Assignment
from sbmjax.partitions.labels import canonical
from sbmjax.support.limits import TooLargeError
from sbmjax.support.precision import matmul, transposed_product, with_float, with_gradient_of
from sbmjax.support.tracing import constant, require_concrete

_LARGEST_BALL, _MOST_WORK = 5_000_000, 2_000_000_000
_REMEDY = "Estimate it from posterior.sample, or fit with Gibbs()."


class Subsets(PartitionDistribution):
    """A mixture of terms, one for each of the prior's factors and each number of blocks."""

    membership: Float[Array, "n k"]
    together: Float[Array, "n n"]
    weights: Float[Array, "factor subsets"]  # the log weight of each set as a block
    totals: Float[Array, "factor k subsets"]  # row k sums the weights of a set's ordered splits into k blocks
    bests: Float[Array, "factor k subsets"]  # and this has the largest
    offsets: Float[Array, "factor k+1"]  # a partition's log joint, less the weights of its blocks
    term_probs: Float[Array, "factor k+1"]
    log_evidence: Scalar

    def expect(self, function: Callable[[Assignment], Array]) -> Array:
        raise NotImplementedError("Under these models, all that depends on the labels follows from same_block.")

    def same_block(self, i: Int[Array, "..."], j: Int[Array, "..."]) -> Float[Array, "..."]:
        return self.together[i, j]

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        def draw(key: PRNGKeyArray) -> Array:
            term = jax.random.choice(key, self.term_probs.size, p=self.term_probs.ravel())
            factor, count = jnp.divmod(term, self.term_probs.shape[1])

            def choose(scores: BySubset, number: Array) -> Array:
                # In two stages: a running sum over all subsets is slow, and would lose the small ones.
                chances = jnp.exp(scores - scores.max()).reshape(1 << len(self.together) // 2, -1)
                row_key, column_key = jax.random.split(jax.random.fold_in(key, number))
                row = jax.random.choice(row_key, len(chances), p=chances.sum(1))
                return row * chances.shape[1] + jax.random.choice(column_key, chances.shape[1], p=chances[row])

            return _walk(self.weights[factor], self.totals[factor], count, choose)

        return lax.map(draw, jax.random.split(key, num))

    def mass(self, target: Target, radius: int) -> Scalar:
        size, width = self.membership.shape
        if radius >= size - 1:
            return jnp.ones_like(self.log_evidence)
        names = target.width if radius == 0 else min(target.width + width - 1, target.width + radius)
        if math.comb(size, radius) * names**radius > _LARGEST_BALL:
            raise TooLargeError(f"A radius of {radius} on {size} nodes holds too many partitions to list. {_REMEDY}")
        moves = itertools.product(
            itertools.combinations(range(size), radius), itertools.product(range(names), repeat=radius)
        )
        nodes, blocks = np.array(list(moves), np.int8).reshape(-1 if radius else 1, 2, radius).transpose(1, 0, 2)
        return self._mass_of_moves(target.labels, jnp.asarray(nodes), jnp.asarray(blocks), names)

    def log_joints(self, model: Model, graph: Graph, level: Scalar) -> Weighted:
        require_concrete((self, level), "A credible set from subset convolution")
        host, budget = jax.device_get(self), [_MOST_WORK]
        top = (host.offsets[:, 1:] + (host.weights[:, None] + host.bests[..., ::-1]).max(-1)).max()
        for depth in itertools.count(1.0, 2):
            scores = [
                host.offsets[term]
                + _above(host.weights[term[0]], host.bests[term[0]], term[1], top - depth - host.offsets[term], budget)
                for term in zip(*np.nonzero(host.term_probs), strict=True)
            ]
            found = np.concatenate(scores)
            probs = np.exp(found - host.log_evidence)
            if probs[found > top - depth + 1e-3].sum(dtype=float) >= level - 8 * np.finfo(probs.dtype).eps:
                break
        return jnp.asarray(found), jnp.asarray(probs)

    @eqx.filter_jit
    def _mass_of_moves(self, labels: Int[Array, "n"], nodes: Array, blocks: Array, names: int) -> Scalar:
        """Of the distinct partitions that come from putting these nodes in these blocks."""
        bits = 1 << jnp.arange(len(labels), dtype=jnp.int32)

        def sets(nodes: Array, blocks: Array) -> Array:
            return jnp.zeros(names, jnp.int32).at[labels.at[nodes].set(blocks.astype(labels.dtype))].add(bits)

        found = jnp.sort(jax.vmap(sets)(nodes, blocks), 1)
        found = jnp.stack(lax.sort(tuple(found.T), num_keys=names), 1)
        fresh = jnp.pad((found[1:] != found[:-1]).any(1), (1, 0), constant_values=True)
        offsets = self.offsets.at[:, (found > 0).sum(1)].get(mode="fill", fill_value=-np.inf)
        scores = offsets + jnp.where((found > 0)[None], self.weights[:, found], 0).sum(2)
        return jnp.minimum(jnp.where(fresh[None], jnp.exp(scores - self.log_evidence), 0).sum(), 1)


def convolutions(factors: list[Factor]) -> int:
    """How many it takes."""
    return sum(max(factor.counts[-1] - 2, 0) for factor in factors)


def convolve(model: Model, graph: Graph, width: int) -> tuple[Subsets, Int[Array, "n"], Float[Array, "k+1"], Scalar]:
    """The posterior, its most probable partition, the probability of each number of blocks, and the log evidence."""
    weights, offsets = _weights(*constant((model, graph)), width)
    factors = model.blocks.factors(graph.size)
    powers = [_powers(one, factor.counts[-1], width) for one, factor in zip(weights, factors, strict=True)]
    totals, bests = (jnp.stack(tables) for tables in zip(*powers, strict=True))
    # Reversed, a table is indexed by the complement. Entry k is then the chance of k + 1 blocks with this set first.
    orders = np.array([math.lgamma(count + 1) for count in range(1, width + 1)], weights.dtype)
    first = (offsets[:, 1:] - orders[None])[..., None] + weights[:, None] + totals[..., ::-1]
    log_evidence = logsumexp(first)
    first = jnp.exp(first - log_evidence)
    term_probs = jnp.pad(first.sum(2), ((0, 0), (1, 0)))
    block_probs = (first * jnp.arange(1, width + 1)[None, :, None]).sum(1)
    best = offsets[:, 1:] + (weights[:, None] + bests[..., ::-1]).max(2)
    factor, count = jnp.divmod(jnp.argmax(best), width)
    labels = _walk(weights[factor], bests[factor], count + 1, lambda scores, _: jnp.argmax(scores))
    members, probs = _members(graph.size), block_probs.sum(0)
    membership = membership_of(members, probs, labels, width)
    together = transposed_product(members, members * probs[:, None])

    def expected_score(model: Model, graph: Graph, block_probs: Array, term_probs: Array) -> Scalar:
        terms = zip(_weights(model, graph, width), (block_probs, term_probs), strict=True)
        return sum((jnp.where(probs > 0, scores, 0) * probs).sum() for scores, probs in terms)  # type: ignore[return-value]

    distribution = Subsets(
        membership / membership.sum(1, keepdims=True),
        together,
        weights,
        totals,
        bests,
        offsets,
        term_probs,
        log_evidence,
    )
    log_evidence = with_gradient_of(log_evidence, expected_score, model, graph, block_probs, term_probs, once=True)
    return distribution, labels, term_probs.sum(0) / term_probs.sum(), log_evidence


def _weights(
    model: Model, graph: Graph, width: int
) -> tuple[Float[Array, "factor subsets"], Float[Array, "factor k+1"]]:
    model, size, matrices, members = (
        with_float(model, jnp.result_type(float)),
        graph.size,
        dense(graph),
        _members(graph.size),
    )
    # A block takes half of each pair that leaves it. All terms then have one sign, and no rounding is magnified.
    inside = jnp.stack([(matmul(members, matrix) * members).sum(1) for matrix in matrices])
    gains = tied_terms(model, graph, inside, matmul(matrices.sum(1) + matrices.sum(2), members.T) / 2)
    sizes, by_count = members.sum(1).astype(jnp.int32), model.blocks.count_terms(jnp.arange(width + 1), size, size)
    factors = model.blocks.factors(size)
    weights = [jnp.where(sizes > 0, gains + factor.by_size()[sizes], -jnp.inf) for factor in factors]
    offsets = [jnp.where(np.isin(range(width + 1), factor.counts), by_count, -jnp.inf) for factor in factors]
    return jnp.stack(weights), jnp.stack(offsets)


def _powers(weights: BySubset, most: int, width: int) -> tuple[Float[Array, "k subsets"], Float[Array, "k subsets"]]:
    """`totals` and `bests` for 0 to `most - 1` blocks, padded to `width` rows."""

    def add_block(tables: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        best = best_split(weights, tables[1])
        return (following := (all_splits(weights, tables[0], best), best)), following

    start = jnp.stack([jnp.full_like(weights, -jnp.inf).at[0].set(0), weights])
    later = lax.scan(add_block, (weights, weights), length=most - 2)[1] if most > 2 else (start[:0], start[:0])
    spare = jnp.full((width, len(weights)), -jnp.inf)
    total, best = (jnp.concatenate([start, rows, spare])[:width] for rows in later)
    return total, best


def _members(size: int) -> Float[Array, "subsets n"]:
    return ((jnp.arange(1 << size, dtype=jnp.int32)[:, None] >> jnp.arange(size, dtype=jnp.int32)[None]) & 1).astype(
        float
    )


def _walk(
    weights: BySubset, tables: Float[Array, "k subsets"], count: Array, choose: Callable[[BySubset, Array], Array]
) -> Int[Array, "n"]:
    """Choose `count` blocks one after another, each by its weight and that of what it leaves."""
    sets, nodes = jnp.arange(len(weights), dtype=jnp.int32), jnp.arange(len(weights).bit_length() - 1, dtype=jnp.int32)

    def choose_next(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, labels = carry
        scores = jnp.where(sets & ~rest == 0, weights + tables[count - number, rest & ~sets], -jnp.inf)
        block = choose(scores, number).astype(jnp.int32)
        return rest & ~block, jnp.where((block >> nodes) & 1, number, labels)

    return canonical(lax.fori_loop(jnp.int32(1), count.astype(jnp.int32), choose_next, (sets[-1], 0 * nodes))[1])


def _above(weights: np.ndarray, bests: np.ndarray, count: int, floor: float, budget: list[int]) -> np.ndarray:
    """The weights of all partitions into `count` blocks that reach `floor`. Each set tried is taken from `budget`."""
    rests, scores = np.array([len(weights) - 1]), np.zeros(1, weights.dtype)
    for left in range(count - 1, 0, -1):
        found = [(rests[:0], scores[:0])]
        for size in np.unique(np.bitwise_count(rests)):
            alike = np.flatnonzero(np.bitwise_count(rests) == size)
            budget[0] -= len(alike) << int(size)
            if budget[0] < 0:
                raise TooLargeError(
                    "This credible set has too many partitions to list. Fit with Gibbs() for one from draws."
                )
            for some in np.array_split(alike, min(len(alike), 1 + (len(alike) << int(size) >> 22))):
                rest = rests[some, None]
                blocks = rest & -rest  # the block of the first node that is left
                others = rest ^ blocks
                for _ in range(size - 1):
                    blocks, others = np.concatenate([blocks, blocks | (others & -others)], 1), others & (others - 1)
                reached = scores[some, None] + weights[blocks]
                promising = reached + bests[left][rest ^ blocks] >= floor
                found.append(((rest ^ blocks)[promising], reached[promising]))
        rests, scores = map(np.concatenate, zip(*found, strict=True))
    return scores + weights[rests]
