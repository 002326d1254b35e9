"""Finds where a table's data ends, and its totals and notes begin."""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.errors import GradfitWarning
from service.ingest.cells import FENCE, RULE
from service.ingest.options import Parsing
from service.ingest.table import Batch

Numbers = Callable[[slice], Iterable[pa.ChunkedArray]]
"""The number columns over a span of the last batch. With no start, from the top of the table."""

TOTAL = re.compile(r"((grand |sub)?totals?|sum(me|a)?|gesamt(summe)?|итого|合[计計]):?", re.I)
_LIKE_TOTAL = re.compile(r"(\w+ )?(tota+l(es?)?|gesamt\w*|ergebnis)( \w+)?:?|(over)?all:?", re.I)
_STATISTIC = re.compile(r"(average|avg|mean|median|m(in|ax)(imum)?|count|std? ?(dev)?)[.:]?", re.I)
_CREDIT = re.compile(r"(notes?|sources?)(:.*)?|(\*+ |©).*|\(\d+ rows?( affected)?\)", re.I)
_REMARK = re.compile(r"^[`#*(]|: |\S+ \S+ \S+ \S")
_MOST_NOTES = 20
_MOST_STATISTICS = 8
_ROWS_GLANCED_AT = 5


def rows_above_foot(last: Batch, numbers: Numbers, trained: Parsing | None = None) -> int:
    """How many of the last batch's rows are data. For a prediction, `trained` is given."""
    lone = _start_of_run(last, len(last), _is_lone, _MOST_NOTES)
    # Average and Max may be data, and are known for statistics only by a total above them.
    total = _start_of_run(last, lone, _is_statistic, _MOST_STATISTICS) - 1
    if total > 1 and _is_total(last, total, numbers, trained):
        return total
    return next((at for at in range(lone, len(last)) if _is_note(last, at)), len(last))


def foot_notice(place: str) -> GradfitWarning:
    return GradfitWarning(
        code="footer_rows",
        message=f"{place} and any rows below it hold totals or notes, and were left out. Pass "
        "footer=false to keep them.",
    )


def _start_of_run(batch: Batch, end: int, belongs: Callable[[Batch, int], bool], most: int) -> int:
    start = end
    while start > max(1, end - most) and belongs(batch, start - 1):
        start -= 1
    return start


def _is_lone(batch: Batch, position: int) -> bool:
    """Whether a row has text in its first cell, and nothing else."""
    text = batch.cells[0][position].as_py()
    if not isinstance(text, str) or (len(batch.cells) == 1 and not FENCE.fullmatch(text)):
        return False
    return not any(cells[position].is_valid for cells in batch.cells[1:])


def _is_note(batch: Batch, position: int) -> bool:
    """A long name with no values is data, so a remark must end early or follow an empty line."""
    text = batch.cells[0][position].as_py()
    if batch.lines is None or batch.short is None:
        return False
    if any(kind.fullmatch(text) for kind in (FENCE, RULE, _CREDIT)):
        return True
    is_apart = batch.short[position] or batch.lines[position] > batch.lines[position - 1] + 1
    return bool(is_apart and len(batch.cells) >= 3 and _REMARK.search(text))


def _has_label(batch: Batch, position: int, kind: re.Pattern[str]) -> bool:
    labels = (cells[position].as_py() for cells in batch.cells[:10])
    return any(isinstance(label, str) and kind.fullmatch(label) for label in labels)


def _is_statistic(batch: Batch, position: int) -> bool:
    return _has_label(batch, position, _STATISTIC)


def _is_total(batch: Batch, position: int, numbers: Numbers, trained: Parsing | None) -> bool:
    """The less a row's label says, the more its numbers must."""
    whole, expected = slice(position + 1), bool(trained and trained.footer_rows)
    if _has_label(batch, position, TOTAL):
        return expected or any(map(_ends_in_sum, numbers(whole)))
    is_likely, is_blank = _has_label(batch, position, _LIKE_TOTAL), _lacks_label(batch, position)
    if trained and not (is_likely or is_blank or expected):
        return False
    glanced = list(numbers(slice(max(0, position - _ROWS_GLANCED_AT), position + 1)))
    filled = sum(bool(values[-1].as_py()) for values in glanced)
    needed = 1 if is_likely else max(1 if is_blank else 2, filled / 2)
    if sum(map(_ends_high, glanced)) < needed:
        return False
    return sum(_ends_high(values) and _ends_in_sum(values) for values in numbers(whole)) >= needed


def _lacks_label(batch: Batch, position: int) -> bool:
    first = batch.cells[0]
    return not first[position].is_valid and not first[:position].null_count


def _ends_high(values: pa.ChunkedArray) -> bool:
    sizes = np.abs(values.to_numpy())
    return bool(sizes[-1] / 2 > np.fmax.reduce(sizes[:-1]))


def _ends_in_sum(values: pa.ChunkedArray) -> bool:
    last, rest = values[-1].as_py(), pc.sum(values[:-1]).as_py()
    return bool(last and rest and math.isclose(last, rest, rel_tol=1e-3))
