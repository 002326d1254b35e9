"""Chooses a type and a notation for each column, from its own evidence and its neighbours'."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from models.columns import Column, DateOrder, DecimalMark, Notation
from models.errors import GradfitWarning, InvalidInputError
from service.ingest.conventions import agreed, ambiguous_dates, ambiguous_numbers
from service.ingest.dates import FIRST_SHORT_YEAR, has_short_year, parse_date
from service.ingest.evidence import STRAY_SHARE, Evidence, Fit
from service.ingest.numbers import OTHER_MARK, is_currency, parse_number
from service.ingest.options import Parsing, ReadOptions


@dataclass(frozen=True)
class Guess:
    """A way to read a column. If a `rival` way fits the whole file too, `refusal` says so."""

    column: Column
    warning: GradfitWarning | None = None
    rival: Column | None = None
    refusal: InvalidInputError | None = None
    witness: str | None = None
    """In a column of bare decimals, one that shows the point, to stand for all that read well."""


def guess_columns(
    columns: Mapping[str, Evidence], options: ReadOptions, parsing: Parsing
) -> list[Guess]:
    evidence = columns.values()
    numbers = [each for each in evidence if each.type == "number"]
    if parsing.format != "csv":
        # Here a plain 2.5 was stored as a number, and says nothing of numbers stored as text.
        numbers = [each for each in numbers if each.comma_share]
    decimal = agreed(each.decimals.shown for each in numbers)
    order = agreed(each.orders.shown for each in evidence if each.type == "datetime")
    blank = Notation(missing=tuple(options.missing))
    guesses = []
    for name, each in columns.items():
        column = Column(name=name, type=each.type, notation=blank)
        if each.type == "number":
            guesses.append(_guess_numbers(column, each, options, parsing, decimal))
        elif each.type == "datetime":
            guesses.append(_guess_dates(column, each, options, order))
        elif each.type == "boolean":
            plain = each.booleans is None or each.booleans[1].lower() == "true"
            words = None if plain else each.booleans
            guesses.append(Guess(renotate(column, booleans=words)))
        else:
            guesses.append(Guess(column, None if each.forced else _mixed(name, each.numbers)))
    return guesses


def renotate(column: Column, **changes: object) -> Column:
    notation = column.notation.model_copy(update=changes) if changes else column.notation
    return Column(name=column.name, type=column.type, notation=notation)


def marker_values(markers: Sequence[str], decimal: DecimalMark) -> tuple[float, ...]:
    """The markers that are numbers, so that -200 also matches -200,0."""
    numbers = (
        parse_number(marker, decimal) or parse_number(marker, OTHER_MARK[decimal])
        for marker in markers
    )
    return tuple(number.value for number in numbers if number and math.isfinite(number.value))


def _guess_numbers(
    column: Column,
    evidence: Evidence,
    options: ReadOptions,
    parsing: Parsing,
    elsewhere: DecimalMark | None,
) -> Guess:
    decimal = _choose_decimal(evidence, options.decimal_mark, parsing, elsewhere)
    guess, fit = _notate(column, evidence, decimal)
    if decimal is None and (doubtful := evidence.decimals.doubtful):
        rival, _ = _notate(column, evidence, ",")
        return Guess(guess, rival=rival, refusal=ambiguous_numbers(column.name, doubtful))
    if not evidence.forced and not fit.holds:
        category = Column(name=column.name, type="category", notation=column.notation)
        return Guess(category, _mixed(column.name, evidence.numbers))
    if guess.notation.unit:
        return Guess(guess, _about_unit(guess, fit))
    if guess.notation.thousands or not fit.fitting or fit.strays:
        return Guess(guess)
    cells = [group.cell for group in fit.fitting]
    if all(cell.lstrip("-").isdigit() for cell in cells):
        return Guess(guess)
    witness = next((cell for cell in cells if not parse_number(cell, ",")), None)
    return Guess(guess, witness=witness)


def _about_unit(column: Column, fit: Fit) -> GradfitWarning | None:
    name, unit = column.name, column.notation.unit or ""
    if unit == "%":
        message = f"Column {name!r} holds percentages: 12% is read as 12, not 0.12."
        return GradfitWarning(code="percent_column", message=message)
    marked = Fit.of(fit.fitting, lambda cell: unit in cell)
    if is_currency(unit) or marked.share > 0.5:
        return None
    message = (
        f"Column {name!r} holds {marked.fitting[0].cell!r} among numbers with no unit, such as "
        f"{marked.strays[0].cell!r}. All are read as {unit}; convert any that are not."
    )
    return GradfitWarning(code="mixed_units", message=message)


def _choose_decimal(
    evidence: Evidence, asked: DecimalMark | None, parsing: Parsing, elsewhere: DecimalMark | None
) -> DecimalMark | None:
    """Settle the decimal mark. None means that nothing says which it is."""
    clues = evidence.decimals
    if clues.doubtful is None:
        return asked if asked in clues.votes else clues.shown or asked or elsewhere
    if asked and (parsing.format == "csv" or clues.shown != "."):
        return asked
    if elsewhere != "." and evidence.points_group_digits:
        return elsewhere
    # Outside semicolon files 1.234 is an everyday number, which a stray 1,5 must not upset.
    everyday = "." in clues.doubtful and parsing.delimiter != ";"
    if everyday and evidence.comma_share < STRAY_SHARE:
        if "." in clues.votes or not (clues.shown or elsewhere == ","):
            return "."
        return None if clues.shown or parsing.delimiter in (",", None) else ","
    if shown := clues.shown or elsewhere:
        return shown
    # In a comma-separated file, 950 beside "1,200" is how a spreadsheet groups thousands.
    ungrouped = any(group.cell.isdigit() and group.cell != "0" for group in evidence.shapes)
    return "." if ungrouped and parsing.delimiter == "," and "," in clues.doubtful else None


def _notate(column: Column, evidence: Evidence, decimal: DecimalMark | None) -> tuple[Column, Fit]:
    """Work out the rest of a notation from its decimal mark, and see which cells it reads."""
    numbers = {group.cell: parse_number(group.cell, decimal or ".") for group in evidence.shapes}
    units: dict[str, float] = defaultdict(float)
    thousands = None
    for group in evidence.shapes:
        if number := numbers[group.cell]:
            thousands = thousands or number.thousands
            if number.unit:
                units[number.unit] += group.rows
    unit = max(units, key=units.__getitem__, default=None)
    fit = Fit.of(
        evidence.shapes, lambda cell: (number := numbers[cell]) and number.unit in (None, unit)
    )
    missing = marker_values(column.notation.missing, decimal or ".")
    notated = renotate(
        column, decimal=decimal, thousands=thousands, unit=unit, missing_numbers=missing
    )
    return notated, fit


def _guess_dates(
    column: Column, evidence: Evidence, options: ReadOptions, elsewhere: DateOrder | None
) -> Guess:
    clues = evidence.orders
    cells = [group.cell for group in evidence.dates.fitting]
    column = renotate(column, date_format=options.date_format)
    order = options.date_order or clues.shown or elsewhere
    if clues.doubtful and not options.date_order and (len(clues.votes) > 1 or not order):
        refusal = ambiguous_dates(column.name, clues.doubtful)
        rival = renotate(column, date_order="mdy")
        return Guess(renotate(column, date_order="dmy"), rival=rival, refusal=refusal)
    column = renotate(column, date_order=order)
    short = next(filter(has_short_year, cells), None)
    if short and not options.date_order and not options.date_format:
        message = (
            f"Column {column.name!r} has years of two digits: {short!r} is read as "
            f"{parse_date(short, order)}, since {FIRST_SHORT_YEAR % 100} to 99 are taken for the "
            "1900s. If the year comes first, pass date_order=ymd, or a date_format."
        )
        return Guess(column, GradfitWarning(code="short_years", message=message))
    return Guess(column)


def _mixed(name: str, numbers: Fit) -> GradfitWarning | None:
    """Warn of a column that is mostly numbers and is not read as such."""
    if numbers.share < 0.5 or numbers.has_few_levels:
        return None
    if not numbers.strays and all(group.cell.lstrip("-").isdigit() for group in numbers.fitting):
        return None
    odd = (
        f"other values, such as {numbers.strays[0].cell!r}"
        if numbers.strays
        else "those of another notation or unit"
    )
    return GradfitWarning(
        code="mixed_column",
        message=f"Column {name!r} mixes numbers with {odd}, so its values are read as labels. "
        f"Pass type={name}:number to read the numbers and make the rest missing.",
    )
