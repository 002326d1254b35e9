"""Date columns: a trend in days, and the month, weekday and hour as categories."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.arrays import FloatArray, IndexArray
from models.data.batch import InputBatch, Level, Values, as_floats, take_rows
from models.data.schema import Column
from models.data.tensors import map_in_threads
from models.errors import GradfitWarning
from models.features.base import (
    UNSEEN,
    Codes,
    EncodingOptions,
    FeatureEncoder,
    NumericFeature,
    OnnxFeatures,
    OnnxGraph,
    Vocabulary,
)
from models.features.numeric import NumericEncoder

CALENDAR_PARTS: dict[str, Callable[[Values], pa.ChunkedArray]] = {
    "month": pc.month,
    "weekday": lambda dates: pc.day_of_week(dates, count_from_zero=False),
    "hour": pc.hour,
}
# Every calendar part is a whole number below this.
PART_LIMIT = 24

SECONDS_PER_HOUR = 3600.0
SECONDS_PER_DAY = 86_400.0
# Calendar arithmetic counts from 1 March of the year 0, so that leap days fall at a year's end.
DAYS_FROM_YEAR_0_TO_1970 = 719_468
DAYS_PER_400_YEARS = 146_097
DAYS_PER_4_YEARS = 1461


class DatetimeEncoder(FeatureEncoder, frozen=True):
    """A numeric feature for each column, and a categorical one for each part that varies."""

    kind: str = "datetime"
    trend: NumericEncoder
    """Encodes the dates as days since 1970."""
    parts: list[Vocabulary]

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type == "datetime"

    @classmethod
    def fit(
        cls, columns: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        def fit_parts(column: Column) -> list[Vocabulary]:
            dates = take_rows(table.select([column.name]), rows)[0]
            parts = [
                Vocabulary.fit(column.name, extract(dates), min_rows=1, part=part)
                for part, extract in CALENDAR_PARTS.items()
            ]
            return [part for part in parts if len(set(part.levels) - {None}) > 1]

        by_column = map_in_threads(fit_parts, columns, len(rows))
        return cls(
            trend=NumericEncoder.fit(columns, table, rows, options),
            parts=[part for parts in by_column for part in parts],
        )

    def example_row(self) -> dict[str, float | Level]:
        return {
            scaler.column: (date(1970, 1, 1) + timedelta(int(scaler.fill))).isoformat()
            for scaler in self.trend.scalers
        }

    def numeric_features(self) -> list[NumericFeature]:
        features = self.trend.numeric_features()
        return [feature._replace(is_date=not feature.is_indicator) for feature in features]

    def vocabularies(self) -> list[Vocabulary]:
        return self.parts

    def encode_numbers(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        return self.trend.encode_numbers(self._as_days(batch), warnings)

    def extrapolation(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray | None:
        return self.trend.extrapolation(self._as_days(batch), warnings, are_dates=True)

    def _as_days(self, batch: InputBatch) -> InputBatch:
        days = [as_floats(batch.others[scaler.column]) for scaler in self.trend.scalers]
        return InputBatch(np.column_stack(days), {})

    def encode_levels(self, batch: InputBatch, warnings: list[GradfitWarning]) -> list[Codes]:
        features = []
        for vocabulary in self.parts:
            extract = CALENDAR_PARTS[str(vocabulary.part)]
            codes, _ = vocabulary.encode(extract(batch.others[vocabulary.column]))
            features.append(codes)
        return features

    def to_onnx(self, graph: OnnxGraph) -> OnnxFeatures:
        """In ONNX a date is the seconds that its clock shows since 1970, or NaN."""
        seconds = graph.stack([scaler.column for scaler in self.trend.scalers])
        days = graph.node("Div", seconds, graph.constant(np.array(SECONDS_PER_DAY)))
        return OnnxFeatures(
            self.trend.encode_in_onnx(graph, days),
            [_encode_part_in_onnx(graph, vocabulary) for vocabulary in self.parts],
        )


def _encode_part_in_onnx(graph: OnnxGraph, vocabulary: Vocabulary) -> str:
    missing = graph.node("IsNaN", vocabulary.column)
    seconds = graph.node("Where", missing, graph.constant(np.array(0.0)), vocabulary.column)
    part = _calendar_part_in_onnx(graph, seconds, str(vocabulary.part))
    # A table of codes by the part's value, whose last entry is for a missing date.
    codes = [vocabulary.code_of.get(level, UNSEEN) for level in (*range(PART_LIMIT), None)]
    index = graph.node("Where", missing, graph.constant(np.array(PART_LIMIT)), part)
    return graph.node("Gather", graph.constant(np.array(codes)), index)


def _calendar_part_in_onnx(graph: OnnxGraph, seconds: str, part: str) -> str:
    """ONNX has no calendar, so the Gregorian one is worked out in integer arithmetic."""

    def apply(value: str, *steps: tuple[str, float]) -> str:
        for operator, operand in steps:
            value = graph.node(operator, value, graph.constant(np.array(operand)))
        return value

    whole_hours = graph.node("Floor", apply(seconds, ("Div", SECONDS_PER_HOUR)))
    hours = apply(graph.cast(whole_hours, np.int64), ("Add", 24 * DAYS_FROM_YEAR_0_TO_1970))
    if part == "hour":
        return apply(hours, ("Mod", 24))
    days = apply(hours, ("Div", 24))
    if part == "weekday":
        # Day 0 was a Wednesday, and Monday is 1.
        return apply(days, ("Add", 2), ("Mod", 7), ("Add", 1))
    day_of_century = apply(days, ("Mul", 4), ("Add", 3), ("Mod", DAYS_PER_400_YEARS), ("Div", 4))
    day_of_year = apply(
        day_of_century, ("Mul", 4), ("Add", 3), ("Mod", DAYS_PER_4_YEARS), ("Div", 4)
    )
    # From March on, every five months have 153 days.
    months_since_march = apply(day_of_year, ("Mul", 5), ("Add", 2), ("Div", 153))
    return apply(months_since_march, ("Add", 2), ("Mod", 12), ("Add", 1))
