"""Charts of the training loss: its history, its landscape, and the path of descent."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from service.plots.canvas import Canvas
from service.plots.landscapes import DescentPath
from service.plots.schemas import LossPlotQuery
from service.registry.schemas import LandscapeRead

# The `auto` scale is logarithmic if the highest loss is more than this many times the lowest.
LOG_SCALE_RATIO = 100
MAX_CURVE_MARKERS = 60
MAX_PATH_MARKERS = 600
# Beyond these, matplotlib overflows as it works out an axis's margins and ticks.
MIN_LOG_SCALE_LOSS = 1e-290
MAX_DRAWN_LOSS = 1e290


class LossHistory(NamedTuple):
    """One job's losses, by epoch or by step."""

    label: str
    items: list[dict[str, Any]]
    loss_name: str
    """What was measured, such as "squared loss of price"."""


def losses(canvas: Canvas, history: LossHistory, query: LossPlotQuery) -> None:
    """Draw one job's training and validation loss."""
    curves = [("train_loss", "training", "C0"), ("validation_loss", "validation", "C1")]
    entries = []
    for key, name, color in curves:
        line = _draw_curve(canvas, history, query.per, key, color)
        if line:
            entries.append((line, name))
    if entries:
        canvas.legend(entries)
    _finish_axes(canvas, [history], query)


def overlay(canvas: Canvas, histories: list[LossHistory], query: LossPlotQuery) -> None:
    """Draw several jobs' losses, each job in its own colour."""
    entries = []
    has_validation = False
    for index, history in enumerate(histories):
        color = f"C{index}"
        line = _draw_curve(canvas, history, query.per, "train_loss", color)
        if line is None:  # a job with no losses yet is still named in the legend
            (line,) = canvas.axes.plot([], [], color=color)
        entries.append((line, canvas.label(history.label, 0.7)))
        if _draw_curve(canvas, history, query.per, "validation_loss", color, dashed=True):
            has_validation = True

    # The legend goes below the axes, since long labels would hide the curves.
    canvas.set_height(max(0.5 * canvas.width, 300) + 18 * len(histories))
    below = offset_copy(canvas.axes.transAxes, canvas.figure, y=-30, units="points")
    canvas.legend(entries, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below)
    if has_validation:
        canvas.note("Solid lines are training, and dashed ones validation.")
    if len({history.loss_name for history in histories}) > 1:
        canvas.note("These jobs measure different losses, so their heights cannot be compared.")
    _finish_axes(canvas, histories, query)


def _draw_curve(
    canvas: Canvas, history: LossHistory, per: str, key: str, color: str, dashed: bool = False
) -> Artist | None:
    """Draw the values of `key` and return their line, or None if there are no values."""
    points = [(item[per], item[key]) for item in history.items if item[key] is not None]
    if not points:
        return None
    x, y = np.array(points).T
    if y.max() > MAX_DRAWN_LOSS:
        canvas.note(f"Losses beyond {MAX_DRAWN_LOSS:g} are not drawn.")
        drawable = y <= MAX_DRAWN_LOSS
        x, y = x[drawable], y[drawable]
    # A dashed curve has a marker only if it is a single point, which no line would show.
    max_markers = 1 if dashed else MAX_CURVE_MARKERS
    marker = "." if len(x) <= max_markers else ""
    style: dict[str, Any] = {"linestyle": "--", "linewidth": 1.2} if dashed else {}
    (line,) = canvas.axes.plot(x, y, color=color, marker=marker, **style)
    return line


def _finish_axes(canvas: Canvas, histories: list[LossHistory], query: LossPlotQuery) -> None:
    """Give the curves that have been drawn their title, labels and scale."""
    axes = canvas.axes
    canvas.title(f"Loss by {query.per}")
    loss_names = {history.loss_name for history in histories}
    y_label = "loss"
    if len(loss_names) == 1:
        y_label = canvas.label(loss_names.pop(), max(0.4, 190 / canvas.width))
    axes.set(xlabel=query.per, ylabel=y_label)

    drawn = np.array([loss for line in axes.lines for loss in np.asarray(line.get_ydata())])
    if not len(drawn):
        axes.text(0.5, 0.5, "No losses to draw", ha="center", color=canvas.palette.muted)
        axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(0, 1))
        return
    positive = drawn[drawn > MIN_LOG_SCALE_LOSS]
    # A negative loss, which Poisson's can be, has no logarithm.
    if len(positive) and drawn.min() >= 0:
        lowest, highest = positive.min(), positive.max()
        has_wide_range = highest > LOG_SCALE_RATIO * lowest
        if query.scale == "log" or (query.scale == "auto" and has_wide_range):
            _use_log_scale(axes, lowest, highest)
            canvas.title(f"Loss by {query.per}, on a log scale")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))


def _use_log_scale(axes: Axes, lowest: float, highest: float) -> None:
    axes.set_autoscaley_on(False)
    axes.set_yscale("log")
    low, high = np.log10([lowest, highest])
    decades = high - low
    margin = np.clip(0.05 * decades, 0.02, 10)
    axes.set_ylim(10 ** (low - margin), 10 ** (high + margin))
    # The default tick labels need matplotlib's math parser, which is turned off.
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    axes.yaxis.set_major_formatter(plain)
    axes.yaxis.set_minor_formatter(plain)
    if decades > 1.5:
        powers = np.array(MaxNLocator(7, integer=True).tick_values(low, high))
        visible = (powers >= low - margin) & (powers <= high + margin)
        axes.set_yticks(10 ** powers[visible])
        axes.yaxis.set_minor_locator(NullLocator())


def landscape(canvas: Canvas, curve: LandscapeRead) -> None:
    """Draw the loss over one weight, and mark the fitted value."""
    axes = canvas.axes
    canvas.title("Loss over one weight")
    axes.plot(curve.weights, np.array(curve.losses, dtype=float))
    if min(curve.weights) <= curve.fitted <= max(curve.weights):
        line = axes.axvline(curve.fitted, color="C1", linestyle="--", linewidth=1.2)
        canvas.legend([(line, f"fitted: {curve.fitted:.6g}")])
    axes.set(xlabel=f"weight of {canvas.label(curve.feature)}", ylabel="loss")


def descent(canvas: Canvas, path: DescentPath) -> None:
    """Draw the path of two weights over the contours of the loss."""
    axes = canvas.axes
    canvas.title("Descent over the loss contours")
    surface = np.array(path.losses)
    # Squaring the quantiles puts more contours near the minimum, where the path ends.
    levels = np.unique(np.nanquantile(surface, np.linspace(0.08, 0.98, 12) ** 2))
    axes.contour(
        path.x.grid,
        path.y.grid,
        surface,
        levels=levels,
        colors=canvas.palette.muted,
        alpha=0.5,
        linewidths=0.7,
    )
    x, y = path.x.visited, path.y.visited
    stride = len(x) // MAX_PATH_MARKERS + 1
    (line,) = axes.plot(x, y, marker=".", markersize=4, markevery=stride, linewidth=1.2)
    (first,) = axes.plot(x[0], y[0], "C0o", markerfacecolor=canvas.palette.background, markersize=7)
    (last,) = axes.plot(x[-1], y[-1], "C1*", markersize=13)
    canvas.legend([(first, "first"), (line, "path"), (last, "last")])
    axes.grid(visible=False)
    axes.set(xlabel=canvas.label(path.x.name), ylabel=canvas.label(path.y.name, 0.35))
