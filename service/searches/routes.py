"""The routes under /searches."""

from typing import Annotated

from fastapi import Body, Query, Response
from sqlalchemy.orm import Session

from service.db.pagination import Page
from service.db.tables import Search
from service.http.examples import SEARCHES
from service.http.routing import AppContext, feature_router
from service.jobs.long_poll import Wait, read_when_ended
from service.searches import operations
from service.searches.schemas import SearchCreate, SearchQuery, SearchRead, SearchSummary

router = feature_router("/searches", "searches")


@router.post("", status_code=202, summary="Search for a job's best settings")
def submit_search(
    context: AppContext,
    response: Response,
    request: Annotated[SearchCreate, Body(openapi_examples=SEARCHES)],
) -> SearchRead:
    """Each trial is a job. The best one's settings train the model that is registered."""
    with context.database.begin() as session:
        search = operations.submit_search(session, request)
        response.headers["Location"] = f"/searches/{search.id}"
        return operations.present(search)


@router.get("", summary="List searches, newest first")
def list_searches(
    context: AppContext, query: Annotated[SearchQuery, Query()]
) -> Page[SearchSummary]:
    with context.database.begin() as session:
        return operations.list_searches(session, query)


@router.get("/{search_id}", summary="Read a search's leaderboard, or wait for it to end")
async def read_search(context: AppContext, search_id: str, wait: Wait = 0) -> SearchRead:
    def find(session: Session) -> Search:
        return operations.find_search(session, search_id)

    return await read_when_ended(context, wait, find, operations.present)


@router.post("/{search_id}/cancel", summary="Cancel a search and its jobs")
def cancel_search(context: AppContext, search_id: str) -> SearchRead:
    with context.database.begin() as session:
        return operations.present(operations.cancel_search(session, search_id))


@router.delete("/{search_id}", status_code=204, summary="Delete an ended search and its trials")
def delete_search(context: AppContext, search_id: str) -> None:
    """The winner's job and model stay."""
    with context.database.begin() as session:
        operations.delete_search(session, search_id)
