"""`read_graph`: opening a file and handing it to the reader for its format."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import IO, Any
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy import zlib
lazy from compression import zstd

from sbmjax.graphs.files.edge_list import Column, read_edge_list
from sbmjax.graphs.files.formats import read_gml, read_graphml, read_matrix_market
from sbmjax.graphs.files.pajek import read_pajek
from sbmjax.graphs.graph import Graph
from sbmjax.graphs.records import EdgeRecords, Weight
from sbmjax.support.limits import (
    ALWAYS_UNPACKED_BYTES,
    MAX_EXPANSION,
    MAX_FILE_BYTES,
    TooLargeError,
    UnsupportedError,
    require_memory,
)

# A format is known by how its files begin, or failing that by its suffixes. Anything else is an edge list.
_FORMATS: list[tuple[str, tuple[str, ...], Callable[[str], EdgeRecords]]] = [
    (r"\A\s*%%?MatrixMarket", (".mtx", ".mm"), read_matrix_market),
    (r"\A\s*<(\?xml|graphml|!--)", (".graphml",), read_graphml),
    (r"^\s*\*vertices\s", (".net", ".paj"), read_pajek),
    (r"^\s*graph\s*\[", (".gml",), read_gml),
]
_BYTES_OF_MEMORY_PER_BYTE = 8
# By suffix: how to open the stream, and what damage to it raises. Each module is imported only when it is needed.
_PACKED: dict[str, Callable[[], tuple[Callable[[IO[bytes]], Any], type[Exception]]]] = {
    ".gz": lambda: (gzip.open, zlib.error),
    ".bz2": lambda: (bz2.open, OSError),
    ".xz": lambda: (lzma.open, lzma.LZMAError),
    ".zst": lambda: (zstd.open, zstd.ZstdError),
    ".zip": lambda: (_open_only_member, zipfile.BadZipFile),
}


def read_graph(
    path: str | os.PathLike[str],
    *,
    directed: bool | None = None,
    weight: Weight = None,
    header: bool | None = None,
    source: Column | None = None,
    target: Column | None = None,
    nodes: Iterable[Hashable] | None = None,
) -> Graph:
    """Read an edge list, or a GML, GraphML, Pajek or Matrix Market file: UTF-8, and compressed or not.

    Args:
        directed: As in `as_graph`. An edge list is undirected unless asked.
        weight: As in `as_graph`.
        header: Whether an edge list's first row names its columns. Needed only where the file cannot tell.
        source: The column of an edge list that holds one end, by name or by position from 0.
        target: That of the other end.
        nodes: The names of all nodes, isolated ones too, in the order wanted.
    """
    path = Path(path)
    data, suffixes = _unpacked(path), [suffix.lower() for suffix in path.suffixes[-2:]]
    try:
        if not data.isascii():
            data = data.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it again as UTF-8.") from None
    try:
        verbatim = path.is_file() and path.suffix.lower() not in _PACKED and b"\r" not in data
        records = _parse(data, path.absolute() if verbatim else None, suffixes, header, source, target)
        return (records if nodes is None else records.over_nodes(nodes)).to_graph(directed=directed, weight=weight)
    except ValueError as error:
        kind = type(error) if isinstance(error, UnsupportedError | MemoryError) else ValueError
        raise kind(f"{path}: {error}") from None


def _parse(
    data: bytes,
    file: Path | None,
    suffixes: list[str],
    header: bool | None,
    source: Column | None,
    target: Column | None,
) -> EdgeRecords:
    if not data or data.isspace():
        raise ValueError("The file is empty, so the graph has no nodes.")
    if b"\0" in data:
        raise ValueError("The file is binary, or text that is not UTF-8. Save it as UTF-8 text, such as CSV.")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    opening = data[:10_000].decode(errors="ignore")
    by_start = (read for start, _, read in _FORMATS if re.search(start, opening, re.IGNORECASE | re.MULTILINE))
    by_suffix = (read for _, usual, read in _FORMATS if set(usual) & set(suffixes))
    if (read := next(by_start, None) or next(by_suffix, None)) is None:
        return read_edge_list(data, file, header=header, source=source, target=target)
    if (header, source, target) != (None, None, None):
        raise ValueError("header=, source= and target= are for edge lists, and this file is none. Leave them out.")
    return read(data.decode())


def _unpacked(path: Path) -> bytes:
    stored = path.stat().st_size
    limit = min(MAX_FILE_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * stored))

    def require_room(size: int) -> None:
        if size > limit:
            remedy = "Use a smaller graph." if limit == MAX_FILE_BYTES else "If it is a graph, decompress it first."
            raise TooLargeError(
                f"{path} is too large: it holds over {limit / 1e6:,.0f} MB of text, the limit for it. {remedy}"
            )
        require_memory(_BYTES_OF_MEMORY_PER_BYTE * size, f"Reading {path}", "Use a smaller graph.")

    require_room(stored)
    if path.suffix.lower() not in _PACKED:
        return path.read_bytes()
    opener, failure = _PACKED[path.suffix.lower()]()
    data = bytearray()
    with path.open("rb") as packed:
        try:
            with opener(packed) as stream:
                while piece := stream.read(1 << 24):
                    require_room(len(data) + len(piece))
                    data += piece
        except (EOFError, OSError, zlib.error, failure) as error:
            raise ValueError(f"{path} is truncated, damaged or not compressed as its name says: {error}.") from None
    return bytes(data)


def _open_only_member(packed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise ValueError(
            f"The archive holds {len(members)} files ({', '.join(members[:5])}). Extract the graph's file."
        )
    return archive.open(members[0])
