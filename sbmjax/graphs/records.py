"""Edges as a source lists them, and the one set of rules on direction and weights that turns them into a `Graph`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.graph import Graph
from sbmjax.support.threads import in_pieces

type Weight = bool | str | None

WEIGHT_NAMES = ("weight", "weights", "value", "count", "counts")
_ROWS_IN_CACHE = 1 << 16


@dataclass(frozen=True)
class EdgeRecords:
    """Pairs of positions in `names`, before loops, repeats, direction and weights are dealt with."""

    pairs: np.ndarray
    names: Sequence[Hashable]
    directed: bool = False  # the source says so
    columns: Mapping[Any, Any] = field(default_factory=dict)  # further values for each pair, by name
    weights: Hashable | None = None  # the name of the column that looks like weights
    weights_must_be_chosen: bool = False  # a matrix: entries other than 1 may be distances, or mean something else
    mirrored: bool = False  # a matrix with a symmetric pattern, which lists every edge in both directions
    directed_by_weights: bool = False  # and whose entries differ between the two
    two_way: np.ndarray | None = None  # the pairs that the source calls undirected: two arcs each in a directed graph

    def to_graph(self, *, directed: bool | None, weight: Weight) -> Graph:
        if directed not in (None, True, False):
            raise TypeError(f"directed must be True, False or None; got {directed!r}.")
        records, counting = self, weight is not None and weight is not False
        unused = None if counting else self._unused_weights(weight)
        if self.mirrored and (directed or (counting and self.directed_by_weights)):
            directed = directed is not False
        elif self.mirrored:
            upper = self.pairs[:, 0] <= self.pairs[:, 1]
            columns = {name: np.asarray(column)[upper] for name, column in self.columns.items()}
            records = replace(self, pairs=self.pairs[upper], columns=columns)
        directed = self.directed if directed is None else directed
        pairs, counts = records.pairs, records._counts(weight) if counting else None
        if directed and self.two_way is not None:
            back = self.two_way & (pairs[:, 0] != pairs[:, 1])
            pairs = np.concatenate([pairs, pairs[back, ::-1]])
            counts = None if counts is None else np.concatenate([counts, counts[back]])
        graph = Graph.from_edges(pairs, len(self.names), directed=directed, weights=counts)
        return replace(graph, source=replace(graph.source, names=self.names, unused_weights=unused))

    def over_nodes(self, nodes: Iterable[Hashable]) -> EdgeRecords:
        """The same edges over this list of nodes, in its order."""
        if isinstance(nodes, str) or not isinstance(nodes, Iterable):
            raise TypeError(f"nodes must be a list of all node names, such as range(34); got {nodes!r}.")
        names = tuple(nodes.tolist() if hasattr(nodes, "tolist") else nodes)
        # A file's "7" is read as a number or as text depending on the other names in it, so match the spelling.
        positions = {str(name): position for position, name in enumerate(names)}
        if len(positions) < len(names):
            raise ValueError("nodes= lists a name more than once. List each node once.")
        try:
            new_positions = np.array([positions[str(name)] for name in self.names], np.int32)
        except KeyError as missing:
            raise ValueError(f"Node {missing} is in the file but not in nodes=. List every node.") from None
        return replace(self, pairs=new_positions[self.pairs], names=names)

    def _counts(self, weight: Weight) -> Any:
        if weight is True and self.weights is None:  # every row counts once, and repeats add up
            return np.ones(len(self.pairs), np.int32)
        if (column := self.weights if weight is True else weight) not in self.columns:
            raise ValueError(
                f"weight={weight!r} names no edge values; there are {list(self.columns) or 'none'}. "
                "Leave weight= out, name one of those, or pass weight=True to count repeated edges."
            )
        values = np.where(self.pairs[:, 0] == self.pairs[:, 1], 1, np.asarray(self.columns[column], float))
        if np.isnan(values).any():
            source, target = (self.names[end] for end in self.pairs[np.isnan(values).argmax()])
            raise ValueError(
                f"The weight from {source!r} to {target!r} is missing or not a plain number. "
                "Write every count in digits alone, or pass weight=False."
            )
        return values

    def _unused_weights(self, weight: Weight) -> str | None:
        """Where weights went unused, if they did. Raises where ignoring them is not safe."""
        if self.weights is None:
            return None
        values = np.asarray(self.columns[self.weights], float)
        if self.weights_must_be_chosen:  # loops are dropped whatever their entry, which is 2 by a common convention
            values = values[self.pairs[:, 0] != self.pairs[:, 1]]
        if np.all(values == 1):
            return None
        place = self.weights if str(self.weights).startswith("the ") else repr(self.weights)
        if weight is None and self.weights_must_be_chosen:
            raise ValueError(
                f"The matrix has entries other than 0 and 1, such as {values[values != 1][0]:g}. Pass weight=True "
                "if they are counts, or weight=False to make every non-zero entry an edge. For relaxed entries in "
                "[0, 1], use Graph.from_dense."
            )
        if weight is None and not np.all(values > 0):
            raise ValueError(
                f"Some weights in {place} are zero, negative, NaN or missing, so it is unclear which rows are edges. "
                "Remove the rows that are not, or pass weight=False to make every row an edge."
            )
        return str(place)


def number_nodes(sources: Any, targets: Any) -> tuple[np.ndarray, Sequence[Hashable]]:
    """Pairs of positions, and the names: integers in increasing order, others in order of first appearance."""
    sides = np.asarray(sources), np.asarray(targets)
    if len(sources) and all(side.dtype.kind in "iu" and side.min() >= 0 for side in sides):
        highest = int(max(side.max() for side in sides))
        if highest < min(8 * len(sources), 2**31):  # ids that are nearly positions need no hashing
            pairs, present = np.empty((len(sources), 2), np.int32), np.zeros(highest + 1, bool)

            def fill(some: slice) -> None:
                for end, side in enumerate(sides):
                    pairs[some, end], present[side[some]] = side[some], True

            in_pieces(fill, len(pairs), _ROWS_IN_CACHE)
            if present.all():
                return pairs, range(len(present))
            return (np.cumsum(present, dtype=np.int32) - 1)[pairs], tuple(np.flatnonzero(present).tolist())
    codes, distinct = pd.factorize(np.stack(sides, 1).ravel())
    if np.any(codes < 0):
        raise ValueError(f"Edge {np.argmax(codes < 0) // 2} has a missing (NaN) node. Drop or complete that row.")
    names = distinct.tolist()
    if all(isinstance(name, Integral) or (isinstance(name, Real) and name % 1 == 0) for name in names):
        order = np.argsort(distinct)
        codes, names = np.argsort(order)[codes], [int(names[position]) for position in order]
    return codes.reshape(-1, 2), tuple(names)


def find_weights(names: Iterable[Hashable]) -> Hashable | None:
    """The first of these names that is a usual name for weights."""
    by_spelling = {str(name).strip().lower(): name for name in names}
    return next((by_spelling[usual] for usual in WEIGHT_NAMES if usual in by_spelling), None)
