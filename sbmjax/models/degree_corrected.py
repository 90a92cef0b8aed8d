"""The degree-corrected block model."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Kernel, Model
from sbmjax.models.families import count_times_log
from sbmjax.models.priors import Blocks, Mixture, as_prior
from sbmjax.models.statistics import Assignment, Statistics, as_membership, statistics, sum_over_block_pairs
from sbmjax.support.indexing import sum_by
from sbmjax.support.precision import inner_products
from sbmjax.support.tracing import as_parameter


class DegreeCorrected(Model):
    """Blocks whose nodes differ in how many edges they attract: the model for most real networks.

    Nodes i and j, in blocks k and l, share a Poisson number of edges with mean theta[i] theta[j] omega[k, l], doubled
    when k = l. The propensities theta of a block are uniform on its simplex, so the connectivity omega is the expected
    number of edges between two blocks. Its shares of the total are uniform too, and the number of edges m has the
    proper prior 1 / ((m + 1)(m + 2)). Given m, this is the model of Peixoto, "Nonparametric Bayesian inference of the
    microcanonical stochastic block model", with the uniform prior on degrees.

    Args:
        blocks: The prior on partitions: a number of components, a range of them, None for any, or a `Mixture`.
    """

    blocks: Mixture

    def __init__(self, blocks: Blocks = None) -> None:
        self.blocks = as_prior(blocks)

    def pair_terms(self, edges: Array, pairs: Array, within: Bool[Array, "..."]) -> Array:
        return gammaln(edges + 1) + jnp.where(within, edges * math.log(2), 0)

    def collapse(self, terms: Array, num_blocks: Array, graph: Graph) -> Array:
        edges, cells = jnp.asarray(graph.num_edges, terms.dtype), _block_pairs(num_blocks.astype(terms.dtype))
        log_arrangements = gammaln(cells + edges) - gammaln(cells) - gammaln(edges + 1)
        log_degree_factorials = gammaln(graph.degrees.astype(terms.dtype) + 1).sum()
        return terms + (log_degree_factorials - log_arrangements - jnp.log((edges + 1) * (edges + 2)))

    def block_terms(self, sizes: Array, degrees: Array) -> Array:
        sizes = jnp.maximum(sizes, 1)
        return gammaln(sizes) - gammaln(sizes + degrees)

    def expected_block_terms(self, stats: Statistics) -> Float[Array, "k"]:
        # `block_terms` is not convex, so its value at the expected totals is no bound. docs/models.md derives this one.
        occupied = stats.sizes > 1e-30
        sizes = jnp.where(occupied, stats.sizes, 1)
        total = sizes + stats.degrees
        bound = -total * jnp.log1p((stats.degrees + stats.spread / total) / sizes) - stats.degrees * (
            jnp.log(sizes) - 1
        )
        # The slope at an empty block is minus infinity; a steep one keeps mean-field updates out of it just as well.
        return jnp.where(occupied, bound, -1e3 * (stats.sizes + stats.degrees))

    def exposure(self, sizes: Array, degrees: Array) -> Array:
        return degrees

    def kernel(self, stats: Statistics, *, counted: bool) -> Kernel:
        rates = _doubled_within(jnp.maximum(stats.edges + (not counted), 1))
        total = stats.sizes + stats.degrees + 1
        # A newcomer's edges are shared among the prior's edges too; without that, tiny blocks draw in every stray node.
        linear = -jnp.log(total - 1 if counted else total + stats.num_blocks.astype(total.dtype) / 2)
        constant = jnp.log(jnp.maximum(stats.sizes - counted, 1) / total)
        return Kernel(jnp.log(rates), linear, constant, -jnp.diagonal(rates) / (stats.degrees + 1) ** 2)

    def connectivity(self, stats: Statistics) -> Float[Array, "k k"]:
        edges, occupied = stats.degrees.sum() / 2, jnp.minimum(stats.sizes, 1)
        shares = (stats.edges + occupied[:, None] * occupied[None]) / (edges + _block_pairs(occupied.sum()))
        return shares * (edges + 1) ** 2 / (edges + 3)

    def edge_probabilities(
        self, stats: Statistics, connectivity: Float[Array, "k k"], degrees: tuple[Scalar, Scalar]
    ) -> Float[Array, "k k"]:
        first, second = ((degree + 1) / jnp.maximum(stats.sizes + stats.degrees, degree + 1) for degree in degrees)
        return -jnp.expm1(-first[:, None] * second[None] * _doubled_within(connectivity))

    def log_likelihood(
        self, graph: Graph, assignment: Assignment, width: int, connectivity: Array | None, propensities: Array | None
    ) -> Scalar:
        if connectivity is None:
            raise ValueError("DegreeCorrected has unknown parameters. Give connectivity=, or use log_joint.")
        stats, degrees = statistics(graph, assignment, width), graph.degrees.astype(jnp.float64)
        membership = as_membership(graph, assignment, width)
        if propensities is None:  # their maximum-likelihood values
            propensities = degrees * (membership / jnp.where(stats.degrees > 0, stats.degrees, 1)[None]).sum(1)
        weighted = membership * propensities[:, None]
        totals, squares = weighted.sum(0), (weighted * propensities[:, None]).sum(0)
        # The expected product of two blocks' total propensities. A node is in one block at a time.
        exposure = totals[:, None] * totals[None] - inner_products(weighted, weighted) + jnp.diag(squares)
        by_pair = count_times_log(stats.edges, _doubled_within(connectivity)) - connectivity * exposure
        return sum_over_block_pairs(by_pair) + count_times_log(degrees, propensities).sum()

    def as_connectivity(self, values: ArrayLike) -> Array:
        return as_parameter(values, "connectivity")

    def draw(self, labels: Int[Array, "n"], width: int, *, key: PRNGKeyArray) -> tuple[Array, Array]:
        node_key, share_key, total_key = jax.random.split(key, 3)
        weights = jax.random.exponential(node_key, labels.shape)
        block_weights = sum_by(labels, weights, width)
        shares = jnp.triu(jax.random.exponential(share_key, (width, width)))
        shares = jnp.where((block_weights > 0)[:, None] & (block_weights > 0)[None], shares, 0)
        # An exponential total whose mean is a ratio of exponentials gives m its prior.
        unit, top, bottom = jax.random.exponential(total_key, (3,))
        return (shares + shares.T) * (unit * top / bottom / shares.sum()), weights / block_weights[labels]


def _block_pairs(num_blocks: Array) -> Array:
    return num_blocks * (num_blocks + 1) / 2


def _doubled_within(matrix: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 2 * matrix, matrix)
