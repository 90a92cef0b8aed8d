"""Pictures of what an estimator learned beyond the labels."""

from typing import Literal

import numpy as np
lazy from matplotlib import ticker
lazy from matplotlib.axes import Axes

from sbmjax.estimators.results.posterior import Posterior
from sbmjax.plot.style import BLUE, COLORS, axes_for, require_posterior
from sbmjax.support.limits import require_count


def num_blocks(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """The posterior of the number of non-empty blocks."""
    require_posterior(posterior)
    probs = np.asarray(posterior.num_blocks_probs)
    return _bars(
        axes_for(ax),
        np.arange(len(probs)),
        probs,
        xlabel="non-empty blocks",
        ylabel="probability",
        title=f"Number of blocks, by {posterior.method}",
    )


def weights(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """The weight of each number of components in a `ModelAveragedGraphon`."""
    require_posterior(posterior)
    found = posterior.graphon
    return _bars(
        axes_for(ax), found.components, found.weights, xlabel="components", ylabel="weight", title="Weights of the fits"
    )


def traces(
    posterior: Posterior, quantity: Literal["log_joint", "num_blocks"] = "log_joint", *, ax: Axes | None = None
) -> Axes:
    """A quantity along each chain of `Gibbs`. Chains that have mixed overlap."""
    require_posterior(posterior)
    if "r_hat" not in posterior.diagnostics:
        raise ValueError(f"{posterior.method} has no chains to trace. Fit with Gibbs().")
    if quantity not in ("log_joint", "num_blocks"):
        raise ValueError(f'quantity must be "log_joint" or "num_blocks"; got {quantity!r}.')
    ax = axes_for(ax)
    for chain, trace in enumerate(np.asarray(posterior.diagnostics[quantity])):
        ax.plot(trace, color=COLORS[chain % len(COLORS)], linewidth=0.8, alpha=0.8)
    ax.set(
        xlabel="draw",
        ylabel=quantity.replace("_", " "),
        title=f"Chains, split R-hat {posterior.diagnostics['r_hat']:.3f}",
    )
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def graphon(
    posterior: Posterior, statistic: Literal["mean", "std"] = "mean", *, resolution: int = 200, ax: Axes | None = None
) -> Axes:
    """The posterior mean of W(u, v), or its standard deviation."""
    require_posterior(posterior)
    if statistic not in ("mean", "std"):
        raise ValueError(f'statistic must be "mean" or "std"; got {statistic!r}.')
    points = (np.arange(require_count(resolution, "resolution")) + 0.5) / resolution
    values, ax = getattr(posterior.graphon, statistic)(points[None], points[:, None]), axes_for(ax)
    ax.figure.colorbar(ax.imshow(values, cmap="viridis", vmin=0, origin="lower", extent=(0, 1, 0, 1)), ax=ax)
    ax.set(
        xlabel="u", ylabel="v", title=f"Graphon: posterior {'mean' if statistic == 'mean' else 'standard deviation'}"
    )
    return ax


def _bars(ax: Axes, counts: np.ndarray, probs: np.ndarray, **texts: str) -> Axes:
    seen = probs > 1e-3
    ax.bar(counts[seen], probs[seen], color=BLUE)
    ax.set(xlim=(max(counts[seen].min() - 2.5, 0.4), counts[seen].max() + 2.5), **texts)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return ax
