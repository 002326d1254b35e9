"""The pages of searches: their list, and one search's leaderboard."""

from contextlib import suppress

from fastapi import Request, Response

from service.dashboard.rendering import PAGE_SIZE, page, page_router, redirect
from service.errors import ConflictError
from service.http.bodies import validate
from service.http.routing import AppContext
from service.searches import operations
from service.searches.schemas import SearchQuery

router = page_router()


@router.get("/ui/searches")
def show_searches(request: Request, context: AppContext) -> Response:
    query = validate(SearchQuery, {"limit": PAGE_SIZE, **request.query_params})
    with context.database.begin() as session:
        searches = operations.list_searches(session, query)
    return page(request, "searches", searches=searches)


@router.get("/ui/searches/{search_id}")
def show_search(request: Request, context: AppContext, search_id: str) -> Response:
    with context.database.begin() as session:
        search = operations.present(operations.find_search(session, search_id))
    return page(request, "search", search=search)


@router.post("/ui/searches/{search_id}/cancel")
def cancel_search(context: AppContext, search_id: str) -> Response:
    # A search that has already ended cannot be cancelled, and its page says how it ended.
    with suppress(ConflictError), context.database.begin() as session:
        operations.cancel_search(session, search_id)
    return redirect(f"/ui/searches/{search_id}")
