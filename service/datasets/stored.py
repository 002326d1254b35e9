"""A stored dataset as a model's input: in the model's types, notations and levels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache

from models.data.arrays import FloatArray
from models.data.batch import InputBatch, Level, batch_from_table
from models.data.schema import Column
from models.data.target import Target, as_labels
from models.errors import GradfitWarning, InvalidInputError, quote_names
from models.features.preprocessor import Preprocessor
from models.predictor import Manifest
from service.datasets import files
from service.datasets.lookup import find_dataset
from service.errors import ConflictError, files_missing
from service.ingest import (
    PARSE_FAILURES,
    Parsing,
    ReadOptions,
    admits_unit,
    has_same_rows,
    has_same_values,
    match_levels,
    missing_features,
    null_missing_numbers,
    read_column_again,
    read_columns,
    recast,
    refuse_fractions,
    trained_levels,
    upload_options,
    with_notation,
)
from service.runtime.pool import reading_limits
from service.runtime.resources import resources

LABEL_TYPES = ("category", "text")

# A large dataset is scored in many calls to a pool process, which must not each read its original
# again. The tables are mapped from temporary files, so they take disk space and not memory.
_reread_tables = LRUCache[tuple[object, ...], pa.Table](maxsize=4)
_reread_times = LRUCache[tuple[str, Column], pa.ChunkedArray](maxsize=16)


class _StoredColumn(Column, frozen=True):
    """The part of a column's profile that is needed here. The whole is slow to validate."""

    whole: bool = False
    warnings: tuple[GradfitWarning, ...] = ()

    @property
    def had_parse_failures(self) -> bool:
        return any(warning.code == PARSE_FAILURES for warning in self.warnings)


class StoredDataset:
    """An open dataset, whose upload may have typed its columns differently from a model's."""

    def __init__(self, reference: str) -> None:
        _, database, storage = resources()
        with database.begin() as session:
            self.dataset = find_dataset(session, reference)
        self._uploaded_table = files.map_table(storage, self.dataset)
        self._uploaded_columns = {
            profile["name"]: _StoredColumn.model_validate(profile)
            for profile in self.dataset.columns
        }
        # These two are replaced if the original file is read again.
        self.table = self._uploaded_table
        self._columns = self._uploaded_columns

    def read_as_input(
        self, columns: Sequence[Column], trained: Parsing, id_column: str | None = None
    ) -> None:
        """Make `table` hold these columns as `/predict` would read them from the dataset's file.

        The typed copy usually does already. Where it may not, the original is read again with the
        upload's options. `trained` describes the model's training file.
        """
        options = upload_options(self._uploaded_table)
        if options is None:  # Without them, a second reading might undo the user's choices.
            return
        wanted = {column.name: column for column in columns}
        if id_column is not None and id_column not in wanted:
            as_text = Column(name=id_column, type="text")
            wanted[id_column] = self._uploaded_columns.get(id_column, as_text)
        unchanged = {
            name: stored
            for name, stored in self._uploaded_columns.items()
            if name in wanted and has_same_values(stored, wanted[name], options)
        }
        parsing = Parsing.model_validate(self.dataset.parsing)
        if len(unchanged) == len(wanted) and has_same_rows(parsing, trained):
            return

        # What the upload accepted with a warning is accepted again.
        lenient = tuple(name for name, stored in unchanged.items() if stored.had_parse_failures)
        if parsing.short_rows:
            trained = trained.model_copy(update={"short_rows": parsing.short_rows})
        self._columns = {
            name: _StoredColumn(
                name=name,
                type=column.type,
                notation=column.notation,
                whole=name in unchanged and unchanged[name].whole,
            )
            for name, column in wanted.items()
        }
        self.table = self._reread(tuple(self._columns.values()), options, trained, lenient)

    def with_markers(self, target: Column) -> Column:
        """A model's target, for which the markers that this upload found mean no target too."""
        stored = self._uploaded_columns.get(target.name)
        if stored is None or stored.type != "number":
            return target
        markers = {*target.notation.missing_numbers, *stored.notation.missing_numbers}
        return with_notation(target, missing_numbers=tuple(sorted(markers)))

    def _reread(
        self,
        columns: tuple[Column, ...],
        options: ReadOptions,
        trained: Parsing,
        lenient: tuple[str, ...],
    ) -> pa.Table:
        key = (self.dataset.id, columns, trained.model_dump_json())
        if key in _reread_tables:
            return _reread_tables[key]
        limits = reading_limits(resources().settings)
        try:
            table, _ = read_columns(
                self._original(), columns, options, limits, trained, lenient=lenient, on_disk=True
            )
        except InvalidInputError as error:
            if error.code == "missing_features" and error.errors:
                absent = [cell.column for cell in error.errors if cell.column]
                raise missing_features("The dataset", absent, None) from None
            # Like `column`, this reports only the first cell that does not fit.
            raise InvalidInputError(error.code, error.detail, error.errors[:1]) from None
        _reread_tables[key] = table
        return table

    def _on_clock_of(self, wanted: Column) -> pa.ChunkedArray:
        """A column of times, read again because one of dataset and model converts them to UTC."""
        stored = self._uploaded_columns[wanted.name]
        column = with_notation(stored, local_time=wanted.notation.local_time)
        key = (self.dataset.id, column)
        if key not in _reread_times:
            parsing = Parsing.model_validate(self.dataset.parsing)
            options = upload_options(self._uploaded_table) or parsing.as_options()
            limits = reading_limits(resources().settings)
            _reread_times[key] = read_column_again(self._original(), column, options, limits)
        return _reread_times[key][: self.dataset.rows]

    def _original(self) -> Path:
        key = f"{files.folder_key(self.dataset.id)}/{files.ORIGINAL}"
        try:
            return resources().storage.local_path(key).resolve(strict=True)
        except FileNotFoundError:
            raise files_missing("dataset", self.dataset.id) from None

    def check(self, preprocessor: Preprocessor, extra: str | None) -> None:
        """Raise unless the dataset has the model's inputs and levels, and any `extra` column."""
        inputs = {column.name: column for column in preprocessor.inputs}
        names = list(inputs) if extra is None else [*inputs, extra]
        if absent := [name for name in names if name not in self._columns]:
            raise missing_features("The dataset", absent, None)
        for name, trained in trained_levels(preprocessor).items():
            self.refuse_lost_levels(inputs[name], trained.levels)

    def refuse_lost_levels(self, wanted: Column, levels: Iterable[Level]) -> None:
        """Raise if the upload's typing has destroyed a level, as a number column does `1.10`."""
        stored = self._uploaded_columns.get(wanted.name)
        if stored is None or stored.type in LABEL_TYPES or wanted.type not in LABEL_TYPES:
            return
        for level in levels:
            if self._is_lost(level, stored, wanted):
                raise ConflictError(
                    "type_conflict",
                    f"The dataset holds {wanted.name!r} as a {stored.type}, which has lost the "
                    f"model's level {quote_names([level])}. Upload it with "
                    f"type={wanted.name}:category.",
                )

    def _is_lost(self, level: Level, stored: Column, wanted: Column) -> bool:
        """Whether the dataset holds a value that the level would become, and not come back from."""
        try:
            as_stored = recast(pa.array([level], pa.string()), wanted, stored)
            [restored] = recast(as_stored, stored, wanted).to_pylist()
        except InvalidInputError:
            return False
        if restored == level:
            return False
        return bool(pc.any(pc.is_in(self._uploaded_table[wanted.name], as_stored)).as_py())

    def column(self, wanted: Column, span: slice) -> pa.Array | pa.ChunkedArray:
        """Some rows of a column, cast to the type that a model has for it."""
        stored = self._columns[wanted.name]
        values = self.table[wanted.name][span]
        if stored.type == "number" and wanted.type == "number":
            self._refuse_other_unit(stored, wanted)
            return null_missing_numbers(values, wanted.notation)
        are_times = stored.type == "datetime" and wanted.type == "datetime"
        if are_times and stored.notation.local_time != wanted.notation.local_time:
            values = self._on_clock_of(wanted)[span]
        has_new_markers = not set(wanted.notation.missing) <= set(stored.notation.missing)
        has_other_levels = wanted.notation.codes and not stored.notation.codes
        is_read_alike = stored.type == "boolean" or not (has_new_markers or has_other_levels)
        if stored.type == wanted.type and is_read_alike:
            return values
        distinct = pc.unique(values)
        indices = pc.index_in(values, distinct)
        try:
            return recast(distinct, stored, wanted).take(indices)
        except InvalidInputError as error:
            # The error's row is a position among the distinct values.
            first = error.errors[0]
            row = span.start + pc.index(indices, first.row).as_py()
            message = f"Row {row} holds {quote_names([first.value])}, which is not a {wanted.type}."
            located = first.model_copy(update={"row": row, "message": message})
            detail = f"Column {wanted.name!r}: {message}"
            raise InvalidInputError(error.code, detail, [located]) from None

    def _refuse_other_unit(self, stored: Column, wanted: Column) -> None:
        unit = stored.notation.unit
        if unit is None:
            refuse_fractions(wanted, self.dataset.parsing["format"], self.table[wanted.name])
        elif not admits_unit(wanted, unit):
            raise ConflictError(
                "type_conflict",
                f"The dataset holds {wanted.name!r} in {unit}, and the model takes "
                f"{wanted.notation.unit or 'numbers with no unit'}. Convert the column.",
            )

    def _inputs(self, preprocessor: Preprocessor, span: slice) -> pa.Table:
        table = pa.table({column.name: self.column(column, span) for column in preprocessor.inputs})
        return match_levels(table, trained_levels(preprocessor))

    def in_types_of(self, manifest: Manifest) -> pa.Table:
        """Every row, with the model's inputs and target cast and the other columns as stored."""
        every_row = slice(0, self.table.num_rows)
        target = manifest.target.column
        inputs = self._inputs(manifest.preprocessor, every_row)
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        columns.update(zip(inputs.column_names, inputs.columns, strict=True))
        columns[target.name] = self.column(target, every_row)
        return pa.table(columns)

    def with_target(self, target: Column) -> pa.Table:
        """Every row as stored, but for the target, which is cast as a job reads it."""
        position = self.table.column_names.index(target.name)
        values = self.column(target, slice(0, self.table.num_rows))
        return self.table.set_column(position, target.name, values)

    def cells(self, preprocessor: Preprocessor, span: slice) -> InputBatch:
        """Some rows of the model's inputs, ready to be scored."""
        return batch_from_table(self._inputs(preprocessor, span), preprocessor.inputs)

    def ids(self, name: str | None, span: slice) -> pa.ChunkedArray | None:
        """Some rows of the id column, if one is named. Whole numbers become integers."""
        if name is None:
            return None
        ids = self.table[name][span]
        if not self._columns[name].whole:
            return ids
        if self._columns[name].type == "category":  # These are codes, held as their digits.
            ids = pc.if_else(pc.match_substring_regex(ids, r"^-?[0-9]+$"), ids, None)
        return ids.cast(pa.int64(), safe=False)

    def y_true(self, target: Target, span: slice) -> FloatArray:
        """Some rows' target, or the index of their class, and NaN where there is neither."""
        values = self.column(target.column, span)
        if target.classes is not None:
            distinct = pc.unique(values).drop_null()
            labels = as_labels(distinct.to_pylist(), target.column)
            index_of = {label: index for index, label in enumerate(target.classes)}
            indices = pa.array([index_of.get(label) for label in labels], pa.float64())
            values = indices.take(pc.index_in(values, distinct))
        return np.asarray(values.to_numpy(zero_copy_only=False))
