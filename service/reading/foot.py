"""Finds where a table's data ends, and its totals and notes begin."""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.errors import Notice
from service.reading.cells import FENCE, RULE
from service.reading.table import Batch

Numbers = Callable[[slice], Iterable[pa.ChunkedArray]]
"""The number columns over a span of the last batch. With no start, from the top of the table."""

TOTAL = re.compile(r"((grand |sub)?totals?|sum(me|a)?|gesamt(summe)?|итого|合[计計]):?", re.I)
_MEAN = re.compile(r"(average|avg|mean|mittelwert|durchschnitt|moyenne)[.:]?", re.I)
# Any of these may be data too, so it takes a sum to believe it.
_SUMMARY = re.compile(
    rf"{TOTAL.pattern}|{_MEAN.pattern}|(\w+ )?(tota+l(e|es)?|gesamt\w*|ergebnis)( \w+)?:?"
    r"|(all|overall|median|min(imum)?|max(imum)?|count|std?\.? ?(dev)?)[.:]?",
    re.I,
)
_CREDIT = re.compile(r"(notes?|sources?)(:.*)?|[*©].*", re.I)
_REMARK = re.compile(r"^[`#(]|: |\S+ \S+ \S+ \S")
_MOST_NOTES = 20
_MOST_SUMMARIES = 8
_ROWS_GLANCED_AT = 5


def rows_above_foot(last: Batch, numbers: Numbers, *, expects_total: bool = False) -> int:
    """How many of the last batch's rows are data. Its first always is."""
    lone = _start_of_run(last, len(last), _is_lone, max(1, len(last) - _MOST_NOTES))
    notes = next((at for at in range(lone, len(last)) if _is_note(last, at)), len(last))
    labelled = _start_of_run(last, lone, _is_summary, max(2, lone - _MOST_SUMMARIES))
    for start in range(labelled, lone):
        if expects_total and _has_label(last, start, TOTAL):
            return start
        if any(_sums_up(last, at, start, numbers) for at in range(start, lone)):
            return start
    return lone - 1 if lone > 3 and _is_bare_total(lone - 1, numbers) else notes


def foot_notice(place: str) -> Notice:
    return Notice(
        code="footer_rows",
        message=f"{place} and any rows below it hold totals or notes, and were left out. Pass "
        "footer=false to keep them.",
    )


def _start_of_run(batch: Batch, end: int, belongs: Callable[[Batch, int], bool], least: int) -> int:
    while end > least and belongs(batch, end - 1):
        end -= 1
    return end


def _is_lone(batch: Batch, position: int) -> bool:
    """Whether a row has text in its first cell, and nothing else."""
    text = batch.cells[0][position].as_py()
    if not isinstance(text, str) or (len(batch.cells) == 1 and not FENCE.fullmatch(text)):
        return False
    return not any(cells[position].is_valid for cells in batch.cells[1:])


def _is_note(batch: Batch, position: int) -> bool:
    """A long name with no values is data, so a remark must end early or follow an empty line."""
    text = batch.cells[0][position].as_py()
    if FENCE.fullmatch(text) or RULE.fullmatch(text):
        return True
    if batch.lines is None or batch.short is None or len(batch.cells) < 3:
        return False
    is_apart = batch.short[position] or batch.lines[position] > batch.lines[position - 1] + 1
    return bool(_CREDIT.fullmatch(text) or (is_apart and _REMARK.search(text)))


def _has_label(batch: Batch, position: int, kind: re.Pattern[str]) -> bool:
    labels = (cells[position].as_py() for cells in batch.cells[:10])
    return any(isinstance(label, str) and kind.fullmatch(label) for label in labels)


def _is_summary(batch: Batch, position: int) -> bool:
    return _has_label(batch, position, _SUMMARY)


def _sums_up(batch: Batch, position: int, data_rows: int, numbers: Numbers) -> bool:
    """Whether some column holds the sum, or the mean, that the row's label promises."""
    summarise = pc.mean if _has_label(batch, position, _MEAN) else pc.sum
    pairs = zip(numbers(slice(position, position + 1)), numbers(slice(data_rows)), strict=True)
    return any(_is_near(own[0].as_py(), summarise(data).as_py()) for own, data in pairs)


def _is_bare_total(position: int, numbers: Numbers) -> bool:
    """With no label to go by, half its numbers must be sums that dwarf every row above."""
    glanced = list(numbers(slice(max(0, position - _ROWS_GLANCED_AT), position + 1)))
    needed = max(1, sum(bool(values[-1].as_py()) for values in glanced) / 2)
    if sum(map(_ends_high, glanced)) < needed:
        return False
    wholes = filter(_ends_high, numbers(slice(position + 1)))
    return sum(_is_near(each[-1].as_py(), pc.sum(each[:-1]).as_py()) for each in wholes) >= needed


def _ends_high(values: pa.ChunkedArray) -> bool:
    sizes = np.abs(values.to_numpy())
    return bool(sizes[-1] / 2 > np.fmax.reduce(sizes[:-1]))


def _is_near(stated: float | None, actual: float | None) -> bool:
    return bool(stated and actual and math.isclose(stated, actual, rel_tol=1e-3))
