"""The `Graph` pytree."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
lazy import networkx as nx
lazy from scipy import sparse

from sbmjax.graphs.adjacency import Adjacency
from sbmjax.graphs.pairs import as_pairs, simplify, simplify_traced
from sbmjax.graphs.source import Source, counted
from sbmjax.support.limits import UnsupportedError, require_count, require_graph_size
from sbmjax.support.precision import matmul
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, is_traced, namespace, on_device

# How far a relaxed matrix may stray from symmetry and from [0, 1]: enough for a finite difference, not for a weight.
_RELAXED_SLACK = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A simple undirected graph, as a pytree. Get one from `read_graph`, `as_graph` or `Graph.from_edges`.

    Node names are no part of the pytree, or every graph would compile anew; a graph that comes out of a JAX
    transformation has positions for names.
    """

    adjacency: Adjacency
    matrix: Float[Array, "n n"] | None = None  # relaxed edge values, of which `adjacency` is the rounding
    true_size: Int[Array, ""] | None = None  # set when the last nodes are padding
    status: Int[Array, ""] = field(default_factory=lambda: np.zeros((), np.int32))  # type: ignore[assignment]
    source: Source = field(default_factory=Source)

    @classmethod
    def from_edges(
        cls,
        edges: Int[ArrayLike, "m 2"] | Sequence[Sequence[int]],
        num_nodes: int | None = None,
        *,
        directed: bool = False,
        weights: ArrayLike | None = None,
    ) -> Graph:
        """A graph from pairs of node positions, 0 to n - 1. Self-loops are dropped and repeated edges merged.

        Traced edges need `num_nodes`, and may be padded with self-loops; a position out of range then sets `status`.
        """
        if directed:
            raise direction_error("directed=True was asked for")
        pairs = as_pairs(edges)
        if weights is not None:
            require_unit_weights(weights, "Leave weights= out")
        if num_nodes is None:
            if is_traced(pairs):
                raise ValueError("Traced edges do not say how many nodes there are. Give num_nodes=.")
            num_nodes = max(int(pairs.max()), 0) + 1 if len(pairs) else 0
        num_nodes = require_count(num_nodes, "num_nodes", least=0)
        require_graph_size(num_nodes, len(pairs))
        if is_traced(pairs):
            adjacency, status = simplify_traced(pairs, num_nodes)
            return cls(adjacency, status=status)
        adjacency, source = simplify(pairs, num_nodes)
        return cls(adjacency, source=source)._on_device()

    @classmethod
    def from_dense(cls, matrix: Float[ArrayLike, "n n"]) -> Graph:
        """A relaxed graph: a symmetric matrix of edge values in [0, 1], which gradients reach. Its diagonal is ignored.

        `as_graph` calls this for a traced matrix.
        """
        values = as_array(matrix)
        require_square(values.shape)
        xp = namespace(values)
        values = xp.where(xp.eye(len(values), dtype=bool), 0, values).astype(float)
        valid = xp.all((abs(values - 0.5) <= 0.5 + _RELAXED_SLACK) & (abs(values - values.T) <= _RELAXED_SLACK))
        if not is_traced(valid) and not valid:
            raise ValueError(
                "A relaxed adjacency matrix must be symmetric, with entries in [0, 1] and no NaN. "
                "For a weighted or directed matrix, use as_graph with weight=False or directed=False."
            )
        values = (values + values.T) / 2
        status = xp.where(valid, Status.OK, Status.INVALID_GRAPH).astype(np.int32)
        return cls(Adjacency.from_mask(values > 0.5), values, status=status)._on_device()

    @classmethod
    def stack(cls, graphs: Iterable[Graph]) -> Graph:
        """Graphs padded to one shape and stacked along a new first axis, for `jax.vmap`."""
        graphs = list(graphs)
        if not graphs or not all(isinstance(graph, Graph) for graph in graphs):
            raise TypeError("Graph.stack takes a list of at least one Graph. Convert each with as_graph first.")
        if len({graph.matrix is None for graph in graphs}) > 1:
            raise ValueError("Relaxed and ordinary graphs cannot be stacked together. Make all with Graph.from_dense.")
        size = max(graph.size for graph in graphs)
        num_chunks = max(graph.adjacency.num_chunks for graph in graphs)
        padded = [graph.padded(size, num_chunks) for graph in graphs]
        if all(graph.size == size and graph.true_size is None for graph in graphs):
            padded = [replace(graph, true_size=None) for graph in padded]
        return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *padded)._on_device()

    @property
    def size(self) -> int:
        """The length of arrays that have a row per node: `num_nodes`, plus any padding."""
        return self.adjacency.size

    @property
    def num_nodes(self) -> Any:
        """An int; an array for a padded graph that is traced or stacked."""
        return self.size if self.true_size is None else _as_int(self.true_size)

    @property
    def num_edges(self) -> Any:
        """An int; an array for a graph that is traced or stacked. For a relaxed graph, the sum of its edge values."""
        if self.matrix is not None:
            return self.matrix.sum((-2, -1)) / 2
        return _as_int(as_array(self.adjacency.offsets)[..., -1] // 2)

    @property
    def directed(self) -> bool:
        return False

    @property
    def degrees(self) -> Array:
        return self.adjacency.degrees if self.matrix is None else self.matrix.sum(-1)

    @property
    def node_mask(self) -> Bool[Array, "n"]:
        """False for padding."""
        return jnp.arange(self.size, dtype=jnp.int32) < self.num_nodes

    @property
    def names(self) -> Sequence[Hashable]:
        """The name of each node, in the order that every array follows."""
        return range(self.num_nodes) if self.source.names is None else self.source.names

    def index(self, names: Any) -> Any:
        """The position of one node, or an array of the positions of several, by name."""
        positions = self.source.positions or {name: position for position, name in enumerate(self.names)}
        names = names.tolist() if hasattr(names, "tolist") else names
        try:
            if isinstance(names, Hashable) and names in positions:
                return positions[names]
            if isinstance(names, str) or not isinstance(names, Iterable):
                raise KeyError(names)
            return np.array([positions[name] for name in names], np.int32)
        except KeyError as missing:
            raise KeyError(f"No node is named {missing}. Names look like {self.names[0]!r}; see graph.names.") from None

    def neighbor_sum(self, values: Float[Array, "n *k"]) -> Float[Array, "n *k"]:
        """The adjacency matrix times a vector or matrix."""
        if values.shape[:1] != (self.size,):
            raise ValueError(f"values must have a row for each of the {self.size} nodes; got shape {values.shape}.")
        if self.matrix is None:
            return self.adjacency.neighbor_sum(values)
        values = jnp.asarray(values, jnp.result_type(values, 1.0))
        return matmul(self.matrix.astype(values.dtype), values.reshape(self.size, -1)).reshape(values.shape)

    def padded(self, size: int, num_chunks: int) -> Graph:
        """The same graph in larger arrays. Padded nodes count for nothing."""
        xp = namespace(self)
        matrix = None if self.matrix is None else xp.pad(self.matrix, (0, size - self.size))
        true_size = xp.asarray(self.num_nodes, np.int32)
        return Graph(self.adjacency.padded(size, num_chunks), matrix, true_size, self.status)._on_device()

    def hide(self, pairs: Any) -> Graph:
        raise UnsupportedError("Unobserved pairs are not supported yet: every pair is an edge or a non-edge.")

    def to_scipy(self) -> sparse.csr_array:
        """The symmetric adjacency matrix."""
        require_graph(self)
        size = self.num_nodes
        if self.matrix is not None:
            return sparse.csr_array(np.asarray(self.matrix)[:size, :size])
        adjacency = jax.device_get(self.adjacency)
        columns = adjacency.neighbors.T[adjacency.is_edge.T]
        return sparse.csr_array((np.ones(len(columns)), columns, adjacency.offsets[: size + 1].copy()), (size, size))

    def to_networkx(self) -> nx.Graph:
        """A NetworkX graph with the same names, in the same order."""
        graph, names = nx.Graph(), self.names
        graph.add_nodes_from(names)
        graph.add_edges_from((names[i], names[j]) for i, j in zip(*sparse.triu(self.to_scipy()).coords, strict=True))
        return graph

    def describe(self) -> str:
        """Its size, and what was left out of its source."""
        if self.status.ndim or is_traced(self):
            kind = f"stack of {self.status.shape[0]}" if self.status.ndim else "traced"
            return f"{kind}, up to {counted(self.size, 'node')}"
        problems = [Status(int(self.status)).message] if int(self.status) else []
        sizes = f"{counted(self.num_nodes, 'node')}, {counted(round(self.num_edges), 'edge')}"
        return "; ".join([sizes, *self.source.notes, *problems])

    def __repr__(self) -> str:
        return f"Graph({self.describe()})" if hasattr(self.status, "ndim") else object.__repr__(self)

    def _on_device(self) -> Graph:
        return replace(jax.tree.map(on_device, self), source=self.source)


jax.tree_util.register_dataclass(Graph, ["adjacency", "matrix", "true_size", "status"], [], drop_fields=["source"])


def require_graph(graph: object) -> None:
    """Refuse anything but a single `Graph`."""
    if not isinstance(graph, Graph):
        raise TypeError(f"Expected a Graph, got {type(graph).__name__}. Convert it with as_graph first.")
    if graph.status.ndim:
        raise ValueError("This is a stack of graphs. Map over it with jax.vmap.")


def require_square(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"An adjacency matrix must be square; got shape {shape}. "
            "For an array of pairs of node positions, use Graph.from_edges."
        )
    require_graph_size(shape[0])


def require_unit_weights(weights: ArrayLike, remedy: str) -> None:
    if is_traced(weights) or np.any(np.asarray(weights) != 1):
        raise UnsupportedError(
            f"Weights and counts on edges are not supported yet. {remedy} to treat every edge alike. "
            "For a relaxed matrix with entries in [0, 1], use Graph.from_dense."
        )


def direction_error(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"The graph is directed ({cause}), and directed graphs are not supported yet. "
        "Pass directed=False to treat every arc as an undirected edge."
    )


def _as_int(count: Any) -> Any:
    return count if is_traced(count) or np.ndim(count) else int(count)
