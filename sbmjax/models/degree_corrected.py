"""The degree-corrected block model."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Kernel, Model
from sbmjax.models.families import Poisson, count_times_log
from sbmjax.models.priors import Blocks, Prior, as_prior
from sbmjax.models.statistics import Assignment, Statistics, as_membership, statistics
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import inner_products, matmul
from sbmjax.support.special import log_gamma
from sbmjax.support.tracing import as_parameter


class DegreeCorrected(Model):
    """Blocks whose nodes differ in how many edges they attract: the model for most real networks.

    Nodes i and j, in blocks k and l, share a Poisson number of edges with mean theta[i] theta[j] omega[k, l], doubled
    when k = l. The propensities theta of a block are uniform on its simplex, so the connectivity omega is the expected
    number of edges between two blocks. Its shares of the total are uniform too, and the number of edges m has the
    proper prior 1 / ((m + 1)(m + 2)). Given m, this is the model of Peixoto, "Nonparametric Bayesian inference of the
    microcanonical stochastic block model", with the uniform prior on degrees. In a directed graph a node has two
    propensities, out and in, and nothing is doubled.

    Hidden pairs leave no closed form. Each omega is then scaled by the share of its pairs that is observed, as if the
    hidden ones were typical of their blocks, so densities are approximate and the evidence is called an estimate.

    Args:
        blocks: The prior on partitions: a number of components, a range of them, None for any, or a prior object.
    """

    blocks: Prior
    edges: Poisson

    def __init__(self, blocks: Blocks = None) -> None:
        self.blocks, self.edges = as_prior(blocks), Poisson()

    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."], directed: bool) -> Array:
        return log_gamma(edges + 1) + (0 if directed else jnp.where(within, edges * math.log(2), 0))

    def collapse(self, terms: Array, num_blocks: Array, graph: Graph) -> Array:
        edges = jnp.asarray(graph.total_count, terms.dtype)
        cells = _block_pairs(num_blocks.astype(terms.dtype), graph.directed)
        return terms - log_gamma(cells + edges) + log_gamma(cells)

    def constant(self, graph: Graph) -> Scalar:
        edges = jnp.asarray(graph.total_count, jnp.float64)
        factorials = log_gamma(graph.side_degrees.astype(jnp.float64) + 1).sum() + log_gamma(edges + 1)
        return super().constant(graph) + factorials - jnp.log((edges + 1) * (edges + 2))

    def block_terms(self, sizes: Array, degrees: Array) -> Array:
        sizes = jnp.maximum(sizes, 1)[..., None]
        return (log_gamma(sizes) - log_gamma(sizes + degrees)).sum(-1)

    def expected_block_terms(self, stats: Statistics) -> Float[Array, "k"]:
        # `block_terms` is not convex, so its value at the expected totals is no bound. docs/models.md derives this one.
        occupied, degrees = stats.sizes[:, None] > 1e-30, stats.degrees
        sizes = jnp.where(occupied, stats.sizes[:, None], 1)
        total = sizes + degrees
        bound = -total * jnp.log1p((degrees + stats.spread / total) / sizes) - degrees * (jnp.log(sizes) - 1)
        # The slope at an empty block is minus infinity; a steep one keeps mean-field updates out of it just as well.
        return jnp.where(occupied, bound, -1e3 * (stats.sizes[:, None] + degrees)).sum(1)

    def hidden_terms(self, stats: Statistics) -> Scalar | float:
        return 0.0 if stats.hidden is None else stats.total(stats.edges * jnp.log(_per_observed(stats)))

    def is_exact_for(self, graph: Graph) -> bool:
        return not graph.hiding

    def exposure(self, sizes: Array, degrees: Array) -> Array:
        return degrees

    def kernel(self, stats: Statistics, *, counted: bool) -> Kernel:
        rates = self.pair_parameters(stats, jnp.maximum(stats.edges + (not counted), 1) * _per_observed(stats))
        sizes = stats.sizes[:, None]
        total = sizes + stats.degrees + 1
        # A newcomer's edges are shared among the prior's edges too; without that, tiny blocks draw in every stray node.
        linear = -jnp.log(total - 1 + (sizes == 0) if counted else total + stats.num_blocks.astype(total.dtype) / 2)
        constant = jnp.log(jnp.maximum(sizes - counted, 1) / total).sum(1)
        pair = -(1 + stats.directed) * jnp.diagonal(rates) / (stats.degrees.sum(1) + 1) ** 2
        hidden = [] if stats.hidden is None else stats.sides(stats.edges / jnp.maximum(stats.pairs, 1))
        return Kernel(stats.sides(jnp.log(rates)) + hidden, linear, constant, pair)

    def connectivity(self, stats: Statistics) -> Float[Array, "k k"]:
        occupied = jnp.minimum(stats.sizes, 1)
        shares = stats.edges + occupied[:, None] * occupied[None]
        edges = stats.degrees.sum() / 2
        scale = (edges + 1) ** 2 / (edges + 3) / (edges + _block_pairs(occupied.sum(), stats.directed))
        return shares * scale * _per_observed(stats)

    def propensities(self, stats: Statistics, degrees: Float[Array, "*n side"]) -> Float[Array, "*n k side"]:
        own = degrees[..., None, :] + 1
        return own / jnp.maximum(
            jnp.broadcast_to(stats.sizes[:, None] + stats.degrees, (*own.shape[:-2], *stats.degrees.shape)), own
        )

    def pair_parameters(self, stats: Statistics, connectivity: Float[Array, "k k"]) -> Float[Array, "k k"]:
        return connectivity if stats.directed else jnp.where(stats.within, 2 * connectivity, connectivity)

    def log_likelihood(
        self, graph: Graph, assignment: Assignment, width: int, connectivity: Array | None, propensities: Array | None
    ) -> Scalar:
        if connectivity is None:
            raise ValueError("DegreeCorrected has unknown parameters. Give connectivity=, or use log_joint.")
        stats, degrees = statistics(graph, assignment, width), graph.side_degrees.astype(jnp.float64)
        if propensities is None:  # their maximum-likelihood values
            shares = 1 / jnp.where(stats.degrees > 0, stats.degrees, 1)
            propensities = degrees * (take(shares, assignment) if assignment.ndim == 1 else matmul(assignment, shares))
        membership = as_membership(graph, assignment, width)
        sending, receiving = membership * propensities[:, :1], membership * propensities[:, -1:]
        # The expected product of two blocks' total propensities. A node is in one block at a time.
        if assignment.ndim == 1:  # and with no array of nodes by blocks
            totals = sum_by(assignment, jnp.where(graph.node_mask[:, None], propensities, 0), width)
            exposure = totals[:, :1] * totals[None, :, -1]
        else:
            exposure = sending.sum(0)[:, None] * receiving.sum(0)[None] - inner_products(sending, receiving)
            exposure += jnp.diag((sending * propensities[:, -1:]).sum(0))
        if graph.hiding:
            exposure -= inner_products(sending, graph.adjacency.neighbor_sum(receiving, graph.hidden_sides[0]))
        by_pair = count_times_log(stats.edges, self.pair_parameters(stats, connectivity)) - connectivity * exposure
        return super().constant(graph) + stats.total(by_pair) + count_times_log(degrees, propensities).sum()

    def as_connectivity(self, values: ArrayLike) -> Array:
        return as_parameter(values, "connectivity")

    def draw(
        self, stats: Statistics, labels: Int[Array, "n"], degrees: Array | None, *, key: PRNGKeyArray
    ) -> tuple[Array, Array]:
        node_key, share_key, total_key = jax.random.split(key, 3)
        weights = jax.random.gamma(node_key, 1.0 if degrees is None else degrees + 1, (len(labels), 1 + stats.directed))
        block_weights = sum_by(labels, weights, len(stats.sizes))
        occupied = block_weights[:, 0] > 0
        shares = stats.mirrored(jax.random.gamma(share_key, stats.edges + 1)) * (occupied[:, None] & occupied[None])
        # An exponential total whose mean is a ratio of exponentials gives m its prior. Given m, the shapes change.
        edges = stats.degrees.sum() / 2
        shapes = jnp.ones(3) if degrees is None else jnp.stack([edges + 1, edges + 1, jnp.full_like(edges, 2)])
        unit, top, bottom = jax.random.gamma(total_key, shapes)
        total = unit * top / (bottom if degrees is None else top + bottom)
        connectivity = shares * total / stats.total(shares) * _per_observed(stats)
        return self.pair_parameters(stats, connectivity), weights / block_weights[labels]


def _block_pairs(num_blocks: Array, directed: bool) -> Array:
    return num_blocks**2 if directed else num_blocks * (num_blocks + 1) / 2


def _per_observed(stats: Statistics) -> Array | float:
    """All pairs of two blocks, for each one that is observed."""
    return 1.0 if stats.hidden is None else 1 + stats.hidden / jnp.maximum(stats.pairs, 1)
