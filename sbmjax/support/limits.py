"""Stated limits, and the refusal of requests that could not fit in memory."""

import os
from numbers import Integral
from pathlib import Path
lazy import resource

import jax

# Nodes and edge slots are indexed by int32, with room left for padding.
MAX_NODES = 100_000_000
MAX_EDGES = 400_000_000
MAX_TOTAL_COUNT = 1_000_000_000  # of all edges' counts, whose sums are int32
MAX_FILE_BYTES = 16_000_000_000  # also after decompression
# Graphs seldom compress more than fiftyfold, and a file made to exhaust memory does a thousandfold.
MAX_EXPANSION, ALWAYS_UNPACKED_BYTES = 200, 256_000_000
MAX_NESTING = 64  # levels in GML and GraphML
# Pairs of blocks are indexed by int32, and a search holds two halves of every block.
MAX_BLOCKS = 16_000

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TooLargeError(ValueError, MemoryError):
    """A request is past a stated limit, or needs more memory than the machine has."""


class UnsupportedError(ValueError, NotImplementedError):
    """The input is well formed, but this model, estimator or function cannot work with its kind."""


def require_count(value: object, name: str, *, least: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if getattr(value, "shape", None) == () and not isinstance(value, jax.core.Tracer):
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number that is known before compiling; got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)


def require_graph_size(num_nodes: int, num_edges: float = 0) -> None:
    """Refuse a graph with no nodes, or one too large to hold."""
    if num_nodes < 1:
        raise ValueError("The graph has no nodes. Give it at least one.")
    for count, limit, what in (num_nodes, MAX_NODES, "nodes"), (num_edges, MAX_EDGES, "edges"):
        if count > limit:
            raise TooLargeError(
                f"A graph of {count:,.0f} {what} is too large to hold in memory: the limit is {limit:,}. "
                "Use a smaller or sparser graph."
            )
    require_memory(
        40 * num_nodes + 120 * num_edges,
        f"A graph of {num_nodes:,} nodes and {num_edges:,.0f} edges",
        "Use a smaller or sparser graph.",
    )


def require_memory(num_bytes: float, request: str, remedy: str) -> None:
    """Refuse, before anything is allocated, a request for more memory than there is."""
    available = _memory_size()
    if num_bytes > available:
        raise TooLargeError(
            f"{request} is too large: it needs about {num_bytes / 1e9:,.1f} GB of memory, "
            f"and this machine has {available / 1e9:,.1f} GB. {remedy}"
        )


def _memory_size() -> float:
    if not hasattr(os, "sysconf"):  # Windows does not say, so only absurd requests are refused there.
        return 1e12
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    caps = resource.getrlimit(resource.RLIMIT_AS)[0], int(container) if container.isdigit() else -1
    return min([physical, *(cap for cap in caps if cap > 0)])
