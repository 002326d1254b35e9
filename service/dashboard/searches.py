"""The pages of searches: their list, and one search's leaderboard."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa
from fastapi import Request, Response
from sqlalchemy.orm import Session, selectinload

from service.dashboard.rendering import PAGE_SIZE, page, page_router, redirect
from service.db.tables import Job
from service.errors import ConflictError
from service.http.bodies import validate
from service.http.routing import AppContext
from service.jobs.operations import present
from service.jobs.schemas import JobRead
from service.searches import operations
from service.searches.schemas import SearchQuery, SearchSummary

router = page_router()


@router.get("/ui/searches")
def show_searches(request: Request, context: AppContext) -> Response:
    query = validate(SearchQuery, {"limit": PAGE_SIZE, **request.query_params})
    with context.database.begin() as session:
        searches = operations.list_searches(session, query)
        winner_jobs = _winner_jobs(session, searches.items)
    return page(request, "searches", searches=searches, winner_jobs=winner_jobs)


@router.get("/ui/searches/{search_id}")
def show_search(request: Request, context: AppContext, search_id: str) -> Response:
    with context.database.begin() as session:
        search = operations.present(operations.find_search(session, search_id))
        winner_job = _winner_jobs(session, [search]).get(search.id)
    return page(request, "search", search=search, winner_job=winner_job)


def _winner_jobs(session: Session, searches: Sequence[SearchSummary]) -> dict[str | None, JobRead]:
    """The jobs that trained these searches' winners and are still stored, by their search's id."""
    ids = [search.job_id for search in searches if search.model_id]
    select = sa.select(Job).where(Job.id.in_(ids)).options(selectinload(Job.metrics))
    return {job.search_id: present(job) for job in session.scalars(select)}


@router.post("/ui/searches/{search_id}/cancel")
def cancel_search(context: AppContext, search_id: str) -> Response:
    # A search that has already ended cannot be cancelled, and its page says how it ended.
    with suppress(ConflictError), context.database.begin() as session:
        operations.cancel_search(session, search_id)
    return redirect(f"/ui/searches/{search_id}")
