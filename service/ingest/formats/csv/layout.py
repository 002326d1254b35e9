"""Finds the table among a file's first rows: below any titles, with or without a header."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from service.ingest.formats.base import ReadRequest
from service.ingest.options import Parsing
from service.ingest.values.cells import HORIZONTAL_RULE, MARKDOWN_FENCE, clean, is_missing_marker
from service.ingest.values.dates import is_date
from service.ingest.values.numbers import is_number, parse_number

Row = list[str]

_ROWS_COMPARED = 20
_COLUMNS_COMPARED = 100
_YEAR = re.compile(r"(?:1[89]|20)\d\d")
_WHOLE = re.compile(r"[0-9]{1,9}")


class Layout(NamedTuple):
    """Where a table starts among a file's rows, and what stands above its data."""

    start: int
    has_header: bool
    subheader_rows: int = 0
    """Rows between the header and the data: units, a drawn rule, or a questionnaire's texts."""


class _ColumnSample(NamedTuple):
    """A cell of some row, and the first values below it."""

    top: str
    below: list[str]


def find_layout(raw_rows: Sequence[Row], request: ReadRequest) -> Layout:
    """The layout of a file's first rows, of which at least one has a value."""
    options = request.options
    trained = request.trained
    rows = [[cell.strip() for cell in row] for row in raw_rows]
    first = _first_filled_row(rows)
    start_is_given = options.skip_rows is not None

    if trained and options.header is not False:
        wanted = {name.casefold() for name in request.wanted}
        names_found = [len(wanted & {clean(cell).casefold() for cell in row}) for row in rows]
        if any(names_found):
            start = first if start_is_given else names_found.index(max(names_found))
            return Layout(start, True, _count_input_subheaders(rows[start:], wanted, trained))

    start = first if start_is_given else _skip_titles(rows, first)
    if trained and not trained.header and options.header is None:
        if not trained.skip_rows and not start_is_given:
            # Rows that lack their first cells look like titles, and none may be dropped.
            start = next(index for index, row in enumerate(raw_rows) if row)
        return Layout(start, False)

    below = rows[start + 1 :]
    subheader_rows = _count_decoration_rows(below)
    has_header = options.header
    if has_header is None:
        has_header = _starts_with_header([rows[start], *below[subheader_rows:]])
    if not has_header:
        return Layout(start, False)
    if not subheader_rows and not trained:
        subheader_rows = _count_units_rows(below)
    return Layout(start, True, subheader_rows)


def _first_filled_row(rows: list[Row]) -> int:
    """The first row with a value, other than a Markdown fence."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    if len(filled) > 1 and MARKDOWN_FENCE.fullmatch(rows[filled[0]][0]):
        return filled[1]
    return filled[0]


def _count_input_subheaders(rows: list[Row], wanted: set[str], trained: Parsing) -> int:
    """The rows to skip under the header of a prediction's input, which `rows` start with."""
    header, *below = rows
    if decoration_rows := _count_decoration_rows(below):
        return decoration_rows
    # Unless training had a units row, a word under a feature is more likely a mistake to report.
    next_row = dict(zip(header, below[0], strict=False)) if below else {}
    under_features = [cell for name, cell in next_row.items() if clean(name).casefold() in wanted]
    has_words = any(cell not in ("", "-") for cell in next_row.values())
    has_units = has_words and all(map(_is_unit, under_features))
    if trained.units_row or has_units or _starts_with_dashes_for_units(below):
        return _count_units_rows(below, lenient=True)
    return 0


def _starts_with_dashes_for_units(rows: list[Row]) -> bool:
    """Whether the first row is like `,,-,-`: blank above labels, and a dash for "no unit".

    A file that writes missing values as dashes would have them in every column, or in other rows.
    """
    if not rows or set(rows[0]) != {"", "-"} or any("-" in row for row in rows[1:]):
        return False
    return any(not top and below for top, below in _sample_columns(rows))


def _skip_titles(rows: list[Row], first: int) -> int:
    """The row at which the table starts, below any titles and export details."""
    value_counts = [sum(map(bool, row)) for row in rows]
    filled = [index for index in range(first, len(rows)) if value_counts[index]]
    # The lower half shows what the table's rows are like, since titles may fill the upper.
    lower_half = [rows[index] for index in filled[len(filled) // 2 :]]
    extent = median_low(map(_extent, lower_half))
    width = max(map(len, lower_half))
    max_values = max(value_counts[index] for index in filled if len(rows[index]) <= width)
    first_full = next(index for index in filled if value_counts[index] >= max_values)

    # Details above a table may be as full as its rows, but an empty line sets them apart.
    for rows_above, (previous, index) in enumerate(pairwise(filled[:10]), 1):
        follows_empty_line = index > previous + 1
        if not follows_empty_line or not _names_typed_columns(rows[index:]):
            continue
        # The details are pairs such as "Author,Ann", above a table of two columns.
        are_labelled = all(_is_word(rows[each][0]) for each in filled[: rows_above + 1])
        if are_labelled and max_values == 2 and value_counts[index] == 2:
            return index
        # The details are a small table themselves: a header and one record.
        is_record = rows_above == 2 and any(map(_is_typed, rows[previous]))
        if is_record and _names_typed_columns(rows[index:], min_columns=2):
            return index

    if first_full == first or _names_typed_columns(rows[first_full:]):
        return first_full
    for index in filled:
        if index == first_full or not _is_title(rows[index:], extent, max_values):
            return index
    return first_full


def _is_title(rows: list[Row], extent: int, max_values: int) -> bool:
    """Whether the first row is a title, for a table of this extent and this many values a row."""
    row, *below = rows
    next_is_filled = bool(below) and any(below[0])

    values = [cell for cell in row if cell]
    if len(values) == 1 and _is_word(values[0]) and max_values > 1:
        # Over two columns, this may also be a header with one name left blank.
        may_be_header = max_values == 2 and next_is_filled and len(row) >= extent
        if not may_be_header or _starts_with_header(below):
            return True
    # One name short may be a header over ragged rows, which must not pass for a title.
    min_cells = extent - 1 if len(row) > 1 and next_is_filled else extent
    if len(row) < min_cells:
        return True
    is_narrow = _extent(row) <= 2 and extent > 2
    return is_narrow and not next_is_filled and _is_word(row[0])


def _extent(row: Row) -> int:
    """The number of cells up to the last that has a value."""
    for index in reversed(range(len(row))):
        if row[index]:
            return index + 1
    return 0


def _is_typed(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean."""
    return is_number(cell) or is_date(cell) or cell.lower() in ("true", "false")


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_missing_marker(cell) and not _is_typed(cell)


def _sample_columns(rows: list[Row]) -> list[_ColumnSample]:
    """Each cell of the first row, with the values below it."""
    below = rows[1 : _ROWS_COMPARED + 1]
    columns = []
    for index, top in enumerate(rows[0][:_COLUMNS_COMPARED]):
        cells = (row[index] for row in below if index < len(row))
        values = [cell for cell in cells if cell and not is_missing_marker(cell)]
        columns.append(_ColumnSample(top, values))
    return columns


def _is_typed_column(cells: list[str]) -> bool:
    """Whether most of the first cells are typed."""
    first_cells = cells[:5]
    return 2 * sum(map(_is_typed, first_cells)) > len(first_cells)


def _names_typed_columns(rows: list[Row], min_columns: int = 1) -> bool:
    """Whether the first row has a word above every typed column."""
    tops = [top for top, below in _sample_columns(rows) if _is_typed_column(below)]
    return len(tops) >= min_columns and all(map(_is_word, tops))


def _is_unit(cell: str) -> bool:
    """Whether this can hardly be anything but a unit, or the lack of one."""
    if cell in ("", "-"):
        return True
    is_bracketed = cell[0] + cell[-1] in ("()", "[]")
    measure = parse_number(f"1 {cell}", ".")
    return is_bracketed or bool(measure and measure.unit)


def _count_decoration_rows(rows: list[Row]) -> int:
    """How many of the rows under a header are a drawn rule, or Qualtrics' questions and ids."""
    for count, row in enumerate(rows[:2], 1):
        if row and all(cell.startswith('{"ImportId"') for cell in row):
            return count
    return 1 if _starts_with_rule(rows) else 0


def _starts_with_rule(rows: list[Row]) -> bool:
    if len(rows) < 2:
        return False
    cells = [cell for cell in rows[0] if cell]
    is_drawn = all(set(cell) <= set("-=+: ") for cell in cells)
    if not is_drawn or cells == ["---"] or not any(map(HORIZONTAL_RULE.fullmatch, cells)):
        return False
    # Missing values are written with dashes too, but then they come up again.
    later_cells = {cell for row in rows[1:] for cell in row}
    return not any(is_missing_marker(cell) and cell in later_cells for cell in cells)


def _count_units_rows(rows: list[Row], *, lenient: bool = False) -> int:
    """How many of the rows under a header hold units. A data logger may write two."""
    if not _starts_with_units(rows, lenient):
        return 0
    second_is_data = any(is_missing_marker(cell) or re.search("[0-9]", cell) for cell in rows[1])
    if not second_is_data and _starts_with_units(rows[1:], lenient=True):
        return 2
    return 1


def _starts_with_units(rows: list[Row], lenient: bool) -> bool:
    """Whether the first of these rows is like `kg, m, -`, above columns of numbers."""
    min_rows = 2 if lenient else 3
    if len(rows) < min_rows or any(map(_is_typed, rows[0])):
        return False
    columns = [column for column in _sample_columns(rows) if column.top]
    for top, below in columns:
        if not _is_typed_column(below) or not (top == "-" or _is_word(top)):
            return False
    if len(columns) != 1:
        return len(columns) > 1
    # A single word may as well be a mistake in the first row of data.
    unit = columns[0].top
    return unit != "-" and len(rows[0]) > 1 and (lenient or _is_unit(unit))


def _starts_with_header(rows: list[Row]) -> bool:
    width = len(rows[0])
    pandas_default_names = ["", *map(str, range(width - 1))]
    if width > 1 and rows[0] == pandas_default_names:
        return all(row and row[0] for row in rows[1:_ROWS_COMPARED])
    columns = _sample_columns(rows)
    if any(_is_word(top) and _is_typed_column(below) for top, below in columns):
        return True
    typed = [column for column in columns if column.top and _is_typed(column.top)]
    if not typed:
        # Among words alone, a value comes up again in its column, and a name does not.
        repeated = sum(top in below for top, below in columns)
        return 2 * repeated <= len(columns)
    if any(len(below) > 1 and not any(map(_is_typed, below)) for _, below in typed):
        return True
    tops = [column.top for column in typed]
    values = [cell for column in typed for cell in column.below]
    return _are_names(tops, values)


def _are_names(tops: list[str], below: list[str]) -> bool:
    """Whether numbers or dates name their columns: years, months, wavelengths, or 0, 1, 2."""
    if not below:
        return False
    if all(map(_YEAR.fullmatch, tops)):
        if not any(map(_YEAR.fullmatch, below)):
            return True
        are_ascending = len(tops) > 1 and tops == sorted(set(tops))
        return are_ascending and not all(map(_YEAR.fullmatch, below))
    if not any(map(is_number, tops)):
        return all(map(is_number, below))
    if not all(map(_WHOLE.fullmatch, tops)):
        return False
    steps = {int(right) - int(left) for left, right in pairwise(tops)}
    rise_evenly = len(steps) == 1 and min(steps) > 0
    is_series = rise_evenly and (len(tops) > 2 or tops == ["0", "1"])
    # A short series may be chance, if the data is whole numbers too.
    return is_series and (len(tops) > 4 or not all(map(_WHOLE.fullmatch, below)))
