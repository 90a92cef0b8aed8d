"""Padding graphs to shared shapes, so that similar graphs share compiled code."""

from sbmjax.graphs.adjacency import round_up
from sbmjax.graphs.graph import Graph

# A fixed grid of shapes would part two graphs of almost the same size whenever a grid line fell between them. So a
# bucket is made to measure, with some room to spare, and serves every later graph that fills enough of it.
_HEADROOM = 1.1
_MOST_WASTE = 1.7
_FREE = 32  # nodes or chunks that cost nothing to speak of

_buckets: list[tuple[int, int]] = []


def pad_to_bucket(graph: Graph) -> Graph:
    """`graph` in the shape of an earlier graph of similar size, if there was one."""
    needed = graph.size, graph.adjacency.num_chunks
    size, num_chunks = (round_up(int(_HEADROOM * length) + _FREE) for length in needed)
    for bucket in _buckets:
        fits = zip(needed, bucket, (size, num_chunks), strict=True)
        if all(least <= room <= _MOST_WASTE * tailored for least, room, tailored in fits):
            return graph.padded(*bucket)
    _buckets.append((size, num_chunks))
    return graph.padded(size, num_chunks)
