"""Guesses the notation of each column of an upload, from its sample and from the other columns."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from models.data.schema import Column, DateOrder, DecimalMark, Notation
from models.errors import GradfitWarning, InvalidInputError
from service.ingest.inference.column_types import MAX_FAILURE_SHARE, SampleAnalysis, TypeMatch
from service.ingest.options import Parsing, ReadOptions
from service.ingest.values.ambiguity import ambiguous_dates, ambiguous_numbers, consensus
from service.ingest.values.casting import with_notation
from service.ingest.values.dates import FIRST_SHORT_YEAR, has_short_year, parse_date
from service.ingest.values.numbers import is_currency, numeric_markers, parse_number


@dataclass(frozen=True)
class Guess:
    """A type and a notation for one column, which the rest of the file may still overturn."""

    column: Column
    warning: GradfitWarning | None = None
    alternative: Column | None = None
    """Another notation that fits the sample just as well."""
    error: InvalidInputError | None = None
    """What to raise if the alternative fits the whole file too."""
    plain_example: str | None = None
    """In a column of plain decimals, a cell that proves the point. It stands in the sample for
    every cell that parses, so that those need not be sampled."""


def guess_columns(
    analyses: Mapping[str, SampleAnalysis], options: ReadOptions, parsing: Parsing
) -> list[Guess]:
    """A guess for each column. The conventions that the file agrees on settle ambiguous ones."""
    numbers = [analysis for analysis in analyses.values() if analysis.type == "number"]
    dates = [analysis for analysis in analyses.values() if analysis.type == "datetime"]
    if parsing.format != "csv":
        # Here a plain 2.5 was stored as a number, and says nothing of numbers stored as text.
        numbers = [analysis for analysis in numbers if analysis.comma_share]
    file_decimal = consensus(analysis.decimal_votes.winner for analysis in numbers)
    file_order = consensus(analysis.order_votes.winner for analysis in dates)

    notation = Notation(missing=tuple(options.missing))
    guesses = []
    for name, analysis in analyses.items():
        column = Column(name=name, type=analysis.type, notation=notation)
        if analysis.type == "number":
            guess = _guess_numbers(column, analysis, options, parsing, file_decimal)
        elif analysis.type == "datetime":
            guess = _guess_dates(column, analysis, options, file_order)
        elif analysis.type == "boolean":
            guess = _guess_booleans(column, analysis.booleans)
        elif analysis.forced:
            guess = Guess(column)
        else:
            guess = Guess(column, _mixed_column_warning(name, analysis.numbers))
        guesses.append(guess)
    return guesses


def _guess_booleans(column: Column, words: tuple[str, str] | None) -> Guess:
    if words is None or words[1].lower() == "true":
        return Guess(column)
    return Guess(with_notation(column, booleans=words))


def _guess_numbers(
    column: Column,
    analysis: SampleAnalysis,
    options: ReadOptions,
    parsing: Parsing,
    file_decimal: DecimalMark | None,
) -> Guess:
    decimal = _choose_decimal(analysis, options.decimal_mark, parsing, file_decimal)
    guessed, match = _complete_notation(column, analysis, decimal)
    ambiguous_cell = analysis.decimal_votes.ambiguous_cell
    if decimal is None and ambiguous_cell:
        alternative, _ = _complete_notation(column, analysis, ",")
        error = ambiguous_numbers(column.name, ambiguous_cell)
        return Guess(guessed, alternative=alternative, error=error)
    if not analysis.forced and not match.is_convincing:
        category = Column(name=column.name, type="category", notation=column.notation)
        return Guess(category, _mixed_column_warning(column.name, analysis.numbers))
    if guessed.notation.unit:
        return Guess(guessed, _unit_warning(column.name, guessed.notation.unit, match))
    if guessed.notation.thousands or match.failed or _are_all_whole(match):
        return Guess(guessed)
    cells = (group.cell for group in match.passed)
    example = next((cell for cell in cells if not parse_number(cell, ",")), None)
    return Guess(guessed, plain_example=example)


def _choose_decimal(
    analysis: SampleAnalysis,
    requested: DecimalMark | None,
    parsing: Parsing,
    file_decimal: DecimalMark | None,
) -> DecimalMark | None:
    """The column's decimal mark, or None if nothing says which it is."""
    votes = analysis.decimal_votes
    if votes.ambiguous_cell is None:
        if requested in votes.counts:
            return requested
        return votes.winner or requested or file_decimal
    # A typed format writes its numbers with a point, whatever the request says of its text.
    if requested and (parsing.format == "csv" or votes.winner != "."):
        return requested
    if file_decimal != "." and analysis.points_may_group_digits:
        return file_decimal

    # Outside semicolon files 1.234 is an everyday decimal, which a rare 1,5 must not overturn.
    is_everyday_decimal = "." in votes.ambiguous_cell and parsing.delimiter != ";"
    if is_everyday_decimal and analysis.comma_share < MAX_FAILURE_SHARE:
        if "." in votes.counts:
            return "."
        if votes.winner == ",":
            return None
        if file_decimal != ",":
            return "."
        return None if parsing.delimiter in (",", None) else ","

    if votes.winner or file_decimal:
        return votes.winner or file_decimal
    # In a comma-separated file, 950 beside "1,200" is how a spreadsheet groups thousands.
    has_ungrouped = any(group.cell.isdigit() and group.cell != "0" for group in analysis.shapes)
    if has_ungrouped and parsing.delimiter == "," and "," in votes.ambiguous_cell:
        return "."
    return None


def _complete_notation(
    column: Column, analysis: SampleAnalysis, decimal: DecimalMark | None
) -> tuple[Column, TypeMatch]:
    """Work out the rest of a notation from its decimal mark, and see which cells it reads."""
    numbers = {group.cell: parse_number(group.cell, decimal or ".") for group in analysis.shapes}
    rows_by_unit: dict[str, float] = defaultdict(float)
    thousands = None
    for group in analysis.shapes:
        if number := numbers[group.cell]:
            thousands = thousands or number.thousands
            if number.unit:
                rows_by_unit[number.unit] += group.rows
    unit = max(rows_by_unit, key=rows_by_unit.__getitem__, default=None)

    def is_readable(cell: str) -> bool:
        number = numbers[cell]
        return number is not None and number.unit in (None, unit)

    markers = numeric_markers(column.notation.missing, decimal or ".")
    completed = with_notation(
        column, decimal=decimal, thousands=thousands, unit=unit, missing_numbers=markers
    )
    return completed, TypeMatch.of(analysis.shapes, is_readable)


def _guess_dates(
    column: Column, analysis: SampleAnalysis, options: ReadOptions, file_order: DateOrder | None
) -> Guess:
    votes = analysis.order_votes
    column = with_notation(column, date_format=options.date_format, local_time=True)
    order = options.date_order or votes.winner or file_order
    is_unsettled = not order or len(votes.counts) > 1
    if votes.ambiguous_cell and is_unsettled and not options.date_order:
        return Guess(
            with_notation(column, date_order="dmy"),
            alternative=with_notation(column, date_order="mdy"),
            error=ambiguous_dates(column.name, votes.ambiguous_cell),
        )
    column = with_notation(column, date_order=order)
    if options.date_order or options.date_format:
        return Guess(column)
    cells = (group.cell for group in analysis.dates.passed)
    short = next(filter(has_short_year, cells), None)
    if short is None:
        return Guess(column)
    message = (
        f"Column {column.name!r} has years of two digits: {short!r} is read as "
        f"{parse_date(short, order)}, since {FIRST_SHORT_YEAR % 100} to 99 are taken for the "
        "1900s. If the year comes first, pass date_order=ymd, or a date_format."
    )
    return Guess(column, GradfitWarning(code="short_years", message=message))


def _are_all_whole(numbers: TypeMatch) -> bool:
    return all(group.cell.lstrip("-").isdigit() for group in numbers.passed)


def _unit_warning(name: str, unit: str, numbers: TypeMatch) -> GradfitWarning | None:
    """Warn of percentages, and of a unit that most of the column's cells lack."""
    if unit == "%":
        message = f"Column {name!r} holds percentages: 12% is read as 12, not 0.12."
        return GradfitWarning(code="percent_column", message=message)
    with_unit = TypeMatch.of(numbers.passed, lambda cell: unit in cell)
    if is_currency(unit) or with_unit.share > 0.5:
        return None
    message = (
        f"Column {name!r} holds {with_unit.passed[0].cell!r} among numbers with no unit, such as "
        f"{with_unit.failed[0].cell!r}. All are read as {unit}; convert any that are not."
    )
    return GradfitWarning(code="mixed_units", message=message)


def _mixed_column_warning(name: str, numbers: TypeMatch) -> GradfitWarning | None:
    """Warn of a column that is mostly numbers and is read as labels."""
    if numbers.share < 0.5 or numbers.has_few_levels:
        return None
    if numbers.failed:
        others = f"other values, such as {numbers.failed[0].cell!r}"
    elif _are_all_whole(numbers):
        return None  # These are codes such as 00742, which are labels by right.
    else:
        others = "those of another notation or unit"
    return GradfitWarning(
        code="mixed_column",
        message=f"Column {name!r} mixes numbers with {others}, so its values are read as labels. "
        f"Pass type={name}:number to read the numbers and make the rest missing.",
    )
