"""Which columns of a table hold the two ends of an edge, and which the weights."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.records import EdgeRecords, find_weights, number_nodes

_NODE_WORDS = r"(?:node|vertex|id|name|label|user|index)*"
_SOURCE = re.compile(rf"{_NODE_WORDS}(?:source|src|from|start|sender|ego){_NODE_WORDS}")
_TARGET = re.compile(rf"{_NODE_WORDS}(?:target|tgt|dst|dest|destination|to|end|receiver|recipient|alter){_NODE_WORDS}")
_NUMBERED = re.compile(r"(.*?)(?:1|a)")
_ROW_ID = re.compile(r"|unnamed\d+|index|row|edge|edgeid")


def named_ends(header: Sequence[Hashable]) -> tuple[int, int] | None:
    """The positions of two columns whose names mark them as ends: source and target, from and to, and the like."""
    words = [_squeezed(name) for name in header]
    source, target = (
        next((at for at, word in enumerate(words) if pattern.fullmatch(word)), None) for pattern in (_SOURCE, _TARGET)
    )
    if source is not None and target is not None:
        return source, target
    for at, word in enumerate(words):  # node1 and node2, or vertex_a and vertex_b
        if (match := _NUMBERED.fullmatch(word)) and match[1] and re.fullmatch(_NODE_WORDS, match[1]):
            partner = match[1] + ("2" if word.endswith("1") else "b")
            if partner in words:
                return at, words.index(partner)
    return None


def default_ends(header: Sequence[Hashable]) -> tuple[int, int]:
    """The columns named as ends; failing that, the first two after any column that numbers the rows."""
    numbered = len(header) > 2 and (_ROW_ID.fullmatch(_squeezed(header[0])) or _squeezed(header[0]) == "id")
    return named_ends(header) or ((1, 2) if numbered else (0, 1))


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
        column = column.str.replace(",", ".")  # a decimal comma; only the sign is ever read from it
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _squeezed(name: Hashable) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())
