"""Pictures of the blocks. Nodes are in order of block, and the surest of each block come first."""

import numpy as np
lazy import networkx as nx
lazy from matplotlib import collections, colors
lazy from matplotlib.axes import Axes
lazy from scipy import sparse

from sbmjax.estimators.results.posterior import Posterior
from sbmjax.plot.style import COLORS, GREY, MOST_NAMES, VERMILION, axes_for, name_ticks, require_posterior

_MOST_CELLS, _MOST_PAIRS_SHOWN, _MOST_BARS = 240, 160, 400
_MOST_BORDERS, _MOST_ARROWS, _LINKS_A_BLOCK = 16, 40, 3
_LABELLED_AREA = 90  # in square points


def adjacency(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """The adjacency matrix, ordered by block. On a large graph each cell is the mean over a run of nodes."""
    order, ax = _order(posterior), axes_for(ax)
    cells = min(len(order), _MOST_CELLS)
    runs = np.argsort(order) * cells // len(order)
    means = _between(posterior, runs) / np.outer(np.bincount(runs), np.bincount(runs))
    plain = cells == len(order) and means.max() <= 1
    norm = colors.PowerNorm(
        1 if plain else 0.5, 0, 1 if plain or not means.any() else np.quantile(means[means > 0], 0.99)
    )
    image = ax.imshow(means, cmap="Greys", norm=norm, extent=(0, len(order), len(order), 0), interpolation="nearest")
    if not plain:
        ax.figure.colorbar(image, ax=ax, label="mean count" if posterior.graph.counted else "density", extend="max")
    return _frame(ax, posterior, order, "Adjacency matrix by block")


def co_membership(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """The probability that two nodes share a block. On a large graph it shows evenly spaced nodes."""
    order, ax = _order(posterior), axes_for(ax)
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_PAIRS_SHOWN)).round().astype(int)]
    together = np.asarray(posterior.same_block(shown[:, None], shown[None]))
    image = ax.imshow(
        together, cmap="Blues", vmin=0, vmax=1, extent=(0, len(order), len(order), 0), interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="probability of the same block")
    return _frame(ax, posterior, order, "Co-membership")


def memberships(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """Each node's block probabilities, as a stacked bar. On a large graph each bar is the mean over a run of nodes."""
    order, ax = _order(posterior), axes_for(ax)
    starts = np.linspace(0, len(order), min(len(order), _MOST_BARS) + 1).round().astype(int)
    means = np.add.reduceat(np.asarray(posterior.membership)[order], starts[:-1]) / np.diff(starts)[:, None]
    tops = means.cumsum(1)
    for block in np.flatnonzero(means.any(0)):
        color = COLORS[block % len(COLORS)] if block < posterior.num_blocks else "#DDDDDD"
        label = block if block < posterior.num_blocks <= len(COLORS) else None
        ax.stairs(
            tops[:, block], starts, baseline=tops[:, block] - means[:, block], fill=True, color=color, label=label
        )
    if posterior.num_blocks <= len(COLORS):
        ax.legend(title="block", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set(xlim=(0, len(order)), ylim=(0, 1), ylabel="probability", xlabel="nodes, by block", title="Memberships")
    if len(order) <= MOST_NAMES:
        name_ticks(ax.xaxis, [posterior.graph.names[node] for node in order], 0.5)
    return ax


def block_graph(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """A disc per block, with area by its size, and each block's strongest links, with width by their edges."""
    require_posterior(posterior)
    ax, labels = axes_for(ax), np.asarray(posterior.labels)[: posterior.graph.num_nodes]
    sizes, edges = np.bincount(labels), _between(posterior, labels)
    np.fill_diagonal(edges, 0)
    strongest = edges >= np.maximum(np.sort(edges)[:, -min(_LINKS_A_BLOCK, len(edges)), None], 1e-9)
    shown = np.where(strongest if posterior.graph.directed else strongest | strongest.T, edges / max(edges.max(), 1), 0)
    places = np.array(
        list(nx.spring_layout(nx.from_numpy_array(np.sqrt(shown + shown.T)), seed=0, k=2 / len(sizes) ** 0.5).values())
    )
    areas = 12 + min(1600, 9000 / len(sizes)) * sizes / sizes.max()
    sources, targets = np.nonzero(shown if posterior.graph.directed else np.triu(shown))
    widths = 0.3 + min(5, 60 / len(sizes)) * shown[sources, targets]
    if posterior.graph.directed and len(sizes) <= _MOST_ARROWS:
        for source, target, width in zip(sources, targets, widths, strict=True):
            style = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.15", "color": GREY, "linewidth": width}
            gaps = {"shrinkA": areas[source] ** 0.5 / 2, "shrinkB": areas[target] ** 0.5 / 2 + 2}
            ax.annotate("", places[target], places[source], arrowprops=style | gaps, zorder=1)
    else:
        lines = np.stack([places[sources], places[targets]], 1)
        ax.add_collection(collections.LineCollection(list(lines), linewidths=widths, colors=GREY, zorder=1))
    ax.scatter(
        places[:, 0],
        places[:, 1],
        s=areas,
        c=[COLORS[block % len(COLORS)] for block in range(len(sizes))],
        edgecolors="white",
        zorder=2,
    )
    for block in np.flatnonzero(areas >= _LABELLED_AREA):
        ax.text(
            places[block, 0],
            places[block, 1],
            str(block),
            ha="center",
            va="center",
            fontsize=8,
            color="white" if block % len(COLORS) in (0, 7) else "black",
        )
    ax.set(title="Block graph", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect="equal")
    ax.set_axis_off()
    return ax


def _order(posterior: Posterior) -> np.ndarray:
    require_posterior(posterior)
    frame = posterior.to_frame()
    return np.lexsort((-frame["probability"].to_numpy(), frame["block"].to_numpy()))


def _between(posterior: Posterior, groups: np.ndarray) -> np.ndarray:
    """The total of the adjacency matrix for each pair of groups."""
    members = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    return (members.T @ posterior.graph.to_scipy() @ members).toarray()


def _frame(ax: Axes, posterior: Posterior, order: np.ndarray, title: str) -> Axes:
    borders = np.cumsum(np.bincount(np.asarray(posterior.labels)[order]))[:-1]
    if len(borders) < _MOST_BORDERS:
        for draw in ax.hlines, ax.vlines:
            draw(borders, 0, len(order), color=VERMILION, linewidth=0.6)
    if len(order) <= MOST_NAMES:
        for axis in ax.xaxis, ax.yaxis:
            name_ticks(axis, [posterior.graph.names[node] for node in order], 0.5)
    else:
        ax.locator_params(nbins=4)
    ax.set(title=title)
    return ax
