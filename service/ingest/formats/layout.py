"""Finds the table among a file's first rows: past any titles, with or without a header."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from service.ingest.cells import FENCE, RULE, is_marker, tidy
from service.ingest.dates import is_date
from service.ingest.numbers import is_number, parse_number
from service.ingest.table import Request

Row = list[str]

_ROWS_COMPARED = 20
_COLUMNS_COMPARED = 100
_YEAR = re.compile(r"(?:1[89]|20)\d\d")
_WHOLE = re.compile(r"[0-9]{1,9}")


class Layout(NamedTuple):
    """The table's first row, whether it is a header, and the rows of units or rules under it."""

    start: int
    header: bool
    units: int = 0


def find_layout(raw: Sequence[Row], request: Request) -> Layout:
    """Lay out rows of which at least one has a value."""
    options, trained = request.options, request.trained
    rows = [[cell.strip() for cell in row] for row in raw]
    used = [at for at, row in enumerate(rows) if any(row)]
    first = used[len(used) > 1 and bool(FENCE.fullmatch(rows[used[0]][0]))]
    if trained and options.header is not False:
        wanted = {name.casefold() for name in request.wanted}
        matches = [len(wanted & {tidy(cell).casefold() for cell in row}) for row in rows]
        if best := max(matches):
            start = matches.index(best) if options.skip_rows is None else first
            # Where training had no such row, a word under a feature may be a slip to report.
            named = zip(rows[start], rows[start + 1] if start + 1 < len(rows) else [], strict=False)
            under = dict(named)
            features = (cell for name, cell in under.items() if tidy(name).casefold() in wanted)
            known = all(map(_is_unit, features)) and bool(set(under.values()) - {"", "-"})
            below = rows[start + 1 :]
            units = _count_units(below, lenient=True) if known or trained.units_row else 0
            return Layout(start, True, _count_trimmings(below) or units)
    start = first if options.skip_rows is not None else _skip_titles(rows, first)
    if trained and not trained.header and options.header is None:
        # Rows that lack their first cells look like titles, and none may be dropped.
        titled = trained.skip_rows or options.skip_rows is not None
        return Layout(start if titled else next(at for at, row in enumerate(raw) if row), False)
    trimmings = _count_trimmings(below := rows[start + 1 :])
    bare = [rows[start], *below[trimmings:]]
    if not (_is_header(bare) if options.header is None else options.header):
        return Layout(start, False)
    return Layout(start, True, trimmings or (0 if trained else _count_units(below)))


def _skip_titles(rows: list[Row], first: int) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    used = [at for at, count in enumerate(filled) if count and at >= first]
    body = [rows[at] for at in used[len(used) // 2 :]]
    extent = median_low(map(_extent, body))
    width = max(map(len, body))
    fullest = max(filled[at] for at in used if len(rows[at]) <= width)
    anchor = next(at for at in used if filled[at] >= fullest)
    # Details above a table may be as full as it is, but stand apart.
    for count, (above, at) in enumerate(pairwise(used[:10]), 1):
        if at > above + 1 and _names_typed_columns(rows[at:]):
            are_labelled = all(_is_word(rows[each][0]) for each in used[: count + 1])
            is_record = count == 2 and any(map(_is_typed, rows[above]))
            if filled[at] == fullest == 2 and are_labelled:
                return at
            if is_record and _names_typed_columns(rows[at:], fewest=2):
                return at
    if anchor == first or _names_typed_columns(rows[anchor:]):
        return anchor
    for at in used:
        row, below = rows[at], rows[at + 1] if at + 1 < len(rows) else []
        lone = filled[at] == 1 and _is_word("".join(row)) and fullest > 1
        if fullest == 2 and any(below) and len(row) >= extent and not _is_header(rows[at + 1 :]):
            lone = False  # A header with one of its two names left blank.
        # One name short may be a header over ragged rows, which must not pass for a title.
        narrow = len(row) < extent - (1 if len(row) > 1 and any(below) else 0)
        apart = not any(below) and _extent(row) <= 2 < extent and _is_word(row[0])
        if at == anchor or not (lone or narrow or apart):
            return at
    return anchor


def _extent(row: Row) -> int:
    return next((at + 1 for at in reversed(range(len(row))) if row[at]), 0)


def _is_typed(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or cell.lower() in ("true", "false")


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_marker(cell) and not _is_typed(cell)


def _columns(rows: list[Row]) -> list[tuple[str, list[str]]]:
    """Each cell of the first row, with the values below it."""
    below = rows[1 : _ROWS_COMPARED + 1]
    return [
        (top, [row[at] for row in below if at < len(row) and row[at] and not is_marker(row[at])])
        for at, top in enumerate(rows[0][:_COLUMNS_COMPARED])
    ]


def _is_typed_column(cells: list[str]) -> bool:
    return 2 * sum(map(_is_typed, cells[:5])) > len(cells[:5])


def _names_typed_columns(rows: list[Row], fewest: int = 1) -> bool:
    tops = [top for top, cells in _columns(rows) if _is_typed_column(cells)]
    return len(tops) >= fewest and all(map(_is_word, tops))


def _is_unit(cell: str) -> bool:
    """Whether this can hardly be anything but a unit, or the lack of one."""
    measure = parse_number(f"1 {cell}", ".")
    return cell in ("", "-") or cell[0] + cell[-1] in ("()", "[]") or bool(measure and measure.unit)


def _count_trimmings(rows: list[Row]) -> int:
    """Under a header: a drawn line, or the questions and their ids in a Qualtrics export."""
    for count, row in enumerate(rows[:2], 1):
        if row and all(cell.startswith('{"ImportId"') for cell in row):
            return count
    cells = list(filter(None, rows[0])) if len(rows) > 1 else []
    is_drawn = all(set(cell) <= set("-=+: ") for cell in cells) and any(map(RULE.fullmatch, cells))
    # Missing values are written with dashes too, but then come up again.
    later = {cell for row in rows[1:] for cell in row} if is_drawn else set()
    return int(is_drawn and cells != ["---"] and not any(map(is_marker, later.intersection(cells))))


def _count_units(rows: list[Row], *, lenient: bool = False) -> int:
    """A logger or a spreadsheet may have a second such row."""
    if not _holds_units(rows, lenient):
        return 0
    is_wordy = not any(is_marker(cell) or re.search("[0-9]", cell) for cell in rows[1])
    return 1 + (is_wordy and _holds_units(rows[1:], lenient=True))


def _holds_units(rows: list[Row], lenient: bool) -> bool:
    """Whether the first of these rows is like `kg, m, -`, above columns of numbers."""
    if len(rows) < 3 - lenient or any(map(_is_typed, rows[0])):
        return False
    units = [(top, cells) for top, cells in _columns(rows) if top]
    if not all(_is_typed_column(cells) and (top == "-" or _is_word(top)) for top, cells in units):
        return False
    if len(units) == 1 and (unit := units[0][0]) != "-":
        return len(rows[0]) > 1 and (lenient or _is_unit(unit))
    return len(units) > 1


def _is_header(rows: list[Row]) -> bool:
    columns = _columns(rows)
    if len(rows[0]) > 1 and rows[0] == ["", *map(str, range(len(rows[0]) - 1))]:
        return all(row and row[0] for row in rows[1:_ROWS_COMPARED])  # pandas' default names
    if any(_is_word(top) and _is_typed_column(cells) for top, cells in columns):
        return True
    typed = [(top, cells) for top, cells in columns if top and _is_typed(top)]
    if not typed:
        # Among words alone, data gives itself away by coming up again in its column.
        return 2 * sum(top in cells for top, cells in columns) <= len(columns)
    if any(len(cells) > 1 and not any(map(_is_typed, cells)) for _, cells in typed):
        return True
    return _are_labels([top for top, _ in typed], [cell for _, cells in typed for cell in cells])


def _are_labels(tops: list[str], below: list[str]) -> bool:
    """Whether numbers or dates name their columns: years, months, wavelengths, or 0, 1, 2."""
    if not below:
        return False
    if all(map(_YEAR.fullmatch, tops)):
        return not any(map(_YEAR.fullmatch, below)) or (
            len(tops) > 1 and tops == sorted(set(tops)) and not all(map(_YEAR.fullmatch, below))
        )
    if not any(map(is_number, tops)):
        return all(map(is_number, below))
    if not all(map(_WHOLE.fullmatch, tops)):
        return False
    steps = {int(right) - int(left) for left, right in pairwise(tops)}
    series = len(steps) == 1 and min(steps) > 0 and (len(tops) > 2 or tops == ["0", "1"])
    return series and (len(tops) > 4 or not all(map(_WHOLE.fullmatch, below)))
