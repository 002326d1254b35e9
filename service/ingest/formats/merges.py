"""Spells out a sheet's merged cells, of which only the first holds the value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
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
        # pandas writes spans that are too long into ODS, so a value ends a merge too.
        carried = [
            (m, text) for m, text in carried if number < m.top + m.height and not row[m.left]
        ]
        for merge, text in carried if any(row) else ():
            row[merge.left] = text
        carried += [(m, row[m.left]) for m in starting.get(number, ()) if 0 <= m.left < len(row)]
        yield row


def _down_to_header(
    numbered: Iterator[tuple[int, Row]], starting: dict[int, list[Merge]]
) -> Iterator[Row]:
    for number, row in numbered:
        if any(row[1:]) and not row[0].endswith(":"):  # neither a title nor a labelled detail
            merges = [merge for merge in starting.get(number, ()) if merge.left >= 0]
            following = next(numbered, None) if merges else None
            yield from _header(row, following[1], merges) if following else [row]
            return
        yield row


def _header(upper: Row, lower: Row, merges: list[Merge]) -> tuple[Row, Row]:
    """The two rows, joined if they are one header. Titles are merged too, and names over data."""
    places, is_tall = range(len(upper)), any(merge.height > 1 for merge in merges)
    owner = {at: m.left for m in merges if m.width > 1 for at in places[m.left : m.left + m.width]}
    names_repeat = 1 < len({lower[at] for at in owner}) <= len(owner) / 2
    fits = all(lower[at] if at in owner else not (upper[at] and lower[at]) for at in places)
    if owner and fits and (is_tall or names_repeat):
        return [], [f"{upper[owner.get(at, at)]} {lower[at]}".strip() for at in places]
    return upper, [] if is_tall and not any(lower) else lower
