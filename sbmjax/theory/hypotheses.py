"""Tests whose errors are bounded at every n."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
lazy from scipy import sparse, special

from sbmjax.estimators.results.posterior import Posterior
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.graph import Graph, require_simple
from sbmjax.models.arguments import require_rows
from sbmjax.models.block_model import BlockModel
from sbmjax.models.densities import log_joint
from sbmjax.models.planted import PlantedPartition
from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.limits import UnsupportedError, require_count
from sbmjax.support.tracing import as_bool, as_key, as_parameter, require_concrete
from sbmjax.theory import nulls
from sbmjax.theory.bound import Bound, problem_of
from sbmjax.theory.recovery import count_bound

_NULLS = {
    "erdos-renyi": "every pair is linked with the same probability (an Erdos-Renyi graph of any density)",
    "degrees": "all graphs with these degrees are equally likely",
}


@dataclass(frozen=True)
class CommunityTest:
    """The outcome of `test_communities`. Print it for the conclusion in words."""

    p_value: float
    statistic: float
    null: str
    replicates: int

    def __repr__(self) -> str:
        verdict = "rejects" if self.p_value <= 0.05 else "does not reject"
        text = f"p = {self.p_value:.3g} from {self.replicates:,} random graphs. "
        text += f"At level 0.05 this {verdict} the null hypothesis that {_NULLS[self.null]}."
        if self.p_value <= 0.05 and self.null == "erdos-renyi":
            text += ' Uneven degrees alone can do that; null="degrees" allows for them.'
        return text


class OddsTest(eqx.Module):
    """The outcome of `test_num_blocks`.

    Attributes:
        odds: The posterior odds against the number of blocks.
        first_kind: A bound on the chance of rejecting it when it is true.
        second_kind: A bound on the chance of keeping it when it is false.
    """

    odds: Any
    rejects: Any
    first_kind: Bound
    second_kind: Bound


def test_communities(
    graph: Any, *, key: PRNGKeyArray, null: Literal["erdos-renyi", "degrees"] = "erdos-renyi", replicates: int = 199
) -> CommunityTest:
    """Is there more structure than chance? A Monte Carlo test (S7) whose level holds at every size and density.

    Args:
        null: Erdos-Renyi graphs of any density, or graphs with the same degrees.
        replicates: The random graphs to compare with. The smallest possible p-value is 1 / (replicates + 1).
    """
    if null not in _NULLS:
        raise ValueError(f'null must be "erdos-renyi" or "degrees"; got {null!r}.')
    graph, replicates, rng = as_graph(graph), require_count(replicates, "replicates"), generator(key)
    edges, size = edges_of(graph, "test_communities"), graph.num_nodes
    if 4 * len(edges) > size * (size - 1):  # both nulls hold for a graph just when they hold for its complement
        edges = np.argwhere(np.triu(graph.to_scipy().toarray() == 0, 1))
    draw = nulls.rewired(edges, size, rng) if null == "degrees" else nulls.scattered(edges, np.zeros(size, int), rng)
    return CommunityTest(
        *(nulls.p_value(edges, size, draw, replicates, rng) if len(edges) else (1.0, 0.0)), null, replicates
    )


def test_num_blocks(posterior: Posterior, num_blocks: int, *, odds: float = 1.0) -> OddsTest:
    """Reject a number of blocks when the posterior odds against it exceed `odds` (Theorem 6.1, with the bounds of S5).

    The bounds need the exact posterior and the true p and q. One block then means density p exactly, so ask whether
    there are communities at all with `test_communities`.
    """
    require_simple(posterior.graph, "test_num_blocks")
    num_blocks, threshold = require_count(num_blocks, "num_blocks"), float(as_parameter(odds, "odds", open_low=True))
    probs = posterior.num_blocks_probs
    if num_blocks >= len(probs):
        raise ValueError(f"The prior allows at most {len(probs) - 1} blocks, so {num_blocks} cannot be tested.")
    against = jnp.delete(probs, num_blocks).sum() / probs[num_blocks]
    if isinstance(problem := problem_of(posterior.model, posterior.graph.size), Bound):
        return OddsTest(against, as_bool(against > threshold), problem, problem)
    problem.sizes(num_blocks)
    others, exact = [count for count in problem.allowed if count != num_blocks], exactness(posterior)
    first = count_bound(problem, [num_blocks], others).scaled(-math.log(threshold) / 2, "S5", exact)
    second = count_bound(problem, others, [num_blocks]).scaled(math.log(threshold) / 2, "S5", exact)
    return OddsTest(against, as_bool(against > threshold), first, second)


test_communities.__test__ = False  # type: ignore[attr-defined]
test_num_blocks.__test__ = False  # type: ignore[attr-defined]


def e_value(posterior: Posterior, labels: ArrayLike | None = None) -> float:
    """S6: the logarithm of an e-value against these labels being the truth; by default, against one block.

    The chance that it reaches log(1 / alpha) when they are is at most alpha, whatever the unknown parameters and
    whichever estimator gave the posterior.
    """
    require_concrete(posterior, "e_value")
    graph, model = posterior.graph, posterior.model
    edges = edges_of(graph, "e_value")
    blocks = np.zeros(graph.num_nodes, int)
    if labels is not None:
        blocks = distinct(require_rows(graph, as_labels(labels), "labels", ndim=1)[: graph.num_nodes])[1]
    sizes, ends = np.bincount(blocks).astype(float), np.sort(blocks[edges], 1)
    if isinstance(model, PlantedPartition):
        inside, pairs = np.sum(ends[:, 0] == ends[:, 1]), np.sum(sizes * (sizes - 1) / 2)
        linked, possible = np.array([inside, len(edges) - inside]), np.array([pairs, math.comb(len(blocks), 2) - pairs])
    else:
        codes, linked = np.unique(ends @ [len(sizes), 1], return_counts=True)
        first, second = np.divmod(codes, len(sizes))
        possible = np.where(first == second, sizes[first] * (sizes[first] - 1) / 2, sizes[first] * sizes[second])
    chances = linked / np.maximum(possible, 1)
    if isinstance(model, PlantedPartition) and labels is not None:
        chances = np.array(
            [best if known.ndim else float(known) for best, known in zip(chances, (model.p, model.q), strict=True)]
        )
    return _evidence_bound(posterior) - float(
        np.sum(special.xlogy(linked, chances) + special.xlog1py(possible - linked, -chances))
    )


def exactness(posterior: Posterior) -> dict[str, bool]:
    return {f"the exact posterior, which {posterior.method} does not give": posterior.evidence_kind == "exact"}


def edges_of(graph: Graph, user: str) -> np.ndarray:
    require_simple(graph, user)
    require_concrete(graph, user)
    upper = sparse.triu(graph.to_scipy())
    if np.any(upper.data != 1):
        raise UnsupportedError(f"{user} needs edges that are 0 or 1, not relaxed ones.")
    return np.stack(upper.coords, 1).astype(np.int64)


def generator(key: PRNGKeyArray) -> np.random.Generator:
    require_concrete(key, "This test")
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))


def _evidence_bound(posterior: Posterior) -> float:
    """A lower bound on the log evidence of a model of simple graphs that was chosen without looking at the data."""
    model = posterior.model
    fair = not (model.looks_at_graph or model.edges.takes_counts)
    if not isinstance(model, PlantedPartition | BlockModel):
        raise UnsupportedError(
            "The guarantees need nodes that are alike within a block. Fit a PlantedPartition or a BlockModel."
        )
    bound = float(log_joint(model if fair else BlockModel(model.blocks, (1, 1)), posterior.graph, posterior.labels))
    if fair and posterior.evidence_kind in ("exact", "lower bound") and math.isfinite(posterior.log_evidence):
        bound = max(bound, float(posterior.log_evidence))
    return bound - 4 * float(np.finfo(posterior.log_evidence.dtype).eps) * abs(bound)  # rounding must not raise it
