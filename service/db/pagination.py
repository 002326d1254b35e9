"""Cursor pagination of lists, newest first."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

Item = TypeVar("Item")
Row = TypeVar("Row")
Id = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,40}$")]


class PageQuery(BaseModel, extra="forbid"):
    """The query parameters that choose a page of a list."""

    limit: int = Field(default=100, ge=1, le=1000)
    cursor: Id | None = Field(default=None, description="The last page's `next_cursor`")


class Page(BaseModel, Generic[Item]):
    """One page of a list. `next_cursor` is null on the last."""

    items: list[Item]
    next_cursor: str | None


def paginate(
    session: Session,
    select: sa.Select[Row],
    id_column: InstrumentedAttribute[str],
    query: PageQuery,
    present: Callable[[Row], Item],
) -> Page[Item]:
    """Run `select` for one page, and turn each of its rows into an item with `present`."""
    if query.cursor:
        select = select.where(id_column < query.cursor)
    rows = session.scalars(select.order_by(id_column.desc()).limit(query.limit + 1)).all()
    shown = rows[: query.limit]
    has_more = len(rows) > len(shown)
    cursor = getattr(shown[-1], id_column.key) if has_more else None
    return Page(items=[present(row) for row in shown], next_cursor=cursor)
