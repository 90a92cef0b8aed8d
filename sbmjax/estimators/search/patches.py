"""A second start, for graphs made of many small neighbourhoods: meshes, road maps, scattered cliques.

There a cut into two must be nearly perfect to pay, while a cut into many patches pays even when it is rough.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.search.moves import spread_ranks
from sbmjax.estimators.search.noise import seed_of, shuffled, unshuffled
from sbmjax.estimators.search.settle import Partition
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model
from sbmjax.models.statistics import statistics
from sbmjax.support.indexing import sum_by, take
from sbmjax.support.precision import in_float64

_MOST_PATCHES, _MOST_STEPS = 255, 64


@partial(jax.jit, static_argnames="width")
def patches(
    model: Model, graph: Graph, max_blocks: Int[Array, ""], width: int, *, key: PRNGKeyArray
) -> tuple[Partition, Float[Array, ""]]:
    """Patches grown around random nodes, about sqrt(m) / 4 of them; and the score of one block, for comparison."""
    adjacency, seed = graph.adjacency, seed_of(key)
    wanted = jnp.sqrt(adjacency.offsets[-1].astype(jnp.float32) / 32).astype(jnp.int32)
    wanted = jnp.clip(wanted, 1, jnp.minimum(max_blocks, min(_MOST_PATCHES, (width - 1) // 2)))

    def leading(ranks: Array) -> Array:
        return sum_by(unshuffled(seed, ranks), (adjacency.degrees > 0).astype(jnp.int32), graph.size) > 0

    def grow(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        ranks = spread_ranks(adjacency, adjacency.is_edge, carry[0])
        return ranks, carry[1] + 1, jnp.any(ranks != carry[0]) & (leading(ranks).sum() > wanted)

    start = shuffled(seed, jnp.arange(graph.size, dtype=jnp.int32)), jnp.int32(0), jnp.bool(True)
    ranks, _, _ = lax.while_loop(lambda carry: carry[2] & (carry[1] < _MOST_STEPS), grow, start)
    # Where there are still too many, as with many components, patches share blocks in turn.
    numbers = jnp.maximum(jnp.cumsum(leading(ranks), dtype=jnp.int32) - 1, 0)
    labels = take(numbers % wanted, unshuffled(seed, ranks)) * graph.node_mask

    def score(model: Model, graph: Graph, labels: Array, width: int) -> Scalar:
        stats, prior = statistics(graph, labels, width), model.mixture
        normaliser = prior.normaliser(prior.fewest_components(stats.num_blocks), graph.num_nodes)
        return (
            model.interior().for_graph(graph).log_marginal(graph, stats)
            + prior.block_terms(stats.sizes).sum()
            + normaliser
        )

    patched, whole = (
        in_float64(partial(score, width=blocks), model, graph, labels % blocks).astype(jnp.float32)
        for blocks in (width, 1)
    )
    return Partition(labels, labels.max() + 1, patched), whole
