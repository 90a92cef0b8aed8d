"""Edge lists: a row per edge, its fields set apart by commas, semicolons, tabs, bars or spaces."""

import io
import re
import warnings
from numbers import Integral
from pathlib import Path

import numpy as np
lazy import pandas as pd

from sbmjax.graphs.files.layout import COMMENT, MARK, MISSING, Layout, find_layout, header_error
from sbmjax.graphs.records import EdgeRecords
from sbmjax.graphs.tables import default_ends, ends_in_doubt, records_from_table
from sbmjax.support.threads import in_pieces

type Column = int | str

_MOST_UNNAMED_COLUMNS = 4  # two nodes, a weight and a time
_MOSTLY_NUMBERS = 0.75
_COLUMN_REMEDY = "Name the two columns of nodes with source= and target=, by position from 0."
_ATTRIBUTES = re.compile(rb" \{(?:.*'weight': ([^,}]+))?.*\}$", re.MULTILINE)
_SCANNED_BYTES, _LARGE_BYTES = 1 << 19, 1 << 20


def read_edge_list(
    data: bytes, file: Path | None, *, header: bool | None, source: Column | None, target: Column | None
) -> EdgeRecords:
    """`file`, if given, holds the same lines as `data`."""
    if not isinstance(header, bool | np.bool | None):
        raise TypeError(f"header must be True, False or None; got {header!r}.")
    if (source is None) != (target is None):
        raise ValueError("Give both source= and target=, or neither.")
    if data[-200:].rstrip().endswith(b"}"):  # NetworkX writes a dictionary after each edge
        data, file = _ATTRIBUTES.sub(lambda match: b" " + (match[1] or b"1"), data), None
    layout = find_layout(data, header=header)
    if layout.width < 2:
        raise ValueError("The rows have one column, and an edge needs two. Separate them by commas, tabs or spaces.")
    names = _column_names(layout)
    chosen = None if source is None or target is None else (_position(source, names), _position(target, names))
    ends = chosen or (default_ends(layout.names) if layout.names else (0, 1))
    if ends[0] == ends[1]:
        raise ValueError("source= and target= name the same column. Name two.")
    table = _read_table(data, file, layout, ends).set_axis(names, axis=1)
    if header is None and layout.names is None:
        _require_first_row_is_edge(table, layout, ends)
    if chosen is None:
        _require_obvious_ends(table, layout, ends)
    return records_from_table(table, ends)


def _rows(data: bytes, file: Path | None, layout: Layout) -> tuple[bytes | memoryview, Path | None]:
    """From the first edge on, with comments blanked so that lines keep their numbers.

    And the file, if it is large and differs only by its first lines: pandas reads a file on all cores.
    """
    start = 0
    for _ in range(layout.first_line):
        start = data.find(b"\n", start) + 1 or len(data)
    rows = memoryview(data)[start:]
    if data.find(b"#", start) >= 0 or data.find(b"%", start) >= 0:
        comments = rf"(?m)(^[ \t]*|[ \t])(?={MARK}).*$" if layout.numeric else rf"(?m)^(?={COMMENT}).*$"
        return re.sub(comments.encode(), b"", rows), None
    return rows, file if len(rows) > _LARGE_BYTES and b'"' not in data[:start] else None


def _read_table(data: bytes, file: Path | None, layout: Layout, ends: tuple[int, int]) -> pd.DataFrame:
    """The rows, with the two ends both as integers or both as text."""
    rows, file = _rows(data, file, layout)
    if not re.search(rb"\S", rows):
        raise ValueError("The file has a header but no edges.")

    def parse(dtype: type | None) -> pd.DataFrame:
        separator = r"\s+" if layout.separator == " " else layout.separator
        options = {"header": None, "index_col": False, "keep_default_na": False, "na_values": [""]}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(
                    file or io.BytesIO(rows),
                    skiprows=layout.first_line if file else 0,
                    compression=None,
                    sep=separator,
                    names=range(layout.cells),
                    dtype=dtype,
                    skipinitialspace=True,
                    **options,
                )
        except pd.errors.ParserError as error:
            raise ValueError(
                f"The rows are damaged or differ in length, counting from line {1 if file else layout.first_line + 1}: "
                f"{str(error).strip()}. Give every row the same columns, and quote names that hold the separator."
            ) from None
        return cells.iloc[:, : layout.width]

    table = parse(str if _has_leading_zero(rows) else None)
    if all(table[end].dtype.kind in "iu" for end in ends):
        return table
    table = parse(str).apply(lambda column: column.str.strip()).replace("", np.nan).dropna(how="all")
    if layout.names:  # joined files repeat their header
        table = table[~(table[list(ends)] == [[*layout.names, *[""] * layout.width][end] for end in ends]).all(axis=1)]
    nodes = table[list(ends)]
    numbers = nodes.apply(pd.to_numeric, errors="coerce")
    whole = (numbers % 1 == 0).all(axis=1)
    incomplete = nodes.isna().any(axis=1) | (nodes.isin(MISSING).any(axis=1) & (whole.mean() >= 0.5))
    if incomplete.any():
        raise ValueError(
            f"The row {_shown(table[incomplete], layout)} has a missing node, so the file is truncated or has a gap "
            "or a note in it. Complete or remove that row; list isolated nodes with nodes=."
        )
    if whole.mean() >= _MOSTLY_NUMBERS and not whole.all():
        raise ValueError(
            f"Nodes are numbers but in the row {_shown(table[~whole], layout)}, which looks like a total, a note or a "
            "damaged cell. Remove it; or if it is an edge, load the file with pandas and call as_graph."
        )
    padded = any(nodes[end].str.fullmatch(r"0\d+").any() for end in ends)
    if whole.all() and not padded and (numbers.abs() < 2**53).all(axis=None):
        table[list(ends)] = numbers.astype(np.int64)
    return table


def _has_leading_zero(data: bytes | memoryview) -> bool:
    """Whether a field may begin like 007, and so must stay text. A regular expression takes longer than the parse."""
    codes = np.frombuffer(data, np.uint8)

    def within(some: slice) -> bool:
        piece = codes[max(some.start - 1, 0) : some.stop + 1]
        piece = piece if some.start else np.append(np.uint8(0), piece)
        digit = piece - ord("0") < 10
        return bool(np.any((piece[1:-1] == ord("0")) & digit[2:] & ~digit[:-2] & (piece[:-2] != ord("."))))

    return any(in_pieces(within, len(codes), _SCANNED_BYTES))


def _require_first_row_is_edge(table: pd.DataFrame, layout: Layout, ends: tuple[int, int]) -> None:
    nodes = table.iloc[:, list(ends)]
    first, rest = nodes.iloc[0].tolist(), nodes.iloc[1:]
    # Some formats open with the numbers of nodes and of edges.
    counts = first[1] == len(rest) > 2 and isinstance(first[0], int) and first[0] - rest.to_numpy().max() in (0, 1)
    if counts or (layout.first_row_in_doubt and not rest.isin(first).any(axis=None)):
        raise header_error(first)


def _require_obvious_ends(table: pd.DataFrame, layout: Layout, ends: tuple[int, int]) -> None:
    """Refuse tables whose first two columns are unlikely to be the nodes."""
    if (
        len(table) > 2
        and layout.width - len(table) in (0, 1)
        and table.iloc[:, -len(table) :].isin([0, 1]).all(axis=None)
    ):
        raise ValueError(
            f"The file looks like an adjacency matrix. Load it with NumPy or pandas and call as_graph. {_COLUMN_REMEDY}"
        )
    unnamed = layout.width > _MOST_UNNAMED_COLUMNS and not layout.names
    if unnamed or ends_in_doubt(table, ends):
        raise ValueError(f"It is unclear which of its {layout.width} columns hold the nodes. {_COLUMN_REMEDY}")


def _column_names(layout: Layout) -> list[str]:
    given = [*(layout.names or ()), *[""] * layout.width][: layout.width]
    unnamed = [f"column {at}" if at != 2 else "the third column" for at in range(layout.width)]
    return [name if name and given.count(name) == 1 else spare for name, spare in zip(given, unnamed, strict=True)]


def _position(column: Column, names: list[str]) -> int:
    if isinstance(column, Integral) and 0 <= int(column) < len(names):
        return int(column)
    spellings = [name.casefold() for name in names]
    if column in names or str(column).casefold() in spellings:
        return names.index(str(column)) if column in names else spellings.index(str(column).casefold())
    raise ValueError(f"There is no column {column!r} for source= or target=. The columns, from 0, are {names}.")


def _shown(rows: pd.DataFrame, layout: Layout) -> str:
    return repr(layout.separator.join(rows.iloc[0].fillna("")).rstrip(layout.separator))
