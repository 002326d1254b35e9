"""The route that lists the workers."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from models.spec.sections import Device
from service.db.pagination import Page
from service.db.tables import Job
from service.http.routing import AppContext, feature_router
from service.jobs.workers import count_slots, live_workers

router = feature_router("/workers", "service")


class WorkerRead(BaseModel):
    """A live worker."""

    id: str
    host: str
    devices: list[Device]
    slots: list[str] = Field(description="The device of each slot, such as `cpu` or `cuda:1`")
    jobs: list[str] = Field(description="The jobs that it is running")
    started_at: datetime


@router.get("", summary="List the running workers and their devices")
def list_workers(context: AppContext) -> Page[WorkerRead]:
    running_jobs = sa.select(Job.worker_id, Job.id).where(Job.status == "running")
    with context.database.begin() as session:
        running = session.execute(running_jobs).all()
        workers = live_workers(session)
    items = [
        WorkerRead(
            id=worker.id,
            host=worker.host,
            devices=list(count_slots(worker.slots)),
            slots=worker.slots,
            jobs=[job_id for worker_id, job_id in running if worker_id == worker.id],
            started_at=worker.started_at,
        )
        for worker in workers
    ]
    return Page(items=items, next_cursor=None)
