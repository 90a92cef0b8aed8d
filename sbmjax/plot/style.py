"""What all pictures share."""

from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from typing import Any

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from sbmjax.estimators.results.posterior import Posterior
from sbmjax.graphs.graph import require_graph
from sbmjax.support.tracing import require_concrete

# The palette of Okabe and Ito, which readers with any common colour blindness can tell apart.
COLORS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555"
BLUE, VERMILION, GREY = COLORS[0], COLORS[5], "#999999"
MOST_NAMES, _LONGEST_NAME = 40, 18


def axes_for(ax: Axes | None) -> Axes:
    if find_spec("matplotlib") is None:
        raise ModuleNotFoundError(
            "Plots need matplotlib. Install it with: pip install 'sbmjax[plot]'", name="matplotlib"
        )
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def require_posterior(posterior: Any) -> None:
    if not isinstance(posterior, Posterior):
        raise TypeError(f"This plot takes the Posterior that fit returns; got {type(posterior).__name__}.")
    require_concrete(posterior, "A plot")
    require_graph(posterior.graph)


def name_ticks(axis: Any, names: Sequence[Hashable], offset: float = 0) -> None:
    """Users' names stay text: a dollar sign starts no formula."""
    texts = [text if len(text := str(name)) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…" for name in names]
    options = {"fontsize": 7, "rotation": 90 * (axis.axis_name == "x"), "parse_math": False, "usetex": False}
    axis.set_ticks([at + offset for at in range(len(names))], texts, **options)
