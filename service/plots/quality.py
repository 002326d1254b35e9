"""Drawing how good a model is, and what it relies on."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import PercentFormatter

from models.cells import FloatArray
from models.target import Label
from service.plots.canvas import LETTER, SMALL_SIZE, Canvas
from service.plots.samples import Confusion, Sample
from service.registry.schemas import Importance

MOST_CLASSES = 30
NAMED_CURVES = 5


def predicted_against_actual(canvas: Canvas, sample: Sample) -> None:
    canvas.title("Predicted against actual")
    predicted, target = sample.responses[:, 0], canvas.label(sample.target, 0.28)
    ends = [min(sample.truth.min(), predicted.min()), max(sample.truth.max(), predicted.max())]
    (line,) = canvas.axes.plot(ends, ends, color="C1", linewidth=1.2, zorder=3)
    canvas.legend([(line, "a perfect prediction")], loc="upper left")
    _scatter(canvas, sample, sample.truth, predicted)
    canvas.axes.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")


def residuals(canvas: Canvas, sample: Sample) -> None:
    canvas.title("Residuals")
    predicted, target = sample.responses[:, 0], canvas.label(sample.target)
    canvas.axes.axhline(0, color="C1", linewidth=1.2, zorder=3)
    _scatter(canvas, sample, predicted, sample.truth - predicted)
    canvas.axes.set(xlabel=f"predicted {target}", ylabel="actual − predicted")


def _scatter(canvas: Canvas, sample: Sample, x: FloatArray, y: FloatArray) -> None:
    size, alpha = (5, 0.7) if len(x) < 200 else (3.5, 0.4)
    canvas.axes.plot(x, y, "C0o", markersize=size, alpha=alpha, markeredgewidth=0, gid="rows")
    canvas.axes.locator_params(axis="x", nbins=canvas.width // 100)
    _say_which_rows(canvas, sample)


def _say_which_rows(canvas: Canvas, shown: Sample | Confusion) -> None:
    canvas.note(shown.caption.replace("{dataset}", canvas.label(shown.dataset, 0.4)))


def roc_curve(positive: FloatArray, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The false and the true positive rates as the threshold falls. Tied rows move together."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(positive[order])[ends]
    misses = ends + 1 - hits
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def roc(canvas: Canvas, sample: Sample) -> None:
    axes, classes = canvas.axes, sample.classes
    canvas.title("ROC curve" if len(classes) == 2 else "ROC, each class against the rest")
    _say_which_rows(canvas, sample)
    counts = np.bincount(sample.truth.astype(np.int64), minlength=len(classes))
    present = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
    if len(present) > MOST_CLASSES:
        canvas.note(f"The {MOST_CLASSES} commonest of {len(classes):,} classes are drawn.")
    curves = {
        index: roc_curve(sample.truth == index, sample.responses[:, index])
        for index in ([1] if len(classes) == 2 else present[:MOST_CLASSES])
    }
    areas = {index: float(np.trapezoid(y, x)) for index, (x, y) in curves.items()}
    weakest, entries = sorted(areas, key=areas.__getitem__), []
    for index in weakest[:NAMED_CURVES]:
        (line,) = axes.plot(*curves[index], clip_on=False, zorder=3)
        entries.append((line, f"{canvas.label(classes[index], 0.3)}: AUC {areas[index]:.3f}"))
    rest = weakest[NAMED_CURVES:]
    others = [_corners(*curves[index]) for index in rest]
    lines = LineCollection(others, colors=canvas.palette.muted, alpha=0.35, linewidths=0.8)
    axes.add_collection(lines)
    better = [(lines, f"{len(rest)} more: AUC ≥ {areas[rest[0]]:.3f}")] if rest else []
    (chance,) = axes.plot([0, 1], [0, 1], color=canvas.palette.muted, linestyle=":", linewidth=1)
    canvas.legend([*entries, *better, (chance, "chance")], loc="lower right")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))


def _corners(x: FloatArray, y: FloatArray) -> FloatArray:
    """Without the points that lie within a level stretch, which are nearly all."""
    level = np.concatenate([[False], y[2:] == y[:-2], [False]])
    return np.column_stack([x[~level], y[~level]])


def confusion(canvas: Canvas, table: Confusion) -> None:
    axes, (paper, ink, _, _, series) = canvas.axes, canvas.palette
    canvas.title("Confusion matrix")
    _say_which_rows(canvas, table)
    counts, classes = _fold_rare_classes(table.counts, table.classes)
    if len(classes) < len(table.classes):
        canvas.note(f"The rarest of the {len(table.classes):,} classes are shown as one.")
    canvas.note("Shaded by row.")
    size, names = len(classes), [canvas.label(label, 0.22) for label in classes]
    longest = LETTER * max(map(len, names))
    cell = (canvas.width - 70 - longest) / size
    upright = longest < cell or longest == LETTER
    height = max(0.6 * canvas.width, 320, 130 + min(cell, 20) * size)
    canvas.set_height(height + (0 if upright else longest))

    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    shades = LinearSegmentedColormap.from_list("shares", [paper, series[0]])
    # The root keeps rare mistakes in sight.
    axes.pcolormesh(shares, cmap=shades, norm=PowerNorm(0.5, 0, 1))
    cells = {place: _count(float(count)) for place, count in np.ndenumerate(counts)}
    font = min(11, 1.1 * cell / max(map(len, cells.values())))
    for (row, column), text in cells.items():
        if font >= 6 and (counts[row, column] or size <= NAMED_CURVES):
            color = paper if shares[row, column] > 0.5 else ink
            place = (column + 0.5, row + 0.5)
            axes.text(*place, text, ha="center", va="center", size=font, c=color, in_layout=False)
    places, font = np.arange(size) + 0.5, min(SMALL_SIZE, 0.7 * cell)
    axes.set_xticks(places, names, rotation=0 if upright else 90, size=font)
    axes.set_yticks(places, names, size=font)
    axes.grid(visible=False)
    axes.set(xlabel="predicted", ylabel="actual", ylim=(size, 0))


def _count(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() or value >= 100 else f"{value:.3g}"


def _fold_rare_classes(counts: FloatArray, classes: list[Label]) -> tuple[FloatArray, list[Label]]:
    if len(classes) <= MOST_CLASSES:
        return counts, classes
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MOST_CLASSES - 1])
    group = np.full(len(classes), len(kept))
    group[kept] = np.arange(len(kept))
    member = np.eye(MOST_CLASSES)[group]
    return member.T @ counts @ member, [*(classes[index] for index in kept), "(others)"]


def importance(canvas: Canvas, entries: list[Importance], top: int) -> None:
    axes, shown, rest = canvas.axes, entries[:top], entries[top:]
    canvas.title("Feature importance")
    canvas.set_height(max(0.6 * canvas.width, 320, 110 + 16 * len(shown)))
    places, shares = np.arange(len(shown)), [entry.value for entry in shown]
    bars = axes.barh(places, shares, height=0.68)
    axes.bar_label(bars, fmt="{:.1%}", padding=4, size=SMALL_SIZE, color=canvas.palette.muted)
    axes.set_yticks(places, [canvas.label(entry.feature, 0.35) for entry in shown])
    axes.tick_params(axis="y", labelcolor=canvas.palette.ink)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(visible=False, axis="y")
    axes.set(xlim=(0, 1.15 * shares[0] or 1), ylim=(max(len(shown), 4) - 0.4, -0.6))
    canvas.note("Each column's share of the variation in the model's contributions.")
    if rest:
        canvas.note(f"The other {len(rest):,} have {sum(entry.value for entry in rest):.1%}.")
