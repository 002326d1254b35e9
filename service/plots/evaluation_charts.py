"""Charts of how well a model predicts, and of the columns that it relies on."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import PercentFormatter

from models.data.arrays import FloatArray
from models.data.schema import Label
from service.plots.canvas import MEAN_LETTER_WIDTH, SMALL_FONT_SIZE, Canvas
from service.plots.scored_rows import Caption, ConfusionMatrix, ScoredRows
from service.registry.schemas import Importance

MAX_CLASSES = 30
MAX_NAMED_CURVES = 5
# A larger confusion matrix leaves its zeros blank.
MAX_CLASSES_WITH_ZEROS = 5
MIN_LEGIBLE_FONT_SIZE = 6


def predicted_against_actual(canvas: Canvas, sample: ScoredRows) -> None:
    """Draw a regression's predictions against the actual values."""
    canvas.title("Predicted against actual")
    actual, predicted = sample.y_true, sample.y_pred[:, 0]
    target = canvas.label(sample.target.column.name, 0.28)
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    (diagonal,) = canvas.axes.plot(ends, ends, color="C1", linewidth=1.2, zorder=3)
    canvas.legend([(diagonal, "a perfect prediction")], loc="upper left")
    _scatter(canvas, actual, predicted)
    _add_caption(canvas, sample.caption)
    canvas.axes.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")


def residuals(canvas: Canvas, sample: ScoredRows) -> None:
    """Draw a regression's errors against its predictions."""
    canvas.title("Residuals")
    actual, predicted = sample.y_true, sample.y_pred[:, 0]
    target = canvas.label(sample.target.column.name)
    canvas.axes.axhline(0, color="C1", linewidth=1.2, zorder=3)
    _scatter(canvas, predicted, actual - predicted)
    _add_caption(canvas, sample.caption)
    canvas.axes.set(xlabel=f"predicted {target}", ylabel="actual − predicted")


def _scatter(canvas: Canvas, x: FloatArray, y: FloatArray) -> None:
    size, alpha = (5, 0.7) if len(x) < 200 else (3.5, 0.4)
    canvas.axes.plot(x, y, "C0o", markersize=size, alpha=alpha, markeredgewidth=0, gid="rows")
    canvas.axes.locator_params(axis="x", nbins=canvas.width // 100)


def _add_caption(canvas: Canvas, caption: Caption) -> None:
    canvas.note(caption.template.replace("{dataset}", canvas.label(caption.dataset, 0.4)))


def roc_curve(is_positive: FloatArray, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The false and the true positive rates as the threshold falls. Tied rows move together."""
    order = np.argsort(-scores, kind="stable")
    last_of_each_score = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true_positives = np.cumsum(is_positive[order])[last_of_each_score]
    false_positives = last_of_each_score + 1 - true_positives
    return (
        np.append(0, false_positives / false_positives[-1]),
        np.append(0, true_positives / true_positives[-1]),
    )


def roc(canvas: Canvas, sample: ScoredRows) -> None:
    """Draw a ROC curve for each class, and name the weakest ones."""
    axes = canvas.axes
    classes = sample.target.classes or []
    positive = sample.target.positive_index
    canvas.title("ROC, each class against the rest" if positive is None else "ROC curve")
    _add_caption(canvas, sample.caption)

    counts = np.bincount(sample.y_true.astype(np.int64), minlength=len(classes))
    commonest_first = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
    if len(commonest_first) > MAX_CLASSES:
        canvas.note(f"The {MAX_CLASSES} commonest of {len(classes):,} classes are drawn.")
    drawn = commonest_first[:MAX_CLASSES] if positive is None else [positive]
    curves = {index: roc_curve(sample.y_true == index, sample.y_pred[:, index]) for index in drawn}
    areas = {index: float(np.trapezoid(y, x)) for index, (x, y) in curves.items()}
    weakest_first = sorted(areas, key=lambda index: areas[index])

    entries: list[tuple[Artist, str]] = []
    for index in weakest_first[:MAX_NAMED_CURVES]:
        (line,) = axes.plot(*curves[index], clip_on=False, zorder=3)
        entries.append((line, f"{canvas.label(classes[index], 0.3)}: AUC {areas[index]:.3f}"))
    unnamed = weakest_first[MAX_NAMED_CURVES:]
    corners = [_corners(*curves[index]) for index in unnamed]
    faint_lines = LineCollection(corners, colors=canvas.palette.muted, alpha=0.35, linewidths=0.8)
    axes.add_collection(faint_lines)
    if unnamed:
        entries.append((faint_lines, f"{len(unnamed)} more: AUC ≥ {areas[unnamed[0]]:.3f}"))
    (chance,) = axes.plot([0, 1], [0, 1], color=canvas.palette.muted, linestyle=":", linewidth=1)
    canvas.legend([*entries, (chance, "chance")], loc="lower right")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1))


def _corners(x: FloatArray, y: FloatArray) -> FloatArray:
    """A curve's points, without those inside a horizontal stretch, which are nearly all of them."""
    is_inside = np.concatenate([[False], y[2:] == y[:-2], [False]])
    return np.column_stack([x[~is_inside], y[~is_inside]])


def confusion_matrix(canvas: Canvas, matrix: ConfusionMatrix) -> None:
    """Draw the counts as a grid, each cell shaded by its share of its row."""
    axes = canvas.axes
    canvas.title("Confusion matrix")
    _add_caption(canvas, matrix.caption)
    counts, classes = fold_rare_classes(matrix.counts, matrix.classes)
    if len(classes) < len(matrix.classes):
        canvas.note(f"The rarest of the {len(matrix.classes):,} classes are shown as one.")
    canvas.note("Shaded by row.")

    names = [canvas.label(label, 0.22) for label in classes]
    longest_name = max(map(len, names))
    name_width = MEAN_LETTER_WIDTH * longest_name
    cell_width = (canvas.width - 70 - name_width) / len(classes)
    names_fit_across = name_width < cell_width or longest_name == 1
    height = max(canvas.default_height, 130 + min(cell_width, 20) * len(classes))
    canvas.set_height(height if names_fit_across else height + name_width)

    row_totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.maximum(row_totals, np.finfo(float).tiny)
    colors = [canvas.palette.background, canvas.palette.series[0]]
    shades = LinearSegmentedColormap.from_list("shares", colors)
    # Shading by the square root of the share keeps rare mistakes visible.
    axes.pcolormesh(shares, cmap=shades, norm=PowerNorm(0.5, 0, 1))
    _write_counts(canvas, counts, shares, cell_width)

    centers = np.arange(len(classes)) + 0.5
    font_size = min(SMALL_FONT_SIZE, 0.7 * cell_width)
    axes.set_xticks(centers, names, rotation=0 if names_fit_across else 90, size=font_size)
    axes.set_yticks(centers, names, size=font_size)
    axes.grid(visible=False)
    axes.set(xlabel="predicted", ylabel="actual", ylim=(len(classes), 0))


def _write_counts(
    canvas: Canvas, counts: FloatArray, shares: FloatArray, cell_width: float
) -> None:
    """Write each count in its cell, if the cells are large enough to read."""
    texts = {cell: _format_count(float(count)) for cell, count in np.ndenumerate(counts)}
    longest_text = max(map(len, texts.values()))
    font_size = min(11, 1.1 * cell_width / longest_text)
    if font_size < MIN_LEGIBLE_FONT_SIZE:
        return
    for (row, column), text in texts.items():
        if counts[row, column] == 0 and len(counts) > MAX_CLASSES_WITH_ZEROS:
            continue
        is_deeply_shaded = shares[row, column] > 0.5
        canvas.axes.text(
            column + 0.5,
            row + 0.5,
            text,
            ha="center",
            va="center",
            size=font_size,
            color=canvas.palette.background if is_deeply_shaded else canvas.palette.text,
            in_layout=False,
        )


def _format_count(count: float) -> str:
    """A count as text. It can be fractional, where rows are weighted."""
    return f"{count:,.0f}" if count.is_integer() or count >= 100 else f"{count:.3g}"


def fold_rare_classes(counts: FloatArray, classes: list[Label]) -> tuple[FloatArray, list[Label]]:
    """A confusion matrix of at most `MAX_CLASSES` classes, with the rarest summed as the last."""
    if len(classes) <= MAX_CLASSES:
        return counts, classes
    commonest_first = np.argsort(-counts.sum(axis=1), kind="stable")
    kept = np.sort(commonest_first[: MAX_CLASSES - 1])
    new_index = np.full(len(classes), len(kept))
    new_index[kept] = np.arange(len(kept))
    one_hot = np.eye(MAX_CLASSES)[new_index]
    return one_hot.T @ counts @ one_hot, [*(classes[index] for index in kept), "(others)"]


def importance(canvas: Canvas, entries: list[Importance], top: int) -> None:
    """Draw a bar for each of the `top` most important columns."""
    axes = canvas.axes
    shown, rest = entries[:top], entries[top:]
    canvas.title("Feature importance")
    canvas.set_height(max(canvas.default_height, 110 + 16 * len(shown)))
    positions = np.arange(len(shown))
    shares = [entry.value for entry in shown]
    bars = axes.barh(positions, shares, height=0.68)
    axes.bar_label(bars, fmt="{:.1%}", padding=4, size=SMALL_FONT_SIZE, color=canvas.palette.muted)
    axes.set_yticks(positions, [canvas.label(entry.feature, 0.35) for entry in shown])
    axes.tick_params(axis="y", labelcolor=canvas.palette.text)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(visible=False, axis="y")
    # The longest bar leaves room for its label, and fewer than four bars are not stretched.
    right = 1.15 * shares[0] if shares[0] else 1
    slots = max(len(shown), 4)
    axes.set(xlim=(0, right), ylim=(slots - 0.4, -0.6))
    canvas.note("Each column's share of the variation in the model's contributions.")
    if rest:
        canvas.note(f"The other {len(rest):,} have {sum(entry.value for entry in rest):.1%}.")
