"""Spells out a sheet's merged cells, of which only the first holds the value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

Row = list[str]


class Merge(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def unmerged(rows: Iterable[Row], merges: Iterable[Merge]) -> Iterator[Row]:
    """A label beside several rows goes into each, and a heading over several names joins them."""
    starting = defaultdict[int, list[Merge]](list)
    for merge in merges:
        starting[merge.top].append(merge)
    numbered = enumerate(rows)
    yield from _down_to_header(numbered, starting)
    carried: list[tuple[Merge, str]] = []
    for number, row in numbered:
        carried = [(merge, text) for merge, text in carried if number < merge.top + merge.height]
        for merge, text in carried if any(row) else ():
            row[merge.left] = text
        carried += [(m, row[m.left]) for m in starting.get(number, ()) if 0 <= m.left < len(row)]
        yield row


def _down_to_header(
    numbered: Iterator[tuple[int, Row]], starting: dict[int, list[Merge]]
) -> Iterator[Row]:
    """Past the titles, each of which is one cell at the left."""
    for number, row in numbered:
        if not any(row[1:]):
            yield row
            continue
        headings = [m for m in starting.get(number, ()) if m.width > 1 and m.left >= 0]
        below = [own for _, own in islice(numbered, bool(headings))]
        if below and (names := _joined(row, below[0], headings)):
            row, below = [""] * len(row), [names]
        yield from (row, *below)
        return


def _joined(upper: Row, lower: Row, headings: list[Merge]) -> Row | None:
    """None if the lower row is data: it then has values under the single names too."""
    places = range(len(upper))
    owner = {at: m.left for m in headings for at in places[m.left : m.left + m.width]}
    if not all(lower[at] if at in owner else not (upper[at] and lower[at]) for at in places):
        return None
    return [f"{upper[owner.get(at, at)]} {lower[at]}".strip() for at in places]
