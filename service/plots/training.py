"""Drawing how a model was trained: losses, landscapes and descent paths."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from service.plots.canvas import Canvas
from service.plots.landscapes import Descent
from service.plots.schemas import LossPlot
from service.registry.schemas import LandscapeRead

LOG_SCALE_RATIO = 100
MOST_MARKERS = 60
# Beyond these, the axis's own margins and ticks overflow.
SMALLEST, LARGEST = 1e-290, 1e290


class Run(NamedTuple):
    label: str
    history: list[dict[str, Any]]
    measure: str
    """What its loss is of."""


def losses(canvas: Canvas, run: Run, query: LossPlot) -> None:
    curves = (("train_loss", "training", "C0"), ("validation_loss", "validation", "C1"))
    entries = [
        (line, name)
        for key, name, color in curves
        if (line := _curve(canvas, run, query.per, key, color=color))
    ]
    if entries:
        canvas.legend(entries)
    _frame_losses(canvas, [run], query)


def overlay(canvas: Canvas, runs: list[Run], query: LossPlot) -> None:
    lines, labels, validated = [], [], False
    for index, run in enumerate(runs):
        color = f"C{index}"
        line = _curve(canvas, run, query.per, "train_loss", color=color)
        lines.append(line or canvas.axes.plot([], [], color=color)[0])
        labels.append(canvas.label(run.label, 0.7))
        if _curve(canvas, run, query.per, "validation_loss", color=color, ls="--", lw=1.2):
            validated = True
    canvas.set_height(max(0.5 * canvas.width, 300) + 18 * len(runs))
    # Below the axes, since long labels would hide the curves.
    below = offset_copy(canvas.axes.transAxes, canvas.figure, y=-30, units="points")
    entries = list(zip(lines, labels, strict=True))
    canvas.legend(entries, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below)
    if validated:
        canvas.note("Solid lines are training, and dashed ones validation.")
    if len({run.measure for run in runs}) > 1:
        canvas.note("These jobs measure different losses, so their heights cannot be compared.")
    _frame_losses(canvas, runs, query)


def _curve(canvas: Canvas, run: Run, per: str, key: str, **style: Any) -> Artist | None:
    points = [(item[per], item[key]) for item in run.history if item[key] is not None]
    if not points:
        return None
    x, y = np.array(points).T
    if y.max() > LARGEST:
        canvas.note(f"Losses beyond {LARGEST:g} are not drawn.")
        x, y = x[y <= LARGEST], y[y <= LARGEST]
    marker = "." if len(x) <= (1 if "ls" in style else MOST_MARKERS) else ""
    return canvas.axes.plot(x, y, marker=marker, **style)[0]


def _frame_losses(canvas: Canvas, runs: list[Run], query: LossPlot) -> None:
    axes = canvas.axes
    canvas.title(f"Loss by {query.per}")
    measures = {run.measure for run in runs}
    name = (
        canvas.label(measures.pop(), max(0.4, 190 / canvas.width)) if len(measures) == 1 else "loss"
    )
    drawn = np.concatenate([[], *(np.asarray(line.get_ydata()) for line in axes.lines)])
    positive = drawn[drawn > SMALLEST]
    if not len(drawn):
        axes.text(0.5, 0.5, "No losses to draw", ha="center", color=canvas.palette.muted)
        axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(0, 1), xlabel=query.per, ylabel=name)
        return
    # A loss that can be negative, as Poisson's can, has no logarithm.
    can_be_log = len(positive) and drawn.min() >= 0 and query.scale != "linear"
    if can_be_log and (query.scale == "log" or positive.max() > LOG_SCALE_RATIO * positive.min()):
        axes.set_autoscaley_on(False)
        axes.set_yscale("log")
        low, high = np.log10([positive.min(), positive.max()])
        margin = min(max(0.05 * (high - low), 0.02), 10)
        axes.set_ylim(10 ** (low - margin), 10 ** (high + margin))
        # The default labels are written as mathematics, which is turned off.
        plain = FuncFormatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(plain)
        axes.yaxis.set_minor_formatter(plain)
        if high - low > 1.5:
            powers = np.array(MaxNLocator(7, integer=True).tick_values(low, high))
            axes.set_yticks(10 ** powers[(powers >= low - margin) & (powers <= high + margin)])
            axes.yaxis.set_minor_locator(NullLocator())
        canvas.title(f"Loss by {query.per}, on a log scale")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    axes.set(xlabel=query.per, ylabel=name)


def landscape(canvas: Canvas, curve: LandscapeRead) -> None:
    axes = canvas.axes
    canvas.title("Loss over one weight")
    axes.plot(curve.weights, np.array(curve.losses, dtype=float))
    if min(curve.weights) <= curve.fitted <= max(curve.weights):
        line = axes.axvline(curve.fitted, color="C1", linestyle="--", linewidth=1.2)
        canvas.legend([(line, f"fitted: {curve.fitted:.6g}")])
    axes.set(xlabel=f"weight of {canvas.label(curve.feature)}", ylabel="loss")


def descent(canvas: Canvas, route: Descent) -> None:
    axes, surface, (x, y) = canvas.axes, np.array(route.losses), route.path
    canvas.title("Descent over the loss contours")
    # Levels at squared quantiles crowd towards the valley floor, where the path ends.
    levels = np.unique(np.nanquantile(surface, np.linspace(0.08, 0.98, 12) ** 2))
    muted = canvas.palette.muted
    axes.contour(*route.grids, surface, levels=levels, colors=muted, alpha=0.5, linewidths=0.7)
    every = len(x) // (10 * MOST_MARKERS) + 1
    (path,) = axes.plot(x, y, marker=".", markersize=4, markevery=every, linewidth=1.2)
    (first,) = axes.plot(x[0], y[0], "C0o", markerfacecolor=canvas.palette.paper, markersize=7)
    (last,) = axes.plot(x[-1], y[-1], "C1*", markersize=13)
    canvas.legend([(first, "first"), (path, "path"), (last, "last")])
    axes.grid(visible=False)
    axes.set(xlabel=canvas.label(route.names[0]), ylabel=canvas.label(route.names[1], 0.35))
