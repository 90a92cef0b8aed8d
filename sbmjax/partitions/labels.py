"""Labellings: checking them and numbering their blocks."""

from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Int

from sbmjax.support.tracing import as_array, is_traced, namespace


def as_labels(labels: Any, name: str = "labels") -> Any:
    """A label per node, of any type that can be sorted."""
    array = as_array(labels)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} must have one label per node, so shape (n,); got shape {array.shape}.")
    if not is_traced(array) and np.any(array != array):
        raise ValueError(f"{name} has NaN entries. Give every node a label.")
    return array


def distinct(values: Any) -> tuple[Any, Any, Any]:
    """For the distinct values or rows, in sorted order: where each first occurs, which each entry is, and their counts.

    When traced there are as many as entries, the spare ones with a count of zero.
    """
    options: dict[str, Any] = {"size": len(values)} if is_traced(values) else {}
    if values.ndim > 1 and not options:  # NumPy sorts rows slowly, and one integer can hold both of a pair
        values = values[:, 0].astype(np.int64) * len(values) + values[:, 1]
    axis = 0 if values.ndim > 1 else None
    found = namespace(values).unique(values, True, True, True, axis, **options)
    return found[1], found[2].reshape(-1), found[3]


def canonical(labels: ArrayLike) -> Int[Array, "n"]:
    """The same partition, with blocks numbered from 0 in order of first appearance.

    >>> canonical(["x", "b", "x", "a"]).tolist()
    [0, 1, 0, 2]
    """
    array = as_labels(labels)
    xp = namespace(array)
    first, blocks, _ = distinct(array)
    leaders = first[blocks]
    return (xp.cumsum(leaders == xp.arange(len(array))) - 1)[leaders].astype(np.int32)
