"""Where the edges of an edge list begin, and how its rows are split: decided from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from sbmjax.graphs.tables import named_ends

_SAMPLE_LINES = 1000
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*|\.\d+[eE]\+?\d+)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# `#tag` may be a node's name; a mark that stands alone or is doubled begins a comment.
COMMENT = r"[ \t]*[#%](?:[#%!=\-\s]|$)"


@dataclass(frozen=True)
class Layout:
    separator: str  # a space stands for any run of white space
    width: int
    first_line: int  # the first that may be an edge, from 0
    names: list[str] | None  # of the columns, from a header above `first_line`
    first_row_in_doubt: bool  # nothing here tells if it is an edge or a header
    numeric: bool  # the nodes are numbers, so a line that begins with a mark is a comment
    padded_numbers: bool  # ids like 007, which must stay text


def find_layout(text: str, *, header: bool | None) -> Layout:
    lines = [line.rstrip("\n") for line in islice(io.StringIO(text[: 1 << 22]), _SAMPLE_LINES)]
    numbered = {at: line for at, line in enumerate(lines) if line.strip(' \t,;|"') and not re.match(COMMENT, line)}
    if not numbered:
        raise ValueError("The file is empty but for comments and blank rows, so the graph has no nodes.")
    separator = _separator(list(numbered.values()))
    rows = {at: _fields(line, separator) for at, line in numbered.items()}
    body = list(rows.values())[len(rows) // 2 :]
    width = max(map(len, body))
    numbers = [
        _mostly(is_number(row[column]) for row in body if column < len(row) and row[column]) for column in range(width)
    ]
    numeric = _mostly(len(row) > 1 and all(map(_WHOLE_NUMBER.fullmatch, row[:2])) for row in body)
    if numeric:
        rows = {at: row for at, row in rows.items() if row[0][:1] not in ("#", "%")}
    first, names, in_doubt = _first_edge(rows, numbers, min(map(len, body)), header)
    if names is None:  # SNAP's files, among others, name their columns in a comment
        commented = (_fields(line.lstrip("#% \t"), separator) for line in reversed(lines[:first]) if line.strip())
        names = next((row for row in commented if len(row) == width and named_ends(row)), None)
    if header and names is None and not in_doubt and not any(line.strip() for line in lines[:first]):
        first, names = first + 1, rows[first]
    edges = [row for at, row in rows.items() if at >= first]
    padded = any(re.fullmatch(r"0\d+", field) for row in edges for field in row[:2])
    width = max([width, *map(len, edges), len(names or ())])
    return Layout(separator, width, first, names, in_doubt, numeric, padded)


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _first_edge(
    rows: dict[int, list[str]], numbers: list[bool], narrowest: int, header: bool | None
) -> tuple[int, list[str] | None, bool]:
    """The line of the first edge, the header above it if any, and whether that line might itself be the header."""
    fields_seen = Counter(field for row in rows.values() for field in set(row) if field)
    for at, row in rows.items():  # whatever stands above an unmistakable header is a title
        if header is False or _is_edge(row, numbers, fields_seen):
            break
        if named_ends(row):
            return next((following for following in rows if following > at), at + 1), row, False
    names = None
    for at, row in rows.items():
        if _is_edge(row, numbers, fields_seen):
            return at, names, False
        filled = sum(map(bool, row))
        against_type = [number and not is_number(field) for number, field in zip(numbers, row, strict=False) if field]
        wordy = not any(map(is_number, row)) and any(against_type)
        if filled < 2 or (not wordy and not narrowest <= len(row) <= len(numbers) and not any(map(is_number, row[:2]))):
            continue  # a title
        if header is False:
            return at, None, False
        if not (wordy or header or not row[0]):
            return at, None, True
        names = row if len(row) <= len(numbers) else names
        if not any(numbers) or not wordy:
            return at + 1, names, False
    raise ValueError("The file has no edges: no row holds a pair of nodes. If its only row is one, pass header=False.")


def _is_edge(row: list[str], numbers: list[bool], fields_seen: Counter[str]) -> bool:
    """Whether the row is surely an edge: it has numbers where the others do, or names a node that they name."""
    if len(row) < 2 or not all(row[:2]):
        return False
    typed = [is_number(field) for number, field in zip(numbers, row, strict=False) if number and field]
    named = [fields_seen[field] > 1 for number, field in zip(numbers[:2], row, strict=False) if not number]
    return (bool(typed) and all(typed)) or (any(named) and len(row) <= len(numbers))


def _separator(lines: list[str]) -> str:
    body = lines[len(lines) // 2 :]
    if "\t" not in "".join(body) and all(re.match(r"\s*\d+ +\d+( |$)", line) for line in body):
        return " "  # whatever a later column holds, such as a decimal comma
    for separator in "\t;,|":
        if _mostly(len(next(csv.reader([line], delimiter=separator, skipinitialspace=True))) > 1 for line in body):
            # Numbers set apart by tabs here and spaces there are one kind of file.
            return " " if separator == "\t" and all(re.fullmatch(r"\d+\s+\d+\s*", line) for line in body) else separator
    return " "


def _fields(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    fields = [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return fields


def _mostly(facts: Iterable[bool]) -> bool:
    tally = Counter(facts)
    return tally[True] > 0 and tally[True] >= tally[False]
