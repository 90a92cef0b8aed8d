"""Padding graphs to shared shapes, so that similar graphs share compiled code."""

from sbmjax.graphs.adjacency import round_up
from sbmjax.graphs.graph import Graph

# A fixed grid of shapes would part two graphs of almost the same size whenever a grid line fell between them. So a
# bucket is made to measure, with some room to spare, and serves every later graph that fills enough of it.
_HEADROOM = 1.1
_MOST_WASTE = 1.7
_FREE = 32  # nodes or chunks that cost nothing to speak of

_buckets: list[tuple[int, ...]] = []


def pad_to_bucket(graph: Graph, *, nodes: bool = True) -> Graph:
    """`graph` in the shape of an earlier graph of similar size, if there was one. Without `nodes`, only edges are."""
    needed = graph.size, graph.adjacency.num_chunks
    tailored = tuple(round_up(int(_HEADROOM * length) + _FREE) for length in needed)

    def fits(bucket: tuple[int, ...]) -> bool:
        return all(
            least <= room <= _MOST_WASTE * own for least, room, own in zip(needed, bucket, tailored, strict=True)
        )

    if (bucket := next(filter(fits, _buckets), None)) is None:
        _buckets.append(bucket := tailored)
    return graph.padded(bucket[0] if nodes else None, bucket[1])
