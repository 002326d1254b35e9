"""Opens a workbook: calamine reads one sheet, which is rewritten as CSV and read as such."""

from functools import partial
from pathlib import Path

import python_calamine as calamine

from models.errors import GradfitError, GradfitWarning, InvalidInputError, quote_names
from service.ingest.formats.base import RawTable, ReadRequest, damaged, no_rows
from service.ingest.formats.csv.dialect import Dialect
from service.ingest.formats.csv.reader import open_rows, write_rows
from service.ingest.formats.excel.archive import inspect_archive, ods_merges
from service.ingest.formats.excel.merges import Merge, unmerge
from service.ingest.values.cells import DECIMAL_SUFFIX, clean, format_value


def read_workbook(path: Path, request: ReadRequest) -> RawTable:
    """Open one sheet of an XLSX, XLS or ODS file."""
    try:
        file_format = inspect_archive(path, request.limits) if _is_zip(path) else "xls"
        # Given a path, calamine would go by its extension.
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = [clean(name) for name in book.sheet_names]
            sheet = _choose_sheet(book, names, request, load_merged_cells=file_format != "ods")
            request.limits.check_width(sheet.width)
            if sheet.start is None:
                raise no_rows()
            if file_format == "ods":
                merges = ods_merges(path, book.sheet_names.index(sheet.name))
            else:
                merges = _excel_merges(sheet)
            # calamine gives every row, but columns only from the first that has a value.
            _, first_column = sheet.start
            merges = [merge._replace(left=merge.left - first_column) for merge in merges]
            rows = (list(map(_format_cell, values)) for values in sheet.iter_rows())
            csv_path = write_rows(unmerge(rows, merges), request)
    except calamine.PasswordError as error:
        detail = "The workbook has a password. Save a copy without one."
        raise InvalidInputError("encrypted_file", detail) from error
    except (GradfitError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is not an Exception.
        raise damaged("workbook", error) from error

    table = open_rows(csv_path, request, Dialect())
    chosen = clean(sheet.name)
    found = {"format": file_format, "sheet": chosen, "sheets": names}
    table.parsing = table.parsing.model_copy(update=found)
    if len(names) > 1 and request.options.sheet is None:
        message = f"Sheet {chosen!r} was read. Pass sheet to choose among {quote_names(names)}."
        table.warnings.append(GradfitWarning(code="several_sheets", message=message))
    return table


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _choose_sheet(
    book: calamine.CalamineWorkbook, names: list[str], request: ReadRequest, load_merged_cells: bool
) -> calamine.CalamineSheet:
    """The sheet that was asked for, or that of training, or the first visible one with a table."""
    load = partial(book.get_sheet_by_index, load_merged_cells=load_merged_cells)
    if request.options.sheet is not None:
        return load(_sheet_index(request.options.sheet, names))
    if request.trained and request.trained.sheet in names:
        return load(names.index(request.trained.sheet))

    tallest = None
    for index, metadata in enumerate(book.sheets_metadata):
        if metadata.visible != calamine.SheetVisibleEnum.Visible:
            continue
        sheet = load(index)
        if sheet.height > 1 and sheet.width > 1:
            return sheet
        if tallest is None or sheet.height > tallest.height:
            tallest = sheet
    if tallest is None or not tallest.height:
        raise no_rows()
    return tallest


def _sheet_index(requested: str, names: list[str]) -> int:
    """Find a sheet by its name, or else by its number from 1."""
    if clean(requested) in names:
        return names.index(clean(requested))
    numbers = [str(number) for number in range(1, len(names) + 1)]
    if requested in numbers:
        return numbers.index(requested)
    detail = f"There is no sheet {requested!r}. The workbook has {quote_names(names)}."
    raise InvalidInputError("unknown_sheet", detail)


def _excel_merges(sheet: calamine.CalamineSheet) -> list[Merge]:
    return [
        Merge(top, left, height=bottom + 1 - top, width=right + 1 - left)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges
    ]


def _format_cell(value: object) -> str:
    """A cell's text. A number such as 1.234 gets a suffix, so that it cannot pass for 1,234."""
    text = format_value(value)
    has_three_decimals = text[-4:-3] == "."
    if has_three_decimals and isinstance(value, float) and 1 <= abs(value) < 1000:
        return text + DECIMAL_SUFFIX
    return text
