"""Random graphs that are exchangeable with an observed one under a null hypothesis, and a statistic to rank them by.

A batch of graphs is an array of edges, of shape (graphs, m, 2).
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
lazy from scipy import sparse

type Edges = Int[np.ndarray, "m 2"]
type Batch = Int[np.ndarray, "graphs m 2"]

_LANCZOS_STEPS = 24
_ENTRIES_A_BATCH = 1_000_000


def p_value(
    edges: Edges,
    size: int,
    draw: Callable[[int], Batch],
    replicates: int,
    rng: np.random.Generator,
    labels: np.ndarray | None = None,
) -> tuple[float, float]:
    """S7: the share of the graphs, the observed one included, whose statistic reaches its own; and that statistic."""
    observed = structure(edges[None], size, rng, labels)[0]
    batch = max(1, _ENTRIES_A_BATCH // (len(edges) + size))
    counts = (min(batch, replicates - first) for first in range(0, replicates, batch))
    reached = sum(int(np.sum(structure(draw(count), size, rng, labels) >= observed - 1e-9)) for count in counts)
    return (1 + reached) / (1 + replicates), float(observed)


def scattered(edges: Edges, labels: Int[np.ndarray, "n"], rng: np.random.Generator) -> Callable[[int], Batch]:
    """As many edges inside blocks, and as many between, at random: the planted model given its sufficient counts."""
    order = np.argsort(labels, kind="stable")
    places, block_ends = np.arange(len(labels)), np.cumsum(np.bincount(labels))[labels[order]]
    inside = int(np.sum(labels[edges[:, 0]] == labels[edges[:, 1]]))
    # Each place has a run of later places in its own block, and then a run in other blocks.
    runs = [(inside, places + 1, block_ends - places - 1), (len(edges) - inside, block_ends, len(labels) - block_ends)]

    def some(graphs: int, count: int, firsts: np.ndarray, lengths: np.ndarray) -> Batch:
        ends = np.cumsum(lengths)
        ranks = np.sort([rng.choice(ends[-1], count, replace=False, shuffle=False) for _ in range(graphs)]).astype(int)
        rows = np.searchsorted(ends, ranks, "right")
        return order[np.stack([rows, firsts[rows] + ranks - (ends - lengths)[rows]], -1)]

    return lambda graphs: np.concatenate([some(graphs, *run) for run in runs], 1)


def rewired(edges: Edges, size: int, rng: np.random.Generator) -> Callable[[int], Batch]:
    """Graphs with the same degrees, each as many reversible steps from a common hub as the observed one is.

    They are then exchangeable with it however little the steps mix (Besag and Clifford, "Generalized Monte Carlo
    significance tests").
    """
    degrees, arcs = np.bincount(edges.ravel()).astype(float), max(2 * len(edges), 1)
    crowding = min(((degrees**2).sum() / arcs) ** 2 / arcs, 0.5)  # about the chance that a new edge is there already
    rounds = math.ceil(4 * math.exp(3 * crowding) / (1 - crowding) ** 2)

    def walk(batch: Batch) -> Batch:
        for _ in range(rounds):
            batch = _swapped(batch, size, rng)
        return batch

    hub = walk(edges[None].astype(np.int64))
    return lambda graphs: walk(hub.repeat(graphs, 0))


def _swapped(batch: Batch, size: int, rng: np.random.Generator) -> Batch:
    """Pair up the edges at random, and let every pair trade ends if its four edges, old and new, occur nowhere else.

    Trading keeps the list of all old and new edges as it is, so the same pairing undoes the step: it is symmetric.
    """
    graphs, count = batch.shape[:2]
    codes = rng.permuted(batch[..., 0] * size + batch[..., 1], axis=1)
    first, second = np.divmod(codes, size)
    first, second = np.where(rng.random(codes.shape) < 0.5, (first, second), (second, first))
    partners = np.minimum(np.arange(count) ^ 1, count - 1)  # an odd one out is its own, and so never trades
    ends = np.concatenate([second, second[:, partners]], 1)
    keys = np.minimum(np.tile(first, 2), ends) * size + np.maximum(np.tile(first, 2), ends)
    order = np.argsort(keys, axis=1)
    repeats = np.diff(np.take_along_axis(keys, order, 1)) == 0
    clashes = np.empty(keys.shape, bool)
    np.put_along_axis(clashes, order, np.pad(repeats, ((0, 0), (1, 0))) | np.pad(repeats, ((0, 0), (0, 1))), 1)
    blocked = clashes.reshape(graphs, 2, count).any(1) | (first == second[:, partners])
    return np.stack([first, np.where(blocked | blocked[:, partners], second, second[:, partners])], -1)


def structure(
    batch: Batch, size: int, rng: np.random.Generator, labels: np.ndarray | None
) -> Float[np.ndarray, "graphs"]:
    """The largest eigenvalue, in size, of what is left of each adjacency matrix once its degrees are accounted for.

    With `labels`, it is once a planted partition with those blocks is. All graphs share one block-diagonal matrix.
    """
    graphs, count = batch.shape[:2]
    nodes = (batch + size * np.arange(graphs)[:, None, None]).reshape(-1, 2)
    matrix = sparse.coo_array(
        (np.ones(nodes.size), (nodes.ravel(), nodes[:, ::-1].ravel())), (graphs * size,) * 2
    ).tocsr()
    degrees = np.diff(matrix.indptr).reshape(graphs, size).astype(float)
    scale = 1 / np.sqrt((degrees if labels is None else 0) + 2 * count / size + 1e-9)
    expected = _by_degree(degrees) if labels is None else _by_block(batch[0], labels)

    vector = rng.standard_normal((graphs, size))
    vector, earlier = vector / np.linalg.norm(vector, axis=1, keepdims=True), np.zeros_like(vector)
    tridiagonal, length = np.zeros((graphs, _LANCZOS_STEPS + 1, _LANCZOS_STEPS)), np.zeros((graphs, 1))
    for step in range(min(_LANCZOS_STEPS, size)):
        scaled = scale * vector
        image = scale * ((matrix @ scaled.ravel()).reshape(graphs, size) - expected(scaled)) - length * earlier
        tridiagonal[:, step, step] = np.vecdot(image, vector)
        image -= tridiagonal[:, step, step, None] * vector
        tridiagonal[:, step + 1, step] = np.linalg.norm(image, axis=1)
        length = tridiagonal[:, step + 1, step, None]
        vector, earlier = np.where(length > 1e-7, image / np.maximum(length, 1e-7), 0), vector
    return np.abs(np.linalg.eigvalsh(tridiagonal[:, :-1])).max(1)


def _by_degree(degrees: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda vectors: degrees * (np.vecdot(degrees, vectors) / max(degrees[0].sum(), 1))[:, None]


def _by_block(edges: Edges, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    members = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    inside, pairs = np.sum(labels[edges[:, 0]] == labels[edges[:, 1]]), np.sum(np.bincount(labels) ** 2.0)
    p, q = 2 * inside / pairs, 2 * (len(edges) - inside) / max(len(labels) ** 2 - pairs, 1)
    return lambda vectors: q * vectors.sum(1, keepdims=True) + (p - q) * (vectors @ members)[:, labels]
