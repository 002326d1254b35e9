"""Each plot, drawn once for both formats."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from service.registry.landscapes import Descent
from service.registry.schemas import LandscapeRead

LOG_SCALE_RATIO = 100
MOST_MARKERS = 100
LONGEST_LABEL = 60

matplotlib.rcParams.update(
    {
        # Users' text stays text, and in SVG the viewer's fonts draw it.
        "text.parse_math": False,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
    }
)


def render(draw: Callable[[Axes], None], file_format: str) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(7.2, 4.4), dpi=120, layout="constrained")
        draw(figure.subplots())
        figure.savefig(picture := io.BytesIO(), format=file_format)
    return picture.getvalue()


def _label(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:LONGEST_LABEL]


def losses(axes: Axes, history: Sequence[dict[str, Any]], per: str) -> None:
    marker = "." if len(history) <= MOST_MARKERS else None
    drawn: list[float] = []
    for key, label in (("train_loss", "training"), ("validation_loss", "validation")):
        if points := [(item[per], item[key]) for item in history if item[key] is not None]:
            axes.plot(*zip(*points, strict=True), marker=marker, label=label)
            drawn += [loss for _, loss in points if loss > 0]
    if drawn:
        axes.legend()
        if max(drawn) > LOG_SCALE_RATIO * min(drawn):
            axes.set_yscale("log", nonpositive="mask")
            # The default labels are written as mathematics, which is turned off.
            axes.yaxis.set_major_formatter(LogFormatter())
            axes.yaxis.set_minor_formatter("")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=per, ylabel="loss")


def landscape(axes: Axes, curve: LandscapeRead) -> None:
    axes.plot(curve.weights, np.array(curve.losses, dtype=float))
    if min(curve.weights) <= curve.fitted <= max(curve.weights):
        axes.axvline(curve.fitted, color="C1", linestyle="--", label=f"fitted: {curve.fitted:.6g}")
        axes.legend()
    axes.set(xlabel=f"weight of {_label(curve.feature)}", ylabel="loss")


def descent(axes: Axes, route: Descent) -> None:
    surface = np.array(route.losses)
    # Levels at squared quantiles crowd towards the valley floor, where the path ends.
    levels = np.unique(np.nanquantile(surface, np.linspace(0.08, 0.98, 12) ** 2))
    axes.contour(*route.grids, surface, levels=levels, colors="0.65", linewidths=0.8)
    axes.plot(*route.path, marker=".", markersize=4, linewidth=1, label="path")
    axes.plot(route.path[0][-1], route.path[1][-1], "C1*", markersize=13, label="last")
    axes.grid(visible=False)
    axes.legend()
    axes.set(xlabel=_label(route.names[0]), ylabel=_label(route.names[1]))
