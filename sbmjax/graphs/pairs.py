"""From pairs of node positions, in any order and with loops and repeats, to an `Adjacency` and its `Marks`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from sbmjax.graphs.adjacency import Adjacency, lay_out, most_chunks
from sbmjax.graphs.marks import Marks
from sbmjax.graphs.source import counted
from sbmjax.support.limits import MAX_TOTAL_COUNT, TooLargeError
from sbmjax.support.threads import in_pieces, on_all_cores
from sbmjax.support.tracing import as_array, is_traced, namespace

_MANY_ARCS, _PAIRS_IN_CACHE = 1 << 20, 1 << 17


def as_pairs(edges: Any) -> Any:
    """An (m, 2) array of whole numbers."""
    pairs = as_array(edges)
    if pairs.size == 0:
        return np.zeros((0, 2), np.int32)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"edges must have shape (m, 2), a pair of node positions a row; got shape {pairs.shape}.")
    if pairs.dtype.kind == "f" and not is_traced(pairs):
        if not np.all(np.isfinite(pairs) & (pairs == np.round(pairs))):
            raise ValueError("edges has NaN or fractional entries; node positions must be integers.")
    elif pairs.dtype.kind not in "iu":
        raise TypeError(f"edges must hold integer node positions; got {pairs.dtype}. Names go through as_graph.")
    return pairs


def as_counts(weights: Any, num_pairs: int) -> Any:
    """A whole number for each pair. Traced ones that are not become negative, which sets the graph's status."""
    values = as_array(weights)
    if values.shape != (num_pairs,) or values.dtype.kind not in "biuf":
        raise ValueError(f"weights must hold a number for each of the {num_pairs} edges; got shape {values.shape}.")
    xp = namespace(values)
    whole = xp.isfinite(values) & (values >= 0) & (values == xp.floor(values))
    if is_traced(values):
        return jnp.where(whole & (values.sum(dtype=float) <= MAX_TOTAL_COUNT), values, -1).astype(jnp.int32)
    if not whole.all():
        raise ValueError(
            f"Weights are modelled as counts, so they must be whole numbers and not negative; got {values[~whole][0]}. "
            "Remove any thousands separators. Round them to counts of some unit, keep only the edges above a "
            "threshold, or pass weight=False to treat every edge alike. For a matrix of edge probabilities, use "
            "Graph.from_dense."
        )
    if values.sum(dtype=float) > MAX_TOTAL_COUNT:
        raise TooLargeError(f"The counts add up to over {MAX_TOTAL_COUNT:,}, which is too large. Use a larger unit.")
    return values.astype(np.int32)


def checked(pairs: Any, num_nodes: Any) -> tuple[Any, Any]:
    """The pairs, and whether all are in range. Traced ones that are not become loops; concrete ones raise."""
    if is_traced(pairs, num_nodes):
        in_range = ((pairs >= 0) & (pairs < num_nodes)).all(1)
        return jnp.where(in_range[:, None], pairs, 0).astype(jnp.int32), in_range.all()
    if len(pairs) and (pairs.min() < 0 or pairs.max() >= num_nodes):
        culprit = pairs.min() if pairs.min() < 0 else pairs.max()
        raise ValueError(
            f"Node position {culprit} is out of range for {counted(num_nodes, 'node')}: positions run from 0 to "
            f"{num_nodes - 1}. Raise num_nodes, or give names to as_graph or graph.index."
        )
    return pairs.astype(np.int32, copy=False), np.True_


def simplify(pairs: Any, num_nodes: int) -> Adjacency:
    """The distinct undirected edges."""
    if is_traced(pairs):
        return _merged_traced(pairs, num_nodes)[0]
    arcs = _codes(pairs if (pairs[:, 0] != pairs[:, 1]).all() else pairs[pairs[:, 0] != pairs[:, 1]])
    arcs = _sorted(arcs)
    return _from_codes(arcs if (arcs[1:] != arcs[:-1]).all() else arcs[np.diff(arcs, prepend=-1) != 0], num_nodes)


def mark(
    pairs: Any, values: Any, hidden: Any, num_nodes: int, *, directed: bool, counted: bool
) -> tuple[Adjacency, Marks]:
    """Each pair has a value and, unless `hidden` is None, a flag. Repeats add up if `counted`; a flag wipes a value."""
    xp = namespace(pairs, values, hidden)
    pairs = xp.where((values > 0 if hidden is None else (values > 0) | hidden)[:, None], pairs, 0)
    places: Any
    if xp is np:
        kept = pairs[:, 0] != pairs[:, 1]
        values, hidden = values[kept], None if hidden is None else hidden[kept]
        arcs, places = np.unique(_codes(pairs[kept]), return_inverse=True)
        adjacency, room = _from_codes(arcs, num_nodes), len(arcs)
    else:
        (adjacency, places), room = _merged_traced(pairs, num_nodes), 2 * len(pairs)

    def by_slot(column: Any) -> Any:
        totals = [xp.bincount(half, column, room) if xp is np else _sums(half, column, room) for half in places_by_side]
        sides = totals if directed else [totals[0] + totals[1]]
        return xp.stack([lay_out(side.astype(np.int32), adjacency.owners, adjacency.offsets) for side in sides])

    places_by_side = places.reshape(2, -1)
    values = by_slot(values) if counted else by_slot(values) > 0
    hidden = None if hidden is None else by_slot(hidden) > 0
    values = values if hidden is None else values * ~hidden
    return adjacency, Marks.of(values, hidden, adjacency.owners, num_nodes, counted=counted)


def _codes(pairs: np.ndarray) -> np.ndarray:
    """An integer that sorts as the pair does, for all pairs and then for all of them reversed."""
    backward = np.ascontiguousarray(pairs, "<i4").view("<i8").ravel()
    codes = np.empty((2, len(pairs)), "<i8")

    def fill(some: slice) -> None:
        codes[0, some], codes[1, some] = backward[some] << 32 | backward[some] >> 32, backward[some]

    in_pieces(fill, len(pairs), _PAIRS_IN_CACHE)
    return codes.ravel()


def _from_codes(arcs: np.ndarray, num_nodes: int) -> Adjacency:
    targets, offsets = np.empty(len(arcs), np.int32), np.zeros(num_nodes + 1, np.int32)

    def fill(some: slice) -> None:
        targets[some], sources = arcs[some], arcs[some.start : some.stop + 1] >> 32
        lasts = np.flatnonzero(sources[1:] != sources[:-1])
        offsets[sources[lasts] + 1] = lasts + some.start + 1

    in_pieces(fill, len(arcs), _PAIRS_IN_CACHE)
    offsets[(arcs[-1:] >> 32) + 1] = len(arcs)
    return Adjacency.from_rows(np.maximum.accumulate(offsets), targets)


def _sorted(codes: np.ndarray) -> np.ndarray:
    """In place, and if they are many, on two cores."""
    if len(codes) < _MANY_ARCS:
        codes.sort()
    else:
        codes.partition(len(codes) // 2)
        on_all_cores(np.ndarray.sort, np.split(codes, [len(codes) // 2]))
    return codes


def _merged_traced(pairs: Int[Array, "m 2"], num_nodes: int) -> tuple[Adjacency, Int[Array, "2*m"]]:
    """The distinct edges, in arrays with room for all the pairs; and the place of each arc, as in `_codes`."""
    pairs = jnp.where((pairs[:, 0] != pairs[:, 1])[:, None], pairs, num_nodes)
    arcs = pairs.T.ravel(), pairs.T[::-1].ravel(), jnp.arange(pairs.size, dtype=jnp.int32)
    sources, targets, order = lax.sort(arcs, num_keys=2)
    fresh = (sources[1:] != sources[:-1]) | (targets[1:] != targets[:-1])
    places = jnp.cumsum(jnp.pad(fresh, (min(pairs.size, 1), 0)), dtype=jnp.int32)
    sources, targets = (jnp.full_like(ends, num_nodes).at[places].set(ends) for ends in (sources, targets))
    offsets = jnp.searchsorted(sources, jnp.arange(num_nodes + 1, dtype=sources.dtype))
    adjacency = Adjacency.from_rows(offsets, targets, most_chunks(num_nodes, len(sources)))
    return adjacency, jnp.zeros_like(places).at[order].set(places)


def _sums(index: Array, values: Any, size: int) -> Array:
    return jnp.zeros(size, jnp.int32).at[index].add(values.astype(np.int32))
