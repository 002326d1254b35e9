"""The one encoder, shared by training and serving: cells in, numbers and level codes out."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from models.cells import DATE_PARTS, FloatArray, InputBatch, Level, Values, as_floats
from models.columns import Column
from models.errors import MAX_REPORTED, GradfitWarning, quote_names

UNSEEN = -1
# So few are quicker to look up one by one than to search for their distinct values.
FEW_ROWS = 32

Codes: TypeAlias = list[int] | NDArray[np.int64]


class NumberFeature(BaseModel, frozen=True, allow_inf_nan=False):
    """A number column, or a date as days since 1970, imputed and then scaled."""

    column: str
    fill: float
    centre: float
    scale: float
    had_gaps: bool


class LevelFeature(BaseModel, frozen=True):
    """A category or boolean column, or a part of a date. A blank is a level like any other."""

    column: str
    part: str | None = None
    levels: list[Level]
    pooled: list[Level] = []
    """Rare levels, which share the code after the last of `levels`."""

    @property
    def size(self) -> int:
        return len(self.levels) + bool(self.pooled)

    @cached_property
    def code_of(self) -> dict[Level, int]:
        own = {level: code for code, level in enumerate(self.levels)}
        return own | dict.fromkeys(self.pooled, len(self.levels))

    def names(self) -> list[str]:
        prefix = f"{self.column}.{self.part}" if self.part else self.column
        labels = [_label(level) for level in self.levels] + ["(rare)"] * bool(self.pooled)
        return [f"{prefix}={label}" for label in labels]

    def encode(self, values: Values) -> tuple[Codes, list[Level]]:
        """Return each value's code, and the values that training never saw."""
        if self.part:
            values = DATE_PARTS[self.part](values)
        if isinstance(values, Sequence):
            return self._look_up(values)
        if len(values) <= FEW_ROWS:
            return self._look_up(values.to_pylist())
        encoded = pc.dictionary_encode(values, "encode")
        chunks = getattr(encoded, "chunks", [encoded])  # which share one dictionary
        codes, unseen = self._look_up(chunks[0].dictionary.to_pylist())
        places = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
        return np.array(codes, np.int64)[places], unseen

    def _look_up(self, values: Sequence[Level]) -> tuple[list[int], list[Level]]:
        code_of = self.code_of
        try:
            return list(map(code_of.__getitem__, values)), []
        except KeyError:
            unseen = [value for value in dict.fromkeys(values) if value not in code_of]
            return [code_of.get(value, UNSEEN) for value in values], unseen


def _label(level: Level) -> str:
    if level is None:
        return "(missing)"
    return str(level).lower() if isinstance(level, bool) else str(level)


class Encoded(NamedTuple):
    numbers: FloatArray
    codes: NDArray[np.int64]
    """(rows, level features): indexes among all features' levels; `Encoder.levels` is none."""
    warnings: list[GradfitWarning]


class Encoder(BaseModel, frozen=True):
    inputs: list[Column]
    numbers: list[NumberFeature]
    """The number columns in order, then the dates."""
    categories: list[LevelFeature]
    flagged: list[int] = []
    """IndexArray into `numbers` that get a 0/1 column saying that the value was missing."""

    @property
    def width(self) -> int:
        """The number of numeric features."""
        return len(self.numbers) + len(self.flagged)

    @cached_property
    def level_ranges(self) -> list[range]:
        ends = np.cumsum([feature.size for feature in self.categories]).tolist()
        return [range(end - f.size, end) for f, end in zip(self.categories, ends, strict=True)]

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.array([own.start for own in self.level_ranges], np.int64)

    @property
    def levels(self) -> int:
        return self.level_ranges[-1].stop if self.categories else 0

    @cached_property
    def fill_centre_scale(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        table = np.array([(f.fill, f.centre, f.scale) for f in self.numbers]).reshape(-1, 3)
        fill, centre, scale = table.T.copy()
        return fill, centre, scale

    @cached_property
    def _dates(self) -> list[str]:
        return [column.name for column in self.inputs if column.type == "datetime"]

    @cached_property
    def owners(self) -> list[int]:
        """For each numeric feature and then each level feature, its place in `inputs`."""
        place = {column.name: index for index, column in enumerate(self.inputs)}
        numeric = self.numbers + [self.numbers[index] for index in self.flagged]
        return [place[f.column] for f in numeric] + [place[f.column] for f in self.categories]

    @cached_property
    def _markers(self) -> list[tuple[int, tuple[float, ...]]]:
        """The numbers that stand for a missing value, by column of `InputBatch.numbers`."""
        markers = (c.notation.missing_numbers for c in self.inputs if c.type == "number")
        return [(index, own) for index, own in enumerate(markers) if own]

    def typical_row(self) -> dict[str, float | Level]:
        """A row that the model accepts, made up of means and first levels."""
        row: dict[str, float | Level] = {f.column: float(f"{f.fill:.4g}") for f in self.numbers}
        for feature in self.categories:
            if feature.part is None:
                row[feature.column] = next(iter(feature.code_of))
        for number in self.numbers[len(self.numbers) - len(self._dates) :]:
            row[number.column] = (date(1970, 1, 1) + timedelta(int(number.fill))).isoformat()
        return {column.name: row[column.name] for column in self.inputs}

    def feature_names(self) -> list[str]:
        """A name for each weight of a linear model."""
        levels = [name for feature in self.categories for name in feature.names()]
        return [feature.column for feature in self.numbers] + levels

    def encode(self, cells: InputBatch) -> Encoded:
        warnings: list[GradfitWarning] = []
        numbers, codes = self.encode_numbers(cells, warnings), self.encode_levels(cells, warnings)
        return Encoded(numbers, codes, warnings[:MAX_REPORTED])

    def encode_numbers(self, cells: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        """Of `cells`, it reads the numbers and the dates."""
        raw, (fill, centre, scale) = cells.numbers, self.fill_centre_scale
        if self._dates:
            raw = np.column_stack([raw, *(as_floats(cells.others[d]) for d in self._dates)])
        missing = np.isnan(raw)
        for index, markers in self._markers:
            missing[:, index] |= np.isin(raw[:, index], markers)
        if np.count_nonzero(missing):  # quicker than `any` on a few cells
            raw = np.where(missing, fill, raw)
            features = [self.numbers[index] for index in np.flatnonzero(missing.any(axis=0))]
            if new_gaps := [feature.column for feature in features if not feature.had_gaps]:
                warnings.append(_imputed_notice(new_gaps))
        numbers = raw - centre
        numbers /= scale
        return np.column_stack([numbers, missing[:, self.flagged]]) if self.flagged else numbers

    def encode_levels(self, cells: InputBatch, warnings: list[GradfitWarning]) -> NDArray[np.int64]:
        """Of `cells`, it reads all but the numbers."""
        codes = np.empty((len(cells.numbers), len(self.categories)), dtype=np.int64)
        if self.categories:
            for own, start, feature in zip(codes.T, self._starts, self.categories, strict=True):
                own[:], unseen = feature.encode(cells.others[feature.column])
                if unseen:
                    own[own == UNSEEN] = self.levels - start
                    if feature.part is None:
                        warnings.append(_unseen_notice(feature.column, unseen))
            codes += self._starts
        return codes


def _unseen_notice(column: str, unseen: list[Level]) -> GradfitWarning:
    return GradfitWarning(
        code="unseen_level",
        message=f"Column {column!r} has values that training never saw, which count as an "
        f"average level: {quote_names([_label(level) for level in unseen])}.",
    )


def _imputed_notice(columns: list[str]) -> GradfitWarning:
    return GradfitWarning(
        code="imputed",
        message="Missing values were replaced by the training mean in columns that had no gaps "
        f"in training: {quote_names(columns)}.",
    )
