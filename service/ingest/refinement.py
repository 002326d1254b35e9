"""Refinements of a typed table that take whole columns to decide: codes, and markers such as -999.

They are applied to the Arrow file, so that the upload need not be parsed again.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa

from models.data.names import names_a_code
from models.data.schema import Column, ColumnProfile
from models.errors import GradfitWarning
from service.ingest.options import ReadOptions
from service.ingest.profiling.checks import SUSPECTED_MARKER
from service.ingest.profiling.markers import as_written, find_markers, marker_warning
from service.ingest.profiling.statistics import profile_column
from service.ingest.values.casting import RULES, cast, with_notation
from service.ingest.values.cells import MAX_EXACT_INTEGER, format_value
from service.ingest.values.numbers import numeric_markers

# These warnings come from a column's statistics, which a refinement makes again.
_PROFILE_WARNINGS = (SUSPECTED_MARKER, "serial_dates")


def read_table(path: Path) -> pa.Table:
    """The table in an Arrow file, memory-mapped."""
    with pa.memory_map(str(path)) as mapped:
        return pa.ipc.open_file(mapped).read_all()


def refine(
    path: Path, profiles: list[ColumnProfile], options: ReadOptions, forced: Collection[str]
) -> list[ColumnProfile]:
    """Refine the table at `path`, and return its new profiles. `forced` columns keep their type."""
    by_name = {profile.name: profile for profile in profiles}
    refined = {
        name: _as_codes(profile)
        for name, profile in by_name.items()
        if name not in forced and _holds_codes(profile)
    }

    def is_kept(name: str, value: float) -> bool:
        decimal = by_name[name].notation.decimal or "."
        return as_written(value) in numeric_markers(options.kept_values(name), decimal)

    others = [profile for profile in profiles if profile.name not in refined]
    markers = find_markers(others, read_table(path), is_kept)
    for name, values in markers.items():
        refined[name] = _with_markers(by_name[name], values)
    for profile in others:
        ends = [end for end in (profile.min, profile.max) if isinstance(end, float)]
        if options.keep and any(is_kept(profile.name, end) for end in ends):
            warnings = [warning for warning in profile.warnings if warning.code != SUSPECTED_MARKER]
            by_name[profile.name] = profile.model_copy(update={"warnings": warnings})
    if not refined:
        return list(by_name.values())

    _rewrite(path, refined.values())
    table = read_table(path)
    for name, column in refined.items():
        before = by_name[name]
        warnings = _warnings_of_reading(before)
        warnings += [marker_warning(name, *found) for found in markers.get(name, {}).items()]
        profile = profile_column(column, table[name], forced=True, warnings=warnings)
        if column.notation.codes:
            as_numbers = before.model_copy(update={"notation": column.notation})
            profile = profile.model_copy(update={"whole": True, "as_target": as_numbers})
        by_name[name] = profile
    return list(by_name.values())


def _holds_codes(profile: ColumnProfile) -> bool:
    """Whether a column of numbers names things, as a store's number or a postcode does."""
    if not isinstance(profile.min, float) or not isinstance(profile.max, float):
        return False
    are_integers = profile.whole and max(-profile.min, profile.max) < MAX_EXACT_INTEGER
    if not are_integers or profile.notation.unit or profile.identifier:
        return False
    all_differ = bool(profile.top) and profile.top[0].count == 1
    return not all_differ and names_a_code(profile.name)


def _as_codes(profile: ColumnProfile) -> Column:
    notation = profile.notation.model_copy(update={"codes": True})
    return Column(name=profile.name, type="category", notation=notation)


def _with_markers(column: Column, markers: Iterable[float]) -> Column:
    values = sorted({form for marker in markers for form in (marker, as_written(marker))})
    notation = column.notation
    return with_notation(
        column,
        missing=(*notation.missing, *map(format_value, values)),
        missing_numbers=(*notation.missing_numbers, *values),
    )


def _warnings_of_reading(profile: ColumnProfile) -> list[GradfitWarning]:
    return [warning for warning in profile.warnings if warning.code not in _PROFILE_WARNINGS]


def _rewrite(path: Path, columns: Iterable[Column]) -> None:
    """Cast these columns of the file's table, a batch at a time."""
    table = read_table(path)
    schema = table.schema
    by_position = {schema.get_field_index(column.name): column for column in columns}
    for position, column in by_position.items():
        schema = schema.set(position, pa.field(column.name, RULES[column.type].arrow_type))

    rewritten = path.with_name(f"{path.name}.refined")
    try:
        with pa.ipc.new_file(str(rewritten), schema) as writer:
            for batch in table.to_batches():
                arrays = batch.columns
                for position, column in by_position.items():
                    arrays[position] = cast(arrays[position], column).values
                writer.write_batch(pa.record_batch(arrays, schema=schema))
        rewritten.replace(path)
    finally:
        rewritten.unlink(missing_ok=True)
