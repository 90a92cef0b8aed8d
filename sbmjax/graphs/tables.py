"""Which columns of a table hold the two ends of an edge, and which the weights."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.records import EdgeRecords, find_weights, number_nodes

_NODE = r"(?:node|vertex|id|name|label|user|index)"
# Usual names of the two ends, the surest first. A bare `start` and `end` are more often times.
_END_NAMES = [
    (rf"{_NODE}+[1a]", rf"{_NODE}+[2b]"),
    (rf"{_NODE}*(source|src){_NODE}*", rf"{_NODE}*(target|tgt|dst|dest|destination){_NODE}*"),
    ("u", "v"),
    ("i", "j"),
    ("row", "col|column"),
    (rf"(sender|ego){_NODE}*|start{_NODE}+", rf"(receiver|recipient|alter){_NODE}*|end{_NODE}+"),
    (rf"{_NODE}*from{_NODE}*", rf"{_NODE}*to{_NODE}*"),
]
_ROWS_COMPARED = 10_000


def named_ends(header: Sequence[Hashable]) -> tuple[int, int] | None:
    """The positions of two columns whose names mark them as ends: source and target, from and to, and the like."""
    words = [_squeezed(name) for name in header]
    for patterns in _END_NAMES:
        sources, targets = ([at for at, word in enumerate(words) if re.fullmatch(end, word)] for end in patterns)
        if sources and targets:
            return sources[0], targets[0]
    return None


def default_ends(header: Sequence[Hashable]) -> tuple[int, int]:
    """The columns named as ends; failing that, the first two after any unnamed column that numbers the rows."""
    numbered = len(header) > 2 and re.fullmatch(r"|unnamed\d+|edgeid", _squeezed(header[0]))
    return named_ends(header) or ((1, 2) if numbered else (0, 1))


def ends_in_doubt(table: pd.DataFrame, ends: tuple[int, int]) -> bool:
    """Whether another column shares more values with one end than the other end does.

    That is so when the first column holds row numbers or times, or the second the kind of edge.
    """
    others = [at for at, name in enumerate(table.columns) if at > max(ends) and find_weights([name]) is None]
    if not others or named_ends(table.columns):
        return False
    sample = table.iloc[:_ROWS_COMPARED]
    values = {at: set(sample.iloc[:, at].astype(str)) for at in (*ends, *others)}

    def overlap(first: int, second: int) -> float:
        return len(values[first] & values[second]) / max(len(values[first] | values[second]), 1)

    for other in others:
        rival = max(overlap(end, other) for end in ends)
        if np.isnan(_as_numbers(sample.iloc[:, other])).all():
            doubt = rival > overlap(*ends)
        else:  # small numbers such as weights overlap with ids by chance
            numbers_rows = len(values[ends[0]]) == len(sample)
            doubt = len(sample) >= 10 and rival > (overlap(*ends) if numbers_rows else max(2 * overlap(*ends), 0.3))
        if doubt:
            return True
    return False


def records_from_table(table: pd.DataFrame, ends: tuple[int, int]) -> EdgeRecords:
    """The edges in two columns. Weights are a column named so, or else the next column if it holds numbers."""
    sources, targets = (table.iloc[:, end].to_numpy() for end in ends)
    if sources.dtype != targets.dtype:
        sources, targets = sources.astype(object), targets.astype(object)
    others = {name: table.iloc[:, at] for at, name in enumerate(table.columns) if at not in ends}
    numbers = {name: _as_numbers(column) for name, column in others.items()}
    numbers = {name: column for name, column in numbers.items() if not np.isnan(column).all()}
    following = [name for name in table.columns[max(ends) + 1 :][:1] if name in numbers and _squeezed(name) != "id"]
    weights = find_weights(numbers) or next(iter(following), None)
    return EdgeRecords(*number_nodes(sources, targets), columns=numbers, weights=weights)


def _as_numbers(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_string_dtype(column):
        # A decimal comma. In "1,000" it may part thousands, so that is given a fraction and never passes for a count.
        column = column.str.replace(r",000$", ".0001", regex=True).str.replace(",", ".")
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _squeezed(name: Hashable) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())
