"""Excel and OpenDocument workbooks, read by calamine."""

from functools import partial
from pathlib import Path

import python_calamine as calamine

from models.errors import (
    GradfitError,
    GradfitWarning,
    InvalidInputError,
    quote_names,
)
from service.ingest.cells import STORED_MARK, spell, tidy
from service.ingest.formats.archive import inspect_archive, ods_merges
from service.ingest.formats.delimited import read_rows, write_rows
from service.ingest.formats.dialect import Dialect
from service.ingest.formats.merges import Merge, unmerged
from service.ingest.table import RawTable, Request, damaged, no_rows


def read(path: Path, request: Request) -> RawTable:
    try:
        kind = inspect_archive(path, request.limits) if _is_zip(path) else "xls"
        # Given a path, calamine would go by its extension.
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = [tidy(name) for name in book.sheet_names]
            sheet = _choose_sheet(book, names, request, load_merged_cells=kind != "ods")
            request.limits.check_width(sheet.width)
            if sheet.start is None:
                raise no_rows()
            position = book.sheet_names.index(sheet.name)
            merges = ods_merges(path, position) if kind == "ods" else _merges(sheet)
            # Rows come from the sheet's first, but columns only from the first that has a value.
            merges = [merge._replace(left=merge.left - sheet.start[1]) for merge in merges]
            spelt = (list(map(_spell, values)) for values in sheet.iter_rows())
            rows = write_rows(unmerged(spelt, merges), request)
    except calamine.PasswordError as error:
        detail = "The workbook has a password. Save a copy without one."
        raise InvalidInputError("encrypted_file", detail) from error
    except (GradfitError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is not an Exception.
        raise damaged("workbook", error) from error
    table = read_rows(rows, request, Dialect())
    chosen = tidy(sheet.name)
    found = {"format": kind, "sheet": chosen, "sheets": names}
    table.parsing = table.parsing.model_copy(update=found)
    if len(names) > 1 and request.options.sheet is None:
        message = f"Sheet {chosen!r} was read. Pass sheet to choose among {quote_names(names)}."
        table.warnings.append(GradfitWarning(code="several_sheets", message=message))
    return table


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _choose_sheet(
    book: calamine.CalamineWorkbook, names: list[str], request: Request, load_merged_cells: bool
) -> calamine.CalamineSheet:
    load = partial(book.get_sheet_by_index, load_merged_cells=load_merged_cells)
    if (asked := request.options.sheet) is not None:
        numbered = {str(at + 1): at for at in range(len(names))}
        position = names.index(tidy(asked)) if tidy(asked) in names else numbered.get(asked)
        if position is None:
            detail = f"There is no sheet {asked!r}. The workbook has {quote_names(names)}."
            raise InvalidInputError("unknown_sheet", detail)
        return load(position)
    if request.trained and request.trained.sheet in names:
        return load(names.index(request.trained.sheet))
    # The first visible sheet with a table on it; failing that, with anything on it.
    fallback = None
    for position, about in enumerate(book.sheets_metadata):
        if about.visible == calamine.SheetVisibleEnum.Visible:
            sheet = load(position)
            if sheet.height > 1 and sheet.width > 1:
                return sheet
            if sheet.height > (fallback.height if fallback else 0):
                fallback = sheet
    if fallback is None:
        raise no_rows()
    return fallback


def _merges(sheet: calamine.CalamineSheet) -> list[Merge]:
    return [
        Merge(top, left, bottom + 1 - top, right + 1 - left)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges
    ]


def _spell(value: object) -> str:
    text = spell(value)
    looks_grouped = type(value) is float and text[-4:-3] == "." and 1 <= abs(value) < 1000
    return text + STORED_MARK * looks_grouped
