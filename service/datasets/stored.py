"""A stored dataset, read in the types that a model has for its columns."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import FloatArray, InputBatch, Level, batch_from_table
from models.columns import Column
from models.encoder import Encoder
from models.errors import InvalidInputError, quote_names
from models.predictor import Manifest
from models.target import Target, as_labels
from service.datasets.files import as_json_rows, open_table
from service.datasets.lookup import find_dataset
from service.errors import ConflictError
from service.ingest import admits_unit, cast_json, missing_features, refuse_fractions
from service.runtime.resources import resources

LABELS = ("category", "text")


class _Column(Column, frozen=True):
    """The little of a column's profile that is needed here. All of it takes long to validate."""

    whole: bool = False


class StoredDataset:
    def __init__(self, reference: str) -> None:
        _, database, storage = resources()
        with database.begin() as session:
            self.dataset = find_dataset(session, reference)
        self.table = open_table(storage, self.dataset)
        self._stored = {c["name"]: _Column.model_validate(c) for c in self.dataset.columns}

    def check(self, encoder: Encoder, extra: str | None) -> None:
        """The model's inputs are there, and so is the `extra` column if one is named."""
        names = [column.name for column in encoder.inputs] + ([] if extra is None else [extra])
        if absent := [name for name in names if name not in self._stored]:
            raise missing_features("The dataset", absent, None)
        wanted = {column.name: column for column in encoder.inputs}
        for feature in encoder.categories:
            self.refuse_lost_levels(wanted[feature.column], feature.code_of)

    def refuse_lost_levels(self, wanted: Column, levels: Iterable[Level]) -> None:
        if wanted.type in LABELS and self._stored[wanted.name].type not in LABELS:
            for level in levels:
                self._refuse_if_lost(level, wanted)

    def _refuse_if_lost(self, level: Level, wanted: Column) -> None:
        """As a number, the level `1.10` became 1.1 and `NA` a blank, and cannot be told again."""
        stored = self._stored[wanted.name]
        with suppress(InvalidInputError):
            typed = cast_json([level], stored)
            if self._retype(typed, wanted)[0].as_py() == level:
                return
            if not pc.any(pc.is_in(self.table[wanted.name], typed)).as_py():
                return
            raise ConflictError(
                "type_conflict",
                f"The dataset holds {wanted.name!r} as a {stored.type}, which has lost the model's "
                f"level {quote_names([level])}. Upload it with type={wanted.name}:category.",
            )

    def _refuse_other_unit(self, wanted: Column) -> None:
        if (unit := self._stored[wanted.name].notation.unit) is None:
            refuse_fractions(wanted, self.dataset.parsing["format"], self.table[wanted.name])
        elif not admits_unit(wanted, unit):
            raise ConflictError(
                "type_conflict",
                f"The dataset holds {wanted.name!r} in {unit}, and the model takes "
                f"{wanted.notation.unit or 'numbers with no unit'}. Convert the column.",
            )

    def _retype(self, cells: pa.Array, wanted: Column) -> pa.Array:
        values = [row["value"] for row in as_json_rows(pa.table({"value": cells}))]
        if words := self._stored[wanted.name].notation.booleans:
            values = [None if value is None else words[value] for value in values]
        return cast_json(values, wanted)

    def column(self, wanted: Column, span: slice) -> pa.Array | pa.ChunkedArray:
        """The dataset typed its columns by itself, and may have done so unlike the model's."""
        stored, cells = self._stored[wanted.name], self.table[wanted.name][span]
        if stored.type == wanted.type == "number":
            self._refuse_other_unit(wanted)
        # The encoder knows the markers of missing numbers, and no others.
        has_markers = wanted.notation.missing and wanted.type in (*LABELS, "datetime")
        if stored.type == wanted.type and not has_markers:
            return cells
        distinct = pc.unique(cells)
        places = pc.index_in(cells, distinct)
        try:
            return self._retype(distinct, wanted).take(places)
        except InvalidInputError as error:
            value = error.errors[0].value
            row = span.start + pc.index(places, error.errors[0].row).as_py()
            message = f"Row {row} holds {quote_names([value])}, which is not a {wanted.type}."
            fault = error.errors[0].model_copy(update={"row": row, "message": message})
            raise InvalidInputError(
                error.code, f"Column {wanted.name!r}: {message}", [fault]
            ) from None

    def targets(self, wanted: Column, span: slice) -> pa.Array | pa.ChunkedArray:
        """No encoder reads a target, so its markers of missing numbers are made null here."""
        cells = self.column(wanted, span)
        if not (markers := wanted.notation.missing_numbers):
            return cells
        return pc.if_else(pc.is_in(cells, pa.array(markers, cells.type)), None, cells)

    def in_types_of(self, manifest: Manifest) -> pa.Table:
        """Every row, with the model's inputs and target retyped and the other columns as stored."""
        span, target = slice(0, self.dataset.rows), manifest.target.column
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        columns |= {column.name: self.column(column, span) for column in manifest.encoder.inputs}
        return pa.table(columns | {target.name: self.targets(target, span)})

    def cells(self, encoder: Encoder, span: slice) -> InputBatch:
        table = pa.table({column.name: self.column(column, span) for column in encoder.inputs})
        return batch_from_table(table, encoder.inputs)

    def ids(self, name: str | None, span: slice) -> pa.ChunkedArray | None:
        if name is None:
            return None
        ids = self.table[name][span]
        return ids.cast(pa.int64(), safe=False) if self._stored[name].whole else ids

    def truth(self, target: Target, span: slice) -> FloatArray:
        """The target or the index of its class, and NaN where there is neither."""
        cells = self.targets(target.column, span)
        if target.classes is None:
            values: FloatArray = cells.to_numpy(zero_copy_only=False)
            return values
        distinct = pc.unique(cells).drop_null()
        index_of = {label: index for index, label in enumerate(target.classes)}
        indexes = [index_of.get(label) for label in as_labels(distinct.to_pylist(), target.column)]
        found = pa.array(indexes, pa.float64()).take(pc.index_in(cells, distinct))
        return np.asarray(found.to_numpy(zero_copy_only=False))
