"""Where the edges of an edge list begin, and how its rows are split: decided from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import median_high
from typing import Any

from sbmjax.graphs.tables import named_ends

_SAMPLE_LINES, _SAMPLE_BYTES = 1000, 1 << 22
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*|\.\d+[eE]\+?\d+)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# `#tag` may be a node's name; a mark that stands alone or is doubled begins a comment.
COMMENT = r"[ \t]*[#%](?:[#%!=\-\s]|$)"
# Among numbers any mark begins one, unless it is a spreadsheet's error such as #REF!.
MARK = r"%|#(?!N/A|[A-Z/0]+[!?])"
MISSING = ["NA", "NaN", "nan", "N/A", "#N/A", "null", "NULL", "None"]

type Rows = dict[int, list[str]]  # fields by line number, without trailing empty ones


@dataclass(frozen=True)
class Layout:
    separator: str  # a space stands for any run of white space
    width: int
    cells: int  # the width with trailing empty fields
    first_line: int  # the first that may be an edge, from 0
    names: list[str] | None  # of the columns, from a header above `first_line`
    first_row_in_doubt: bool  # nothing here tells if it is an edge or a header
    numeric: bool  # the nodes are numbers, so a line that begins with a mark is a comment


def find_layout(data: bytes, *, header: bool | None) -> Layout:
    sample = data[:_SAMPLE_BYTES].decode(errors="ignore")  # the cut may fall inside a character
    lines = [line.rstrip("\n") for line in islice(io.StringIO(sample), _SAMPLE_LINES)]
    filled = {at: line for at, line in enumerate(lines) if line.strip(' \t,;|"') and not re.match(COMMENT, line)}
    if not filled:
        raise ValueError("The file is empty but for comments and blank rows, so the graph has no nodes.")
    separator = _separator(list(filled.values()))
    rows = {at: _fields(line, separator) for at, line in filled.items()}
    numeric = _mostly(len(row) > 1 and all(map(_WHOLE_NUMBER.fullmatch, row[:2])) for row in _later_half(rows.values()))
    if numeric:
        rows = {at: _fields(re.sub(rf"(^|\s)({MARK}).*", "", line), separator) for at, line in filled.items()}
        rows = {at: row for at, row in rows.items() if any(row)}
    first, names, in_doubt = _first_edge(rows, header)
    edges = [row for at, row in rows.items() if at >= first]
    width = max(map(len, edges), default=2)
    if names is None:  # SNAP's files, among others, name their columns in a comment
        above = (_fields(line.lstrip("#% \t"), separator) for line in reversed(lines[:first]))
        names = next((row for row in above if len(row) == width and named_ends(row)), None)
    if header and names is None and not any(at < first and len(row) > 1 for at, row in rows.items()):
        first, names, edges = first + 1, edges[0], edges[1:]
    if names and len(names) == width - 1 and all(row[0] == str(count) for count, row in enumerate(edges, 1)):
        names = ["", *names]  # R leaves the column of row numbers out of the header
    _require_even_rows(edges, names)
    width = max(width, len(names or ()))
    cells = width if separator == " " else max(width, *(line.count(separator) + 1 for line in lines))
    return Layout(separator, width, cells, first, names, in_doubt, numeric)


def header_error(row: list[Any]) -> ValueError:
    return ValueError(
        f"Its first row, {row}, may be a header or an edge. Pass header=True if it is no edge, or else header=False."
    )


def _first_edge(rows: Rows, header: bool | None) -> tuple[int, list[str] | None, bool]:
    """The line of the first edge, the header above it if any, and whether that line might itself be the header."""
    body = _later_half(rows.values())
    widths = range(min(map(len, body)), max(map(len, body)) + 1)
    numbers = [_mostly(_is_number(row[at]) for row in body if any(row[at : at + 1])) for at in range(widths[-1])]
    rows_with = Counter(field for row in set(map(tuple, rows.values())) for field in set(row))

    def is_edge(row: list[str]) -> bool:
        """It has numbers where the other rows do, or names a node that they name."""
        typed = [_is_number(field) for number, field in zip(numbers, row, strict=False) if number and field]
        named = any(rows_with[field] > 1 and not _is_number(field) for field in row[:2])
        return len(row) > 1 and all(row[:2]) and ((any(typed) and all(typed)) or (named and len(row) <= widths[-1]))

    def is_wordy(row: list[str]) -> bool:
        """It has words above a column of numbers, so it is a header or a title."""
        above = (field for number, field in zip(numbers, row, strict=False) if number and field not in MISSING)
        return not any(map(_is_number, row)) and any(above)

    for at, row in rows.items():  # whatever stands above a header with usual names is a title
        if named_ends(row) and header is not False:
            if header is None and is_edge(row) and not is_wordy(row):
                raise header_error(row)
            return at + 1, row, False
        if is_edge(row):
            break
    names = None
    for at, row in rows.items():
        if is_edge(row):
            return at, names, False
        sentence = len(row) > widths[-1] and not any(map(_is_number, row[:2]))
        if len(row) < 2 or sentence or (is_wordy(row) and len(row) < widths[0] and header is False):
            continue  # a title
        if header is False or not (header or is_wordy(row) or (not row[0] and len(row) > 2)):
            return at, None, header is None
        names = row
        if not is_wordy(row):
            return at + 1, names, False
    raise ValueError("The file has no edges: no row holds a pair of nodes. Separate them by commas, tabs or spaces.")


def _require_even_rows(edges: list[list[str]], names: list[str] | None) -> None:
    """Text beyond the usual last column means that a name was cut in two, or that a row lists several neighbours."""
    usual = max(2, len(names or ()), median_high(list(map(len, edges)) or [0]))
    for row in edges:
        if not all(map(_is_number, row[usual:])) or (row[0][:1] == "(" and ")" not in row[0]):
            raise ValueError(
                f"The row {row} seems to have too many fields. Write one edge a row, and quote names that hold the "
                "separator."
            )


def _separator(lines: list[str]) -> str:
    """The one that splits most of the rows; of several, the one that splits the header too."""
    body = _later_half(lines)
    if all(re.match(r"[#%]|\s*\d+( +\d+(\s|$)|\s+\d+\s*$)", line) for line in body):
        return " "  # numbers set apart by tabs here and spaces there, or followed by a decimal comma
    candidates = [mark for mark in "\t;,|" if _mostly(len(_fields(line, mark)) > 1 for line in body)]
    return max(candidates, key=lambda mark: any(named_ends(_fields(line, mark)) for line in lines[:10]), default=" ")


def _fields(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    try:
        fields = [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise ValueError(f"The file is damaged or no edge list ({error}).") from None
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return fields or [""]


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _later_half[T](items: Iterable[T]) -> list[T]:
    """Titles and headers are not in it."""
    listed = list(items)
    return listed[len(listed) // 2 :]


def _mostly(facts: Iterable[bool]) -> bool:
    tally = Counter(facts)
    return tally[True] > 0 and tally[True] >= tally[False]
