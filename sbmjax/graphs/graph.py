"""The `Graph` pytree."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped
lazy import networkx as nx
lazy from scipy import sparse

from sbmjax.graphs.adjacency import Adjacency, Weights
from sbmjax.graphs.marks import Marks
from sbmjax.graphs.pairs import as_counts, as_pairs, checked, mark, simplify
from sbmjax.graphs.source import Source, counted
from sbmjax.support.limits import UnsupportedError, require_count, require_graph_size
from sbmjax.support.precision import matmul
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, is_traced, namespace, on_device

# How far a relaxed matrix may stray from symmetry and from [0, 1]: enough for a finite difference, not for a weight.
_RELAXED_SLACK = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph without loops, as a pytree. Get one from `read_graph`, `as_graph` or `Graph.from_edges`.

    Node names are no part of the pytree, or every graph would compile anew; a graph that comes out of a JAX
    transformation has positions for names.
    """

    adjacency: Adjacency
    matrix: Float[Array, "n n"] | None = None  # relaxed edge values, of which `adjacency` is the rounding
    true_size: Int[Array, ""] | None = None  # set when the last nodes are padding
    status: Int[Array, ""] = field(default_factory=lambda: np.zeros((), np.int32))  # type: ignore[assignment]
    marks: Marks | None = None  # None for a simple, undirected, fully observed graph
    mesh: Mesh | None = None  # the devices that its nodes are spread over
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

        `weights` are counts, and those of repeated edges add up. Traced edges need `num_nodes`, and may be padded with
        self-loops; a position out of range then sets `status`.
        """
        pairs = as_pairs(edges)
        if num_nodes is None:
            if is_traced(pairs):
                raise ValueError("Traced edges do not say how many nodes there are. Give num_nodes=.")
            num_nodes = max(int(pairs.max()), 0) + 1 if len(pairs) else 0
        num_nodes = require_count(num_nodes, "num_nodes", least=0)
        require_graph_size(num_nodes, len(pairs))
        pairs, valid = checked(pairs, num_nodes)
        if weights is None and not directed:
            graph = cls(simplify(pairs, num_nodes), status=_status(valid))
        else:
            counts = np.ones(len(pairs), np.int32) if weights is None else as_counts(weights, len(pairs))
            adjacency, marks = mark(pairs, counts, None, num_nodes, directed=directed, counted=weights is not None)
            graph = cls(adjacency, status=_status(valid & (counts >= 0).all()), marks=marks)
            if not is_traced(marks):
                pairs = pairs[counts > 0]
                if marks.values.max() <= 1:  # no count is left that a Bernoulli model could not take
                    graph = replace(graph, marks=replace(marks, counted=False) if directed else None)
        if is_traced(graph):
            return graph._on_device()
        loops = int(np.count_nonzero(pairs[:, 0] == pairs[:, 1]))
        source = Source(self_loops=loops, repeats=len(pairs) - loops - graph.num_edges)
        return replace(graph, source=source)._on_device()

    @classmethod
    def from_dense(cls, matrix: Float[ArrayLike, "n n"], *, directed: bool = False) -> Graph:
        """A relaxed graph: a matrix of edge values in [0, 1], which gradients reach. Its diagonal is ignored.

        `as_graph` calls this for a traced matrix.
        """
        values = as_array(matrix)
        require_square(values.shape)
        xp = namespace(values)
        values = xp.where(xp.eye(len(values), dtype=bool), 0, values).astype(float)
        symmetric = directed | (abs(values - values.T) <= _RELAXED_SLACK)
        valid = xp.all((abs(values - 0.5) <= 0.5 + _RELAXED_SLACK) & symmetric)
        if not is_traced(valid) and not valid:
            raise ValueError(
                "A relaxed adjacency matrix must have entries in [0, 1] and no NaN, and be symmetric unless "
                "directed=True. For a matrix of counts, use as_graph with weight=True."
            )
        values = values if directed else (values + values.T) / 2
        linked = values > 0.5
        adjacency, marks = Adjacency.from_mask(linked | linked.T), None
        if directed:
            sides = xp.stack([side[adjacency.owners[None], adjacency.neighbors] for side in (linked, linked.T)])
            marks = Marks.of(sides, None, adjacency.owners, len(values), counted=False)
        return cls(adjacency, values, status=_status(valid), marks=marks)._on_device()

    @classmethod
    def stack(cls, graphs: Iterable[Graph]) -> Graph:
        """Graphs padded to one shape and stacked along a new first axis, for `jax.vmap`."""
        graphs = list(graphs)
        if not graphs or not all(isinstance(graph, Graph) for graph in graphs):
            raise TypeError("Graph.stack takes a list of at least one Graph. Convert each with as_graph first.")
        if len({graph.matrix is None for graph in graphs}) > 1:
            raise ValueError("Relaxed and ordinary graphs cannot be stacked together. Make all with Graph.from_dense.")
        if len({graph.directed for graph in graphs}) > 1:
            raise ValueError("Directed and undirected graphs cannot be stacked together. Convert all alike.")
        if any(graph.marks is not None for graph in graphs):
            kinds = {"counted": any(g.counted for g in graphs), "hiding": any(g.hiding for g in graphs)}
            graphs = [graph._marked(**kinds) for graph in graphs]
        size = max(graph.size for graph in graphs)
        alike = all(graph.size == size and graph.true_size is None for graph in graphs)
        num_chunks = max(graph.adjacency.num_chunks for graph in graphs)
        padded = [graph._padded(None if alike else size, num_chunks) for graph in graphs]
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
        """The linked pairs: an int, or an array if traced or stacked. For a relaxed graph, its edge values' sum."""
        return self._total(0)

    @property
    def total_count(self) -> Any:
        """The sum of all edges' counts."""
        return self._total(1)

    @property
    def num_hidden(self) -> Any:
        """The unobserved pairs."""
        return self._total(2) if self.hiding else 0

    @property
    def directed(self) -> bool:
        return self.marks is not None and self.marks.values.shape[-3] == 2

    @property
    def counted(self) -> bool:
        """Whether an edge may have a count above 1."""
        return self.marks is not None and self.marks.counted

    @property
    def hiding(self) -> bool:
        """Whether some pairs may be unobserved."""
        return self.marks is not None and self.marks.hidden is not None

    @property
    def degrees(self) -> Array:
        """Each node's edges, with their counts; in a directed graph, those out and those in together."""
        if self.marks is None and self.matrix is None:
            return self.adjacency.degrees
        return self.side_degrees.sum(-1, dtype=self.side_degrees.dtype)

    @property
    def side_degrees(self) -> Shaped[Array, "n side"]:
        """A column of degrees; or for a directed graph two, out and in."""
        if self.matrix is None:
            return self.rounded_degrees
        return jnp.stack([self.matrix.sum(axis) for axis in (-1, -2)[: 1 + self.directed]], -1)

    @property
    def rounded_degrees(self) -> Int[Array, "n side"]:
        """`side_degrees`, with a relaxed graph's edges rounded."""
        return self.adjacency.degrees[..., None] if self.marks is None else self.marks.degrees

    @property
    def sides(self) -> list[Weights]:
        """The values of the slots: of edges, or of arcs out and arcs in."""
        return [None] if self.marks is None else list(self.marks.values)

    @property
    def hidden_sides(self) -> list[Weights]:
        """The same for hidden pairs; nothing if there are none."""
        return [] if self.marks is None or self.marks.hidden is None else list(self.marks.hidden)

    @property
    def channels(self) -> list[Weights]:
        """All the kinds of neighbour that a model's kernel sums over."""
        return self.sides + self.hidden_sides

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
            return self.adjacency.neighbor_sum(values, self.sides[0])
        values = jnp.asarray(values, jnp.result_type(values, 1.0))
        return matmul(self.matrix.astype(values.dtype), values.reshape(self.size, -1)).reshape(values.shape)

    def padded(self, size: int | None, num_chunks: int) -> Graph:
        """The same graph in larger arrays, with `size` nodes if that is given. Padded nodes count for nothing."""
        return self._padded(size, num_chunks)._on_device()

    def renumbered(self, order: Int[Array, "n"]) -> Graph:
        """With node `order[i]` as node i, for sums over neighbours only. Relaxed edges are rounded."""
        (adjacency, chunks), marks = self.adjacency.renumbered(order), self.marks
        if marks is not None:
            values, hidden = jax.tree.map(lambda slots: slots[..., chunks], (marks.values, marks.hidden))
            marks = replace(marks, values=values, hidden=hidden, degrees=marks.degrees[order])
        return Graph(adjacency, None, self.true_size, self.status, marks)

    def hide(self, pairs: Int[ArrayLike, "h 2"] | Sequence[Sequence[int]]) -> Graph:
        """The same graph with these pairs of node positions unobserved: neither edges nor non-edges.

        `graph.index` gives positions. In a directed graph, the pair (i, j) is the arc from i to j alone.
        """
        require_graph(self)
        if self.matrix is not None:
            raise UnsupportedError("Pairs of a relaxed graph cannot be hidden. Use as_graph on a concrete matrix.")
        new, valid = checked(as_pairs(pairs), self.num_nodes)
        old, values, hidden = self.arcs()
        require_graph_size(self.size, len(new) + (0 if is_traced(self) else self.num_edges))
        xp = namespace(new, old)
        if not self.directed:  # each pair once
            values, hidden = (column * (old[:, 0] < old[:, 1]) for column in (values, hidden))
        rows = (
            xp.concatenate([old, new]),
            xp.pad(values, (0, len(new))),
            xp.pad(hidden, (0, len(new)), constant_values=1),
        )
        adjacency, marks = mark(*rows, self.size, directed=self.directed, counted=self.counted)
        if not is_traced(marks):  # or a hidden count would show in which models the graph allows
            marks = replace(marks, counted=bool(marks.values.max() > 1))
        status = xp.where(valid, self.status, Status.INVALID_GRAPH).astype(np.int32)
        return replace(self, adjacency=adjacency, marks=marks, status=status)._on_device()

    def arcs(self) -> tuple[Any, Any, Any]:
        """For every slot, in order of source: its pair of nodes, its value, and whether it is hidden."""
        graph = self._marked(counted=self.counted, hiding=True)
        neighbors, owners, values, hidden = map(
            as_array,
            (graph.adjacency.neighbors, graph.adjacency.owners, graph.marks.values, graph.marks.hidden),  # type: ignore[union-attr]
        )
        pairs = namespace(graph).stack([owners.repeat(len(neighbors)), neighbors.T.ravel()], 1)
        return pairs, values[0].T.ravel(), hidden[0].T.ravel() > 0

    def to_scipy(self) -> sparse.csr_array:
        """The adjacency matrix, with counts. Hidden pairs have no entry."""
        require_graph(self)
        size = self.num_nodes
        if self.matrix is not None:
            return sparse.csr_array(np.asarray(self.matrix)[:size, :size])
        adjacency = jax.device_get(self.adjacency)
        slots = adjacency.is_edge.T
        columns = adjacency.neighbors.T[slots]
        values = np.ones(len(columns)) if self.marks is None else np.asarray(self.marks.values, float)[0].T[slots]
        matrix = sparse.csr_array((values, columns, adjacency.offsets[: size + 1].copy()), (size, size))
        matrix.eliminate_zeros()
        return matrix

    def to_networkx(self) -> nx.Graph:
        """A NetworkX graph with the same names, in the same order, and with any counts as `weight`."""
        graph, names = nx.DiGraph() if self.directed else nx.Graph(), self.names
        graph.add_nodes_from(names)
        entries = self.to_scipy().tocoo() if self.directed else sparse.triu(self.to_scipy())
        graph.add_edges_from(
            (names[i], names[j], {"weight": int(count)} if self.counted else {})
            for i, j, count in zip(*entries.coords, entries.data, strict=True)
        )
        return graph

    def describe(self) -> str:
        """Its size, and what was left out of its source."""
        if self.status.ndim or is_traced(self):
            kind = f"stack of {self.status.shape[0]}" if self.status.ndim else "traced"
            return f"{kind}, up to {counted(self.size, 'node')}"
        problems = [Status(int(self.status)).message] if int(self.status) else []
        edges = counted(round(float(self.num_edges)), "directed edge" if self.directed else "edge")
        sizes = f"{counted(self.num_nodes, 'node')}, {edges}"
        sizes += f" with counts that total {self.total_count:,}" if self.counted else ""
        sizes += f", {counted(self.num_hidden, 'pair')} hidden" if self.hiding else ""
        return "; ".join([sizes, *self.source.notes, *problems])

    def __repr__(self) -> str:
        return f"Graph({self.describe()})" if hasattr(self.status, "ndim") else object.__repr__(self)

    def _total(self, which: int) -> Any:
        directions = 1 if self.directed else 2
        if self.matrix is not None:
            return self.matrix.sum((-2, -1)) / directions
        totals, at = (self.adjacency.offsets, -1) if self.marks is None else (self.marks.totals, which)
        return _as_int(as_array(totals)[..., at] // directions)

    def _marked(self, *, counted: bool, hiding: bool) -> Graph:
        """The same graph, with marks that have room for counts and hidden pairs if asked."""
        adjacency, marks = jax.tree.map(as_array, self.adjacency), self.marks
        marks = marks or Marks.of(adjacency.is_edge[None], None, adjacency.owners, self.size, counted=False)
        hidden: Any = np.zeros(marks.values.shape, np.int32) if hiding and marks.hidden is None else marks.hidden
        return replace(self, marks=replace(marks, hidden=hidden, counted=counted))

    def _padded(self, size: int | None, num_chunks: int) -> Graph:
        xp = namespace(self)
        size, true_size = (self.size, self.true_size) if size is None else (size, xp.asarray(self.num_nodes, np.int32))
        matrix = None if self.matrix is None else xp.pad(self.matrix, (0, size - self.size))
        marks = None if self.marks is None else self.marks.padded(size, num_chunks)
        return Graph(self.adjacency.padded(size, num_chunks), matrix, true_size, self.status, marks)

    def _on_device(self) -> Graph:
        return replace(jax.tree.map(on_device, self), source=self.source)


jax.tree_util.register_dataclass(
    Graph, ["adjacency", "matrix", "true_size", "status", "marks"], ["mesh"], drop_fields=["source"]
)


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


def require_simple(graph: Graph, user: str, *, counts: bool = False, hidden: bool = False) -> None:
    """Refuse direction, and unless they are allowed, counts and hidden pairs."""
    require_graph(graph)
    if graph.directed:
        raise UnsupportedError(f"{user} needs an undirected graph. Read or convert it with directed=False.")
    if graph.counted and not counts:
        raise UnsupportedError(f"{user} takes no counts on edges. Read or convert the graph with weight=False.")
    if graph.hiding and not hidden:
        raise UnsupportedError(f"{user} needs every pair to be observed. Use the graph from before hide.")


def require_unpadded(graph: Graph, user: str) -> None:
    if graph.true_size is not None:
        raise UnsupportedError(f"{user} needs the true number of nodes. Stack only graphs that have the same number.")


def _status(valid: Any) -> Any:
    return namespace(valid).where(valid, Status.OK, Status.INVALID_GRAPH).astype(np.int32)


def _as_int(count: Any) -> Any:
    return count if is_traced(count) or np.ndim(count) else int(count)
