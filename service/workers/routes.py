from service.db.pagination import Page
from service.http.routing import AppContext, feature_router
from service.workers import operations
from service.workers.schemas import WorkerRead

router = feature_router("/workers", "service")


@router.get("", summary="List the running workers and their devices")
def list_workers(context: AppContext) -> Page[WorkerRead]:
    with context.database.begin() as session:
        return Page(items=operations.list_workers(session), next_cursor=None)
