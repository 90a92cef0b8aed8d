"""Pictures of checks: of a fit against its graph, and of error rates against their bounds."""

import numpy as np
lazy import pandas as pd
lazy from matplotlib import ticker
lazy from matplotlib.axes import Axes

from sbmjax.plot.style import BLUE, COLORS, GREY, VERMILION, axes_for
from sbmjax.theory.verification import Verification

_MARKERS = "osD^vPX"


def fit_check(check: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """What `check_fit` returns: each observed value and predictive range, as a multiple of the predictive median."""
    if not isinstance(check, pd.DataFrame) or "within" not in check:
        raise TypeError("fit_check takes the table that check_fit(posterior, key=key) returns.")
    ax, rows, within = axes_for(ax), np.arange(len(check)), check["within"].to_numpy()
    values = check[["observed", "low", "median", "high"]].to_numpy().T
    values = values + np.where(check.index == "clustering", 1e-4, 0.5) * (values == 0).any(
        0
    )  # a logarithm needs no zeros
    observed, low, _, high = values / values[2]
    ax.hlines(rows, low, high, color=GREY, linewidth=6, label="predictive range")
    ax.scatter(observed[within], rows[within], color=BLUE, zorder=3, label="observed, within")
    ax.scatter(observed[~within], rows[~within], color=VERMILION, marker="X", zorder=3, label="observed, outside")
    ax.set_yticks(rows, check.index)
    ax.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), xlabel="multiple of the predictive median", title="Fit check")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.xaxis.set_major_locator(
        ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if np.ptp(np.log10(ax.get_xlim())) < 1.5 else (1,))
    )
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False, fontsize=8)
    return ax


def verification(report: Verification, *, ax: Axes | None = None) -> Axes:
    """What `theory.verify` returns: rates with their intervals, and bounds. A rate of 0 shows only its limit."""
    if not isinstance(report, Verification):
        raise TypeError("verification takes what theory.verify returns.")
    ax, frame = axes_for(ax), report.to_frame()
    floor, sizes = 0.1 / frame["replicates"].max(), np.unique(frame["num_nodes"])
    spacing = np.diff(sizes).min() / 20 if len(sizes) > 1 else 0.05
    for number, (quantity, rows) in enumerate(frame.groupby("quantity", sort=False)):
        at, color, seen = (
            rows["num_nodes"] + (number - 3) * spacing,
            COLORS[number if number < 6 else 7],
            rows["rate"] > floor,
        )
        ax.plot(
            at, np.maximum(rows["bound"], floor), color=color, linestyle="--", linewidth=1, marker="_", markersize=12
        )
        ax.vlines(at, np.maximum(rows["low"], floor), rows["high"], color=color, linewidth=1)
        ax.scatter(at[seen], rows["rate"][seen], color=color, marker=_MARKERS[number], s=22, label=quantity)
    verdict = "no rate exceeds its bound" if report.holds else "some rates exceed their bounds"
    ax.set(
        yscale="log",
        ylim=(floor, 1.3),
        xticks=sizes,
        xlabel="nodes",
        ylabel="rate (points) and bound (dashes)",
        title=f"Verification: {verdict}",
    )
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False, fontsize=8)
    return ax
