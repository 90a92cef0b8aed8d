"""Distances between two partitions, in O(n) memory however many blocks there are.

Labels may be integers or text. `hamming`, `nmi` and `ari` work under `jit` and `vmap`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from sbmjax.partitions.labels import as_labels, distinct
from sbmjax.support.precision import in_float64
from sbmjax.support.tracing import is_traced, namespace, require_concrete


def hamming(a: ArrayLike, b: ArrayLike) -> Any:
    """The fewest nodes that must change block to turn one partition into the other.

    It solves an assignment problem, which under `jit` is a call back to the host.

    >>> hamming([0, 0, 1, 1], [1, 1, 0, 1])
    1
    """
    pair = _as_pair(a, b)
    if is_traced(pair):
        result = jax.ShapeDtypeStruct((), jnp.int32)
        return jax.pure_callback(lambda a, b: np.int32(hamming(a, b)), result, *pair, vmap_method="sequential")
    confusion = _confusion(*pair).astype(float)
    # The solver matches every row, so each gets a column of its own to fall back on, and every choice gains 1.
    confusion.data += 1
    choices = sparse.hstack([confusion, sparse.eye_array(confusion.shape[0])], format="csr")
    matched = choices[csgraph.min_weight_full_bipartite_matching(choices, maximize=True)] - 1
    return len(pair[0]) - int(matched.sum())


def nmi(a: ArrayLike, b: ArrayLike) -> Any:
    """Mutual information over the mean of the two entropies: 1 for equal partitions, 0 for independent ones.

    >>> nmi([0, 0, 1, 1], ["x", "x", "y", "y"])
    1.0
    """
    return _from_counts(_nmi, a, b)


def ari(a: ArrayLike, b: ArrayLike) -> Any:
    """The adjusted Rand index: 1 for equal partitions, and 0 on average for random ones."""
    return _from_counts(_ari, a, b)


def pair_disagreements(a: ArrayLike, b: ArrayLike) -> tuple[int, int]:
    """The pairs of nodes that are together only in `a`, and those that are together only in `b`."""
    confusion = _confusion(a, b)
    first, second, both = (
        int((counts * (counts - 1)).sum()) // 2 for counts in (confusion.sum(1), confusion.sum(0), confusion.data)
    )
    return first - both, second - both


def largest_stray(a: ArrayLike, b: ArrayLike) -> int:
    """The largest overlap of two unmatched blocks, under the matching that makes it least. It is no metric."""
    confusion = _confusion(a, b).tocoo()
    order = np.argsort(-confusion.data, kind="stable")
    # The overlaps above a value can all be matched just when no block has two of them.
    return max(
        int(np.delete(confusion.data[order], np.unique(blocks[order], True)[1]).max(initial=0))
        for blocks in confusion.coords
    )


def _confusion(a: ArrayLike, b: ArrayLike) -> sparse.csr_array:
    require_concrete((a, b), "This distance")
    rows, columns = (distinct(labels)[1] for labels in _as_pair(a, b))
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)))


def _nmi(*counts: Any) -> Any:
    xp = namespace(counts)
    shares = [count / count.sum() for count in counts]
    first, second, joint = (-xp.sum(share * xp.log(xp.where(share > 0, share, 1))) for share in shares)
    return xp.clip(_ratio_or_one(2 * (first + second - joint), first + second), 0, 1)


def _ari(*counts: Any) -> Any:
    first, second, both = ((count * (count - 1)).sum() for count in counts)
    total = counts[0].sum() * (counts[0].sum() - 1)
    return _ratio_or_one(2 * (both * total - first * second), first * (total - second) + second * (total - first))


def _ratio_or_one(top: Any, bottom: Any) -> Any:
    """Both scores are 0/0 only when the partitions are equal."""
    xp = namespace(top)
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 1)


def _from_counts(score: Any, a: ArrayLike, b: ArrayLike) -> Any:
    """`score` of the sizes of a's blocks, of b's blocks, and of their intersections."""
    pair = _as_pair(a, b)
    (_, rows, row_counts), (_, columns, column_counts) = map(distinct, pair)
    counts = row_counts, column_counts, distinct(namespace(pair).stack([rows, columns], axis=1))[2]
    if is_traced(pair):
        return in_float64(lambda *counts: score(*(count.astype(jnp.float64) for count in counts)), *counts)
    return float(score(*(count.astype(float) for count in counts)))


def _as_pair(a: ArrayLike, b: ArrayLike) -> tuple[Any, Any]:
    pair = as_labels(a, "a"), as_labels(b, "b")
    if len(pair[0]) != len(pair[1]):
        raise ValueError(f"The labels differ in length, {len(pair[0])} and {len(pair[1])}. Label the same nodes.")
    if is_traced(pair):  # the concrete one may be text
        first, second = (labels if is_traced(labels) else distinct(labels)[1].astype(np.int32) for labels in pair)
        return first, second
    return pair
