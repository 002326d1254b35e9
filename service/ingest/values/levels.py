"""Matching cast values to the levels that a model was trained on, whatever their letter case."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from models.data.batch import Level
from models.features.preprocessor import Preprocessor


class TrainedLevels:
    """The levels of one column in training."""

    def __init__(self, levels: Collection[Level]) -> None:
        self.levels = levels

    def includes(self, values: Iterable[object]) -> bool:
        """Whether every value is a level already, so that neither casting nor `match` alters it."""
        try:
            return self._as_set.issuperset(values)
        except TypeError:  # A JSON list or object cannot be hashed.
            return False

    def match(self, values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Replace `FEMALE` by a trained `female`. Values that match no level stay as they are."""
        if not pa.types.is_string(values.type):
            return values
        distinct = pc.unique(values)
        given = distinct.to_pylist()
        matched = [self._match_one(value) for value in given]
        if matched == given:
            return values
        return pa.array(matched, values.type).take(pc.index_in(values, distinct))

    def _match_one(self, value: str | None) -> str | None:
        if value is None or value in self.levels:
            return value
        return self._by_folded_case.get(value.casefold(), value)

    @cached_property
    def _as_set(self) -> frozenset[object]:
        return frozenset(self.levels)

    @cached_property
    def _by_folded_case(self) -> dict[str, str]:
        """Empty if two levels differ by case alone, since case then has a meaning in the column."""
        words = [level for level in self.levels if isinstance(level, str)]
        by_folded_case = {word.casefold(): word for word in words}
        return by_folded_case if len(by_folded_case) == len(words) else {}


def trained_levels(preprocessor: Preprocessor) -> dict[str, TrainedLevels]:
    """The levels of each of a model's category and boolean inputs, by column name."""
    return {name: TrainedLevels(levels) for name, levels in preprocessor.known_levels.items()}


def match_levels(table: pa.Table, levels: Mapping[str, TrainedLevels]) -> pa.Table:
    """Apply `TrainedLevels.match` to each of the table's columns that has trained levels."""
    columns = [
        levels[name].match(values) if name in levels else values
        for name, values in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, names=table.column_names)
