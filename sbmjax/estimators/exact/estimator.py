"""`Exact`: which method suits a problem, and where each stops."""

from functools import partial

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from sbmjax.estimators.exact import subsets, table
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.posterior import Posterior, evidence_kind
from sbmjax.graphs.graph import Graph, require_unpadded
from sbmjax.models.base import Model, require_problem
from sbmjax.partitions.listing import Listing
from sbmjax.support.limits import TooLargeError

# Each limit is about a minute on two cores, and under 4 GB.
_MOST_PARTITIONS, _MOST_TIED, _MOST_BISECTIONS = 5_000_000, 12_000_000, 2**27
_MOST_NODES_BY_SUBSETS, _MOST_SPLITS = 20, 3 * 3**20
_MOST_NODES = 28


class Exact(eqx.Module):
    """The exact posterior of a small graph. Its labels are the most probable partition.

    It takes any model on up to 12 nodes, and more nodes with fewer blocks: 15 with three and 23 with two. With known p
    and q it takes 20 nodes with four blocks, and 28 with two. Its evidence is differentiable, and it uses no key.
    """

    def fit(self, model: Model, graph: Graph, *, key: PRNGKeyArray | None = None) -> Posterior:
        require_problem(model, graph)
        require_unpadded(graph, "Exact")
        width = min(model.blocks.max_components(graph.size), graph.size)
        results = _solve(model, graph, width, by_subsets=_needs_subsets(model, graph.size, width))
        return Posterior(model, graph, **results, evidence_kind=evidence_kind(model, graph, "exact"), method="Exact")


def _needs_subsets(model: Model, size: int, width: int) -> bool:
    if size <= _MOST_NODES:
        count = Listing(size, width).count
        factors = model.blocks.factors(size) if model.tied and model.known and size <= _MOST_NODES_BY_SUBSETS else []
        possible = bool(factors) and subsets.convolutions(factors) * 3**size <= _MOST_SPLITS
        if count <= _MOST_PARTITIONS or possible:
            return count > _MOST_PARTITIONS
        if model.tied and count <= (_MOST_BISECTIONS if width == 2 else _MOST_TIED):
            return False
    raise TooLargeError(
        f"{size:,} nodes in up to {width:,} blocks is too large for Exact. Its limit is 12 nodes for any model, "
        "15 with up to 3 blocks and 23 with 2; or with known p and q, 20 with up to 4 blocks and 28 with 2. "
        "Use Gibbs(), which samples the same posterior."
    )


@partial(jax.jit, static_argnames=("width", "by_subsets"))
def _solve(model: Model, graph: Graph, width: int, *, by_subsets: bool) -> assembly.Fields:
    distribution, labels, probs, log_evidence = (
        subsets.convolve(model, graph, width)
        if by_subsets
        else table.tabulate(model, graph, Listing(graph.size, width))
    )
    connectivity = model.for_graph(graph).connectivity(assembly.rounded_statistics(graph, labels, width))
    return assembly.fields(model, graph, distribution, labels, probs, connectivity, log_evidence)
