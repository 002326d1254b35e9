"""Fills in a sheet's merged cells, of which only the first holds the value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Row = list[str]


class Merge(NamedTuple):
    """A rectangle of merged cells."""

    top: int
    left: int
    height: int
    width: int


def unmerge(rows: Iterable[Row], merges: Iterable[Merge]) -> Iterator[Row]:
    """Copy a value that spans several rows into each, and join a header of two rows into one."""
    merges_by_top = defaultdict[int, list[Merge]](list)
    for merge in merges:
        merges_by_top[merge.top].append(merge)
    numbered = enumerate(rows)
    yield from _titles_and_header(numbered, merges_by_top)

    open_merges: list[tuple[Merge, str]] = []
    for number, row in numbered:
        # pandas writes spans that are too long into ODS, so a value ends a merge too.
        open_merges = [
            (merge, value)
            for merge, value in open_merges
            if number < merge.top + merge.height and not row[merge.left]
        ]
        if any(row):
            for merge, value in open_merges:
                row[merge.left] = value
        for merge in merges_by_top.get(number, ()):
            if 0 <= merge.left < len(row):
                open_merges.append((merge, row[merge.left]))
        yield row


def _titles_and_header(
    numbered: Iterator[tuple[int, Row]], merges_by_top: dict[int, list[Merge]]
) -> Iterator[Row]:
    """Consume the rows down to the header, and the one below it if the header has merges."""
    for number, row in numbered:
        is_title = not any(row[1:]) or row[0].endswith(":")
        if is_title:
            yield row
            continue
        merges = [merge for merge in merges_by_top.get(number, ()) if merge.left >= 0]
        following = next(numbered, None) if merges else None
        if following is None:
            yield row
        else:
            _, lower = following
            yield from _join_header(row, lower, merges)
        return


def _join_header(upper: Row, lower: Row, merges: list[Merge]) -> tuple[Row, Row]:
    """The two rows, with the first left empty and the second joined if they are one header.

    Merges alone do not prove that: a title may be merged, and so may a name right above data.
    """
    columns = range(len(upper))
    # For each column under a heading that spans several, the column that holds the heading.
    heading_of = {
        column: merge.left
        for merge in merges
        if merge.width > 1
        for column in columns[merge.left : merge.left + merge.width]
    }
    spans_both_rows = any(merge.height > 1 for merge in merges)
    subheadings = {lower[column] for column in heading_of}
    subheadings_repeat = 1 < len(subheadings) <= len(heading_of) / 2
    headings_have_names = all(lower[column] for column in heading_of)
    others_have_two_names = any(
        upper[column] and lower[column] for column in columns if column not in heading_of
    )

    is_consistent = headings_have_names and not others_have_two_names
    if heading_of and is_consistent and (spans_both_rows or subheadings_repeat):
        headings = [upper[heading_of.get(column, column)] for column in columns]
        return [], [f"{headings[column]} {lower[column]}".strip() for column in columns]
    if spans_both_rows and not any(lower):
        return upper, []
    return upper, lower
