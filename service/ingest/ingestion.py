"""Turns an upload into a typed Arrow file and its profile.

Types are guessed from the first batch and checked on every cell as the file is written. Only
when a later cell overturns a guess is the file read again.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pyarrow as pa

from models.columns import ColumnProfile, ColumnType
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError, quote_names
from models.threads import in_parallel
from service.ingest.cells import present
from service.ingest.conventions import agreed
from service.ingest.conversion import ARROW_TYPES
from service.ingest.evidence import Evidence
from service.ingest.formats import open_table
from service.ingest.inference import Guess, guess_columns
from service.ingest.options import EVERY_COLUMN, Limits, Parsing, ReadOptions, TableSummary
from service.ingest.profile import profile_column
from service.ingest.rows import DataRows
from service.ingest.survey import Sample, Survey
from service.ingest.table import RawTable, Request, scratch_folder

# A guess settles in two passes, three at worst. Whatever it then cannot read is reported.
_MOST_PASSES = 4
_ROWS_WORTH_THREADS = 100_000
_MOST_ROWS_IN_BATCH = 65_536


def ingest(source: Path, destination: Path, options: ReadOptions, limits: Limits) -> TableSummary:
    """Write the table in `source` to `destination` as an Arrow IPC file, and describe it."""
    try:
        with scratch_folder(destination.parent) as scratch:
            table = open_table(source, Request(options, limits, scratch))
            return _Ingestion(table, destination, options, limits).run()
    except BaseException:
        destination.unlink(missing_ok=True)
        raise


class _Ingestion:
    def __init__(
        self, table: RawTable, destination: Path, options: ReadOptions, limits: Limits
    ) -> None:
        self._table = table
        self._destination = destination
        self._options = options
        self._rows = DataRows(table, limits)
        self._forced = _forced_types(options, table.names)
        self._samples = [Sample() for _ in table.names]

    def run(self) -> TableSummary:
        for sample, cells in zip(self._samples, self._rows.first.cells, strict=True):
            sample.draw(cells, np.flatnonzero(present(cells)), "read")
        evidence = list(map(self._examine, range(len(self._samples))))
        guesses = self._guess(evidence)
        for attempt in range(1, _MOST_PASSES + 1):
            kept = self._kept()
            surveys = list(map(Survey, guesses, self._samples))
            self._write({position: surveys[position] for position in kept})
            news = [position for position, survey in enumerate(surveys) if survey.has_news]
            for position in news:
                evidence[position] = self._examine(position)
            revised = self._guess(evidence) if news else guesses
            if self._options.footer and self._rows.leave_out_foot(self._stored()):
                self._samples = [Sample() for _ in self._samples]
            elif kept == self._kept() and all(map(Survey.stands, surveys, revised)):
                guesses = revised
                break
            if attempt < _MOST_PASSES:
                guesses = revised
        for guess in guesses:
            if guess.refusal:
                raise guess.refusal
        return self._summarise({at: (guesses[at], surveys[at]) for at in kept})

    def _examine(self, position: int) -> Evidence:
        return Evidence(self._samples[position].cells, self._forced[position], self._options)

    def _guess(self, evidence: list[Evidence]) -> list[Guess]:
        columns = dict(zip(self._table.names, evidence, strict=True))
        return guess_columns(columns, self._options, self._table.parsing)

    def _kept(self) -> list[int]:
        """Every column but those with neither a name nor a value, which spreadsheets leave."""
        titles = self._table.titles
        return [at for at, title in enumerate(titles) if title or self._rows.filled[at]]

    def _write(self, surveys: dict[int, Survey]) -> None:
        columns = [survey.guess.column for survey in surveys.values()]
        schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])
        self._table.decimals.clear()
        self._table.decimals.update(at for at, survey in surveys.items() if survey.needs_no_text)
        with pa.ipc.new_file(str(self._destination), schema) as writer:
            for batch in self._rows.batches():
                values = [survey.read(batch.cells[at], batch) for at, survey in surveys.items()]
                writer.write_table(pa.table(values, schema=schema), _MOST_ROWS_IN_BATCH)

    def _stored(self) -> pa.Table:
        with pa.memory_map(str(self._destination)) as mapped:
            return pa.ipc.open_file(mapped).read_all()

    def _summarise(self, results: dict[int, tuple[Guess, Survey]]) -> TableSummary:
        stored = self._stored()

        def profile(position: int) -> ColumnProfile:
            guess, survey = results[position]
            return profile_column(
                survey.remember_strays(guess.column),
                stored[guess.column.name],
                forced=self._forced[position] is not None,
                warnings=[notice for notice in (survey.warning(), guess.warning) if notice],
            )

        each = in_parallel if stored.num_rows > _ROWS_WORTH_THREADS else map
        profiles = list(each(profile, results))
        warnings = [*self._table.warnings, *self._renamed(), *self._rows.warnings()]
        warnings += [notice for profile in profiles for notice in profile.warnings]
        return TableSummary(
            rows=stored.num_rows,
            columns=profiles,
            parsing=self._parsing(profiles),
            warnings=_bounded(warnings),
        )

    def _renamed(self) -> Iterator[GradfitWarning]:
        titles, names = self._table.titles, self._table.names
        if not self._table.parsing.header:
            return
        if renamed := [names[at] for at in self._kept() if names[at] != titles[at]]:
            message = f"Columns with blank or repeated names became {quote_names(renamed)}."
            yield GradfitWarning(code="renamed_columns", message=message)

    def _parsing(self, profiles: list[ColumnProfile]) -> Parsing:
        notations = [profile.notation for profile in profiles]
        decimal = self._options.decimal_mark or agreed(each.decimal for each in notations)
        decided = {
            "decimal": decimal or ".",
            "thousands": agreed(each.thousands for each in notations),
            "date_order": agreed(each.date_order for each in notations),
            "empty_rows": self._rows.empty,
            "footer_rows": self._rows.footer,
            "short_rows": self._rows.short,
        }
        return self._table.parsing.model_copy(update=decided)


def _forced_types(options: ReadOptions, names: list[str]) -> list[ColumnType | None]:
    types = options.types
    for name in types.keys() - {EVERY_COLUMN, *names}:
        nearest = get_close_matches(name, names) or names
        raise InvalidInputError(
            "unknown_column",
            f"`type` names {name!r}, which is not a column. Try {quote_names(nearest)}.",
        )
    return [types.get(name, types.get(EVERY_COLUMN)) for name in names]


def _bounded(warnings: list[GradfitWarning]) -> list[GradfitWarning]:
    if len(warnings) <= MAX_REPORTED:
        return warnings
    shown = warnings[: MAX_REPORTED - 1]
    message = f"{len(warnings) - len(shown):,} more warnings are listed with their columns."
    return [*shown, GradfitWarning(code="more_warnings", message=message)]
