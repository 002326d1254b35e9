"""Finds a table's footer: the totals, statistics and notes below its data."""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.errors import GradfitWarning
from service.ingest.formats.base import Batch
from service.ingest.options import Parsing
from service.ingest.values.cells import HORIZONTAL_RULE, MARKDOWN_FENCE, TOTAL_LABEL

NumberColumns = Callable[[slice], Iterable[pa.ChunkedArray]]
"""Gives the number columns over a span of the last batch. A span with no start reaches back to the
table's first row."""

_LIKELY_TOTAL = re.compile(r"(\w+ )?(tota+l(es?)?|gesamt\w*|ergebnis)( \w+)?:?|(over)?all:?", re.I)
_STATISTIC = re.compile(r"(average|avg|mean|median|m(in|ax)(imum)?|count|std? ?(dev)?)[.:]?", re.I)
_CREDIT = re.compile(r"(notes?|sources?)(:.*)?|(\*+ |©).*|\(\d+ rows?( affected)?\)", re.I)
_REMARK = re.compile(r"^[`#*(]|: |\S+ \S+ \S+ \S")
_MAX_NOTES = 20
_MAX_STATISTICS = 8
_COLUMNS_SEARCHED_FOR_LABEL = 10
_NEARBY_ROWS = 5


def find_footer(last: Batch, numbers: NumberColumns, trained: Parsing | None = None) -> int:
    """The position in the last batch at which the footer starts, or its length if there is none.

    For a prediction's input, `trained` describes the training file.
    """
    notes_start = _start_of_run(last, len(last), _has_only_first_cell, _MAX_NOTES)
    # "Average" and "Max" may be data. They count as statistics only if a total is above them.
    statistics_start = _start_of_run(last, notes_start, _is_statistic, _MAX_STATISTICS)
    total = statistics_start - 1
    if total > 1 and _is_total(last, total, numbers, trained):
        return total
    for position in range(notes_start, len(last)):
        if _is_note(last, position):
            return position
    return len(last)


def footer_warning(place: str) -> GradfitWarning:
    return GradfitWarning(
        code="footer_rows",
        message=f"{place} and any rows below it hold totals or notes, and were left out. Pass "
        "footer=false to keep them.",
    )


def _start_of_run(
    batch: Batch, end: int, belongs: Callable[[Batch, int], bool], max_rows: int
) -> int:
    """Walk up from `end` over the rows that belong. The batch's first row is never passed."""
    start = end
    while start > max(1, end - max_rows) and belongs(batch, start - 1):
        start -= 1
    return start


def _has_only_first_cell(batch: Batch, position: int) -> bool:
    """Whether a row has text in its first cell, and nothing else."""
    text = batch.cells[0][position].as_py()
    if not isinstance(text, str):
        return False
    if len(batch.cells) == 1:  # Every row of a single column would qualify.
        return bool(MARKDOWN_FENCE.fullmatch(text))
    return not any(cells[position].is_valid for cells in batch.cells[1:])


def _is_note(batch: Batch, position: int) -> bool:
    """Whether a row that has only its first cell is a note."""
    if batch.lines is None or batch.is_short is None:
        return False
    text = batch.cells[0][position].as_py()
    if any(pattern.fullmatch(text) for pattern in (MARKDOWN_FENCE, HORIZONTAL_RULE, _CREDIT)):
        return True
    # A long name with no values is data, so a remark must lack separators or follow an empty line.
    follows_empty_line = batch.lines[position] > batch.lines[position - 1] + 1
    stands_apart = batch.is_short[position] or follows_empty_line
    return bool(stands_apart and len(batch.cells) >= 3 and _REMARK.search(text))


def _has_label(batch: Batch, position: int, pattern: re.Pattern[str]) -> bool:
    labels = (cells[position].as_py() for cells in batch.cells[:_COLUMNS_SEARCHED_FOR_LABEL])
    return any(isinstance(label, str) and pattern.fullmatch(label) for label in labels)


def _is_statistic(batch: Batch, position: int) -> bool:
    return _has_label(batch, position, _STATISTIC)


def _is_total(batch: Batch, position: int, numbers: NumberColumns, trained: Parsing | None) -> bool:
    """Whether a row adds up those above it. The vaguer its label, the more sums it must have."""
    from_the_top = slice(position + 1)
    is_expected = bool(trained and trained.footer_rows)
    if _has_label(batch, position, TOTAL_LABEL):
        return is_expected or any(map(_ends_in_sum, numbers(from_the_top)))
    is_likely = _has_label(batch, position, _LIKELY_TOTAL)
    is_unlabelled = _is_first_without_label(batch, position)
    if trained and not (is_likely or is_unlabelled or is_expected):
        return False

    nearby = list(numbers(slice(max(0, position - _NEARBY_ROWS), position + 1)))
    filled = sum(bool(values[-1].as_py()) for values in nearby)
    if is_likely:
        sums_needed = 1.0
    elif is_unlabelled:
        sums_needed = max(1, filled / 2)
    else:
        sums_needed = max(2, filled / 2)
    # Adding up whole columns is slow, and the nearby rows usually show that there is no need.
    if sum(map(_ends_high, nearby)) < sums_needed:
        return False
    sums = sum(_ends_high(values) and _ends_in_sum(values) for values in numbers(from_the_top))
    return sums >= sums_needed


def _is_first_without_label(batch: Batch, position: int) -> bool:
    labels = batch.cells[0]
    return not labels[position].is_valid and not labels[:position].null_count


def _ends_high(values: pa.ChunkedArray) -> bool:
    """Whether the last value is more than twice as large as any other."""
    sizes = np.abs(values.to_numpy())
    return bool(sizes[-1] / 2 > np.fmax.reduce(sizes[:-1]))


def _ends_in_sum(values: pa.ChunkedArray) -> bool:
    last = values[-1].as_py()
    total = pc.sum(values[:-1]).as_py()
    return bool(last and total and math.isclose(last, total, rel_tol=1e-3))
