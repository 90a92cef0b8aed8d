"""The formats that NetworkX and SciPy parse: GML, GraphML and Matrix Market."""

import io
import re
from dataclasses import replace
from xml.etree.ElementTree import ParseError

lazy import networkx as nx
lazy import scipy.io

from sbmjax.graphs.convert import records_from_matrix, records_from_networkx, usable_names
from sbmjax.graphs.graph import require_square
from sbmjax.graphs.records import EdgeRecords
from sbmjax.support.limits import MAX_NESTING, TooLargeError, require_graph_size, require_memory

_BYTES_OF_MEMORY_PER_BYTE = 40


def read_gml(text: str) -> EdgeRecords:
    """Nodes are named by their labels if those are all different, and otherwise by their ids."""
    _require_parsable(text, "GML", r'"[^"\n]*"|#.*|(\[)|(\])')
    # Many files repeat an edge without declaring a multigraph, and NetworkX would refuse them.
    text = re.sub(r"(?m)^(\s*graph\s*\[)", r"\1 multigraph 1 ", text, count=1)
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, RecursionError, AttributeError, IndexError, TypeError) as error:
        raise _damaged("GML", error) from None
    records = records_from_networkx(graph)
    return replace(records, names=usable_names([label for _, label in graph.nodes(data="label")], records.names))


def read_graphml(text: str) -> EdgeRecords:
    """Nodes are named by their ids."""
    _require_parsable(text, "GraphML", r"<(?:(\w)[^<>]*(?<!/)>|(/))")
    try:
        graph = nx.parse_graphml(text.lstrip(), force_multigraph=True)
    except (nx.NetworkXError, ParseError, RecursionError, KeyError, ValueError) as error:
        raise _damaged("GraphML", error) from None
    return records_from_networkx(graph)


def read_matrix_market(text: str) -> EdgeRecords:
    """Nodes are named by their positions, from 0."""
    data = re.sub(r"(?i)\A\s*%%?MatrixMarket", "%%MatrixMarket", text).encode() + b"\n"
    try:
        rows, columns, entries, *_ = scipy.io.mminfo(io.BytesIO(data))
    except (ValueError, OverflowError) as error:
        raise _damaged("Matrix Market", error) from None
    require_square((rows, columns))
    require_graph_size(rows, entries)
    try:
        matrix = scipy.io.mmread(io.BytesIO(data), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise _damaged("Matrix Market", error) from None
    return records_from_matrix(matrix)


def _require_parsable(text: str, kind: str, brackets: str) -> None:
    """The pattern's first group opens a level, and its second closes one."""
    require_memory(_BYTES_OF_MEMORY_PER_BYTE * len(text), f"Parsing this {kind}", "Save the graph as an edge list.")
    depth = 0
    for bracket in re.finditer(brackets, text):
        depth += (bracket.lastindex == 1) - (bracket.lastindex == 2)
        if depth > MAX_NESTING:
            raise TooLargeError(
                f"The {kind} is nested over {MAX_NESTING} levels deep, which is the limit. Export it without "
                "nested attributes."
            )


def _damaged(kind: str, error: Exception) -> ValueError:
    return ValueError(f"The file is truncated, damaged or not {kind} ({error}). Export or download it again.")
