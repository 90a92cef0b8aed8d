"""Edges as a source lists them, and the one set of rules on direction and weights that turns them into a `Graph`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.graph import Graph, direction_error, require_unit_weights

type Weight = bool | str | None

WEIGHT_NAMES = ("weight", "weights", "value", "count", "counts")


@dataclass(frozen=True)
class EdgeRecords:
    """Pairs of positions in `names`, before loops, repeats, direction and weights are dealt with."""

    pairs: np.ndarray
    names: Sequence[Hashable]
    directed_because: str | None = None
    columns: Mapping[Any, Any] = field(default_factory=dict)  # further values for each pair, by name
    weights: Hashable | None = None  # the name of the column that looks like weights
    weights_must_be_chosen: bool = False  # a matrix: entries other than 1 may be distances, or mean something else

    def to_graph(self, *, directed: bool | None, weight: Weight) -> Graph:
        if directed not in (None, True, False):
            raise TypeError(f"directed must be True, False or None; got {directed!r}.")
        if directed or (directed is None and self.directed_because):
            raise direction_error(self.directed_because or "directed=True was asked for")
        unused = self._settle_weights(weight)
        graph = Graph.from_edges(self.pairs, len(self.names))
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

    def _settle_weights(self, weight: Weight) -> str | None:
        """Where weights went unused, if they did. Raises where ignoring them is not safe or not wanted."""
        if weight is not None and weight is not False:
            column = self.weights if weight is True else weight
            if column not in self.columns:
                raise ValueError(
                    f"weight={weight!r} names no edge values; there are {list(self.columns) or 'none'}. "
                    "Leave weight= out, or name one of those."
                )
            require_unit_weights(self.columns[column], "Pass weight=False")
            return None
        if self.weights is None:
            return None
        values = np.asarray(self.columns[self.weights], float)
        if np.all(values == 1):
            return None
        place = self.weights if str(self.weights).startswith("the ") else repr(self.weights)
        if weight is None and self.weights_must_be_chosen:
            raise ValueError(
                f"The matrix has entries other than 0 and 1, such as {values[values != 1][0]:g}. Pass weight=False "
                "to make every non-zero entry an edge, or use Graph.from_dense for relaxed entries in [0, 1]."
            )
        if weight is None and not np.all(values > 0):
            raise ValueError(
                f"Some weights in {place} are zero, negative, NaN or missing, so it is unclear which rows are edges. "
                "Remove the rows that are not, or pass weight=False to make every row an edge."
            )
        return str(place)


def number_nodes(sources: Any, targets: Any) -> tuple[np.ndarray, Sequence[Hashable]]:
    """Pairs of positions, and the names: integers in increasing order, others in order of first appearance."""
    ends = np.stack([sources, targets], axis=1).ravel()
    if ends.dtype.kind in "iu" and len(ends) and ends.min() >= 0 and ends.max() < 4 * len(ends):
        present = np.zeros(int(ends.max()) + 1, bool)  # ids that are nearly positions need no hashing
        present[ends] = True
        if present.all():
            return ends.reshape(-1, 2), range(len(present))
        return (np.cumsum(present, dtype=np.int32) - 1)[ends].reshape(-1, 2), tuple(np.flatnonzero(present).tolist())
    codes, distinct = pd.factorize(ends)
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
