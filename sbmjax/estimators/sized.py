"""Mean-field fits that respect a prior on sizes, one for each allowed number of blocks."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators import mean_field
from sbmjax.estimators.results.distributions import Independent
from sbmjax.estimators.weak import spectral
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.densities import entropy
from sbmjax.models.priors import Mixture
from sbmjax.models.size_priors import SizePrior
from sbmjax.models.statistics import statistics
from sbmjax.support.precision import in_float64

_TILTS, _RATE = 6, 0.7
_FREE_UPDATES, _MOST_UPDATES = 24, 400  # after the free ones, steps shrink so that oscillations die
_STILL = 2e-3  # the mean change in a node's probabilities
_INDIFFERENT = 1e6  # a concentration at which the proportions favour no block


class SizedFits(NamedTuple):
    memberships: Float[Array, "count n k"]
    labels: Int[Array, "count n"]  # with allowed sizes
    num_blocks: Int[Array, "count"]
    log_evidence: Float[Array, "count"]  # as in `estimated_evidence`
    settled: Bool[Array, "count"]


class Sized(Independent):
    """Memberships whose draws are moved to the nearest allowed sizes."""

    prior: SizePrior = eqx.field(kw_only=True)
    num_blocks: Int[Array, ""] = eqx.field(kw_only=True)

    def sample(self, num: int, key: PRNGKeyArray) -> Int[Array, "num n"]:
        def draw(key: PRNGKeyArray) -> Array:
            noisy = jnp.log(self.membership + 1e-30) + jax.random.gumbel(key, self.membership.shape)
            sizes = jnp.bincount(noisy.argmax(1), length=self.width).astype(noisy.dtype)
            return _filled(noisy, self.prior.nearest(sizes, self.num_blocks, len(noisy)))

        return lax.map(draw, jax.random.split(key, num))


def relaxed(model: Model, size: int, concentration: float = 1.0) -> Model:
    """The model with the same most blocks, and no limits on their sizes."""
    return model.with_blocks(Mixture(range(1, model.blocks.max_components(size) + 1), concentration))


@jax.jit
def fit_each(model: Model, graph: Graph, key: PRNGKeyArray, hint: Int[Array, "n"] | None = None) -> SizedFits:
    """Each starts from the spectrum; the one with as many blocks as `hint` also starts from that, if it does better."""
    prior, size = _prior(model), graph.size
    width = min(prior.max_components(size), size)
    vectors, _ = spectral.embed(graph, width + 1, key=key)
    free = relaxed(model, size, _INDIFFERENT)

    def fit(labels: Array, count: Array) -> SizedFits:
        in_use = (jnp.arange(width) < count)[None]

        def update(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            logits = mean_field.evaluate(free, graph, carry[0], count)[2]
            wanted = prior.nearest(jax.nn.softmax(logits).sum(0), count, size)

            def tilt(_: Array, logits: Array) -> Array:
                sizes = jax.nn.softmax(logits).sum(0)
                return logits + (jnp.log(wanted + 0.1) - jnp.log(sizes + 0.1)).astype(logits.dtype)[None]

            logits = lax.fori_loop(0, _TILTS, tilt, logits)
            change = (
                _RATE
                / jnp.maximum(carry[3] / _FREE_UPDATES, 1).astype(logits.dtype) ** 2
                * (jax.nn.softmax(logits) - carry[0])
            )
            return carry[0] + change, logits, abs(change).sum() <= _STILL * size, carry[3] + 1

        start = 0.9 * jax.nn.one_hot(labels, width) + 0.1 * in_use / count
        first = start, start, jnp.bool(False), jnp.int32(0)
        _, logits, settled, _ = lax.while_loop(lambda carry: ~carry[2] & (carry[3] < _MOST_UPDATES), update, first)
        membership = jax.nn.softmax(logits)
        sizes = prior.nearest(membership.sum(0), count, size)
        labels = _filled(logits, sizes)
        # Where the graph pulls too hard against the sizes, only the labels respect them.
        membership = jnp.where(abs(membership.sum(0) - sizes).max() < 1, membership, jax.nn.one_hot(labels, width))
        return SizedFits(membership, labels, count, estimated_evidence(model, graph, membership, count), settled)

    counts = jnp.array(list(prior.allowed(size)), jnp.int32)
    starts = lax.map(partial(spectral.cluster, graph, vectors), counts)
    if hint is None:
        return lax.map(lambda start: fit(*start), (starts, counts))
    nearest = jnp.argmin(jnp.where(counts > hint.max(), counts, size + 1 - counts + width))
    both = jnp.vstack([starts, jnp.minimum(hint, counts[nearest] - 1)]), jnp.append(counts, counts[nearest])
    fits = lax.map(lambda start: fit(*start), both)
    winner = jnp.where(fits.log_evidence[-1] > fits.log_evidence[nearest], len(counts), nearest)
    return jax.tree.map(lambda rows: rows[:-1].at[nearest].set(rows[winner]), fits)


def estimated_evidence(model: Model, graph: Graph, membership: Float[Array, "n k"], count: Int[Array, ""]) -> Scalar:
    """The mean-field formula for log p(graph, count). It is no bound, as memberships also cover forbidden sizes."""
    prior, size = _prior(model), graph.size
    allowed = prior.allowed(size)
    log_counts = [allowed[blocks].log_count if blocks in allowed else 0.0 for blocks in range(max(allowed) + 1)]

    def estimate(model: Model, graph: Graph, membership: Array, count: Array) -> Scalar:
        fit = (
            model.interior()
            .for_graph(graph)
            .expected_log_marginal(graph, statistics(graph, membership, membership.shape[1]))
        )
        return (
            fit + jnp.minimum(entropy(membership), jnp.array(log_counts)[count]) + prior.count_terms(count, size, size)
        )

    return in_float64(estimate, model, graph, membership, count)


def _prior(model: Model) -> SizePrior:
    assert isinstance(model.blocks, SizePrior)
    return model.blocks


def _filled(logits: Float[Array, "n k"], sizes: Int[Array, "k"]) -> Int[Array, "n"]:
    """Labels with exactly these sizes: each block in turn takes the nodes that most prefer it to the later ones."""
    blocks = jnp.arange(len(sizes), dtype=jnp.int32)

    def fill(block: Array, labels: Array) -> Array:
        preference = logits[:, block] - jnp.where((blocks > block)[None], logits, -1e30).max(1).clip(
            logits.min(where=logits > -1e29, initial=0)
        )
        ranks = jnp.argsort(jnp.argsort(jnp.where(labels < 0, -preference, jnp.inf)))
        return jnp.where(ranks < sizes[block], block, labels)

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(sizes)), fill, jnp.full(len(logits), -1, jnp.int32))
