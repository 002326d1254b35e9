"""Turns an upload into a typed Arrow file and its summary.

Types are guessed from the first batch and checked on every cell as the file is written. Only
when a later cell overturns a guess is the file read again.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import pyarrow as pa

from models.data.schema import Column, ColumnProfile, ColumnType
from models.data.threads import in_parallel
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError, quote_names
from service.ingest.formats import open_table
from service.ingest.formats.base import RawTable, ReadRequest, scratch_folder
from service.ingest.inference.column_types import SampleAnalysis
from service.ingest.inference.data_rows import UploadRows
from service.ingest.inference.notations import Guess, guess_columns
from service.ingest.inference.scan import CellSample, ColumnScan
from service.ingest.options import EVERY_COLUMN, Limits, Parsing, ReadOptions, TableSummary
from service.ingest.profiling.statistics import profile_column
from service.ingest.refinement import read_table, refine
from service.ingest.values.ambiguity import consensus
from service.ingest.values.casting import RULES, cast
from service.ingest.values.cells import is_present

# A guess settles in two passes, three at worst. Whatever it then cannot read is reported.
_MAX_PASSES = 4
_MIN_ROWS_FOR_THREADS = 100_000
_MAX_BATCH_ROWS = 65_536
_OPTIONS_KEY = b"gradfit.read_options"


def ingest(source: Path, destination: Path, options: ReadOptions, limits: Limits) -> TableSummary:
    """Write the table in `source` to `destination` as an Arrow IPC file, and describe it."""
    try:
        with scratch_folder(destination.parent) as scratch:
            table = open_table(source, ReadRequest(options, limits, scratch))
            return _Ingestion(table, destination, options, limits).run()
    except BaseException:
        destination.unlink(missing_ok=True)
        raise


def upload_options(table: pa.Table) -> ReadOptions | None:
    """The options with which `ingest` wrote a table, or None if its file does not record them."""
    recorded = (table.schema.metadata or {}).get(_OPTIONS_KEY)
    return None if recorded is None else ReadOptions.model_validate_json(recorded)


def read_column_again(
    source: Path, column: Column, options: ReadOptions, limits: Limits
) -> pa.ChunkedArray:
    """One column of an upload in another notation: its rows, followed by those of any footer."""
    with scratch_folder(Path(gettempdir())) as scratch:
        table = open_table(source, ReadRequest(options, limits, scratch))
        position = table.names.index(column.name)
        batches = UploadRows(table, limits).batches()
        return pa.chunked_array([cast(batch.cells[position], column).values for batch in batches])


class _Ingestion:
    """The passes over one upload. Columns are known by their position in the file."""

    def __init__(
        self, table: RawTable, destination: Path, options: ReadOptions, limits: Limits
    ) -> None:
        self._table = table
        self._destination = destination
        self._options = options
        self._rows = UploadRows(table, limits)
        self._forced = _forced_types(options, table.names)
        self._samples = [CellSample() for _ in table.names]

    def run(self) -> TableSummary:
        for sample, cells in zip(self._samples, self._rows.first_batch.cells, strict=True):
            sample.draw(cells, np.flatnonzero(is_present(cells)), "parsed")
        analyses = [self._analyse(position) for position in range(len(self._samples))]
        guesses = self._guess(analyses)

        for attempt in range(1, _MAX_PASSES + 1):
            kept = self._kept_columns()
            scans = list(map(ColumnScan, guesses, self._samples))
            self._write({position: scans[position] for position in kept})

            changed = [position for position, scan in enumerate(scans) if scan.needs_analysis]
            for position in changed:
                analyses[position] = self._analyse(position)
            refined = self._guess(analyses) if changed else guesses
            if self._options.footer and self._rows.exclude_footer(read_table(self._destination)):
                # The footer's cells must have no say in the types.
                self._samples = [CellSample() for _ in self._samples]
            elif kept == self._kept_columns() and all(map(ColumnScan.is_valid_for, scans, refined)):
                guesses = refined
                break
            if attempt < _MAX_PASSES:  # After the last pass, the guesses must describe the file.
                guesses = refined

        for guess in guesses:
            if guess.error:
                raise guess.error
        return self._summarise(kept, guesses, scans)

    def _analyse(self, position: int) -> SampleAnalysis:
        sample = self._samples[position]
        return SampleAnalysis(sample.rows_by_cell, self._forced[position], self._options)

    def _guess(self, analyses: list[SampleAnalysis]) -> list[Guess]:
        by_name = dict(zip(self._table.names, analyses, strict=True))
        return guess_columns(by_name, self._options, self._table.parsing)

    def _kept_columns(self) -> list[int]:
        """Every column but those with neither a name nor a value, which spreadsheets leave."""
        return [
            position
            for position, title in enumerate(self._table.titles)
            if title or self._rows.column_has_values[position]
        ]

    def _write(self, scans: dict[int, ColumnScan]) -> None:
        """Make one pass over the file, and write what the scans cast."""
        columns = [scan.guess.column for scan in scans.values()]
        fields = [(column.name, RULES[column.type].arrow_type) for column in columns]
        options = self._options.model_dump_json(
            include=set(ReadOptions.model_fields), exclude_defaults=True
        )
        schema = pa.schema(fields, metadata={_OPTIONS_KEY: options})
        float_columns = self._table.float_columns
        float_columns.clear()
        float_columns.update(position for position, scan in scans.items() if scan.accepts_floats)
        with pa.ipc.new_file(str(self._destination), schema) as writer:
            for batch in self._rows.batches():
                values = [
                    scan.read(batch.cells[position], batch) for position, scan in scans.items()
                ]
                writer.write_table(pa.table(values, schema=schema), _MAX_BATCH_ROWS)

    def _summarise(
        self, kept: list[int], guesses: list[Guess], scans: list[ColumnScan]
    ) -> TableSummary:
        typed = read_table(self._destination)

        def profile(position: int) -> ColumnProfile:
            guess = guesses[position]
            scan = scans[position]
            return profile_column(
                scan.with_failures_as_missing(guess.column),
                typed[guess.column.name],
                forced=self._forced[position] is not None,
                warnings=[warning for warning in (scan.warning(), guess.warning) if warning],
            )

        if typed.num_rows > _MIN_ROWS_FOR_THREADS:
            profiles = list(in_parallel(profile, kept))
        else:
            profiles = list(map(profile, kept))
        forced = {self._table.names[position] for position in kept if self._forced[position]}
        profiles = refine(self._destination, profiles, self._options, forced)
        warnings = [*self._table.warnings, *self._renaming_warnings(), *self._rows.warnings()]
        for column in profiles:
            warnings += column.warnings
        return TableSummary(
            rows=typed.num_rows,
            columns=profiles,
            parsing=self._parsing(profiles),
            warnings=_truncate(warnings),
        )

    def _renaming_warnings(self) -> Iterator[GradfitWarning]:
        table = self._table
        renamed = [
            table.names[position]
            for position in self._kept_columns()
            if table.names[position] != table.titles[position]
        ]
        if renamed and table.parsing.header:
            message = f"Columns with blank or repeated names became {quote_names(renamed)}."
            yield GradfitWarning(code="renamed_columns", message=message)

    def _parsing(self, profiles: list[ColumnProfile]) -> Parsing:
        """The format's choices, completed by what the passes found."""
        notations = [profile.notation for profile in profiles]
        decimal = consensus(notation.decimal for notation in notations)
        found = {
            "decimal": self._options.decimal_mark or decimal or ".",
            "thousands": consensus(notation.thousands for notation in notations),
            "date_order": consensus(notation.date_order for notation in notations),
            "empty_rows": self._rows.empty_rows,
            "footer_rows": self._rows.footer_rows,
            "short_rows": self._rows.short_rows,
        }
        return self._table.parsing.model_copy(update=found)


def _forced_types(options: ReadOptions, names: list[str]) -> list[ColumnType | None]:
    """For each column, the type that the options give it, if any."""
    types = options.types
    if unknown := types.keys() - {EVERY_COLUMN, *names}:
        name = min(unknown)
        nearest = get_close_matches(name, names) or names
        raise InvalidInputError(
            "unknown_column",
            f"`type` names {name!r}, which is not a column. Try {quote_names(nearest)}.",
        )
    return [types.get(name, types.get(EVERY_COLUMN)) for name in names]


def _truncate(warnings: list[GradfitWarning]) -> list[GradfitWarning]:
    if len(warnings) <= MAX_REPORTED:
        return warnings
    shown = warnings[: MAX_REPORTED - 1]
    message = f"{len(warnings) - len(shown):,} more warnings are listed with their columns."
    return [*shown, GradfitWarning(code="more_warnings", message=message)]
