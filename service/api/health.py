"""The health checks, and the metrics for Prometheus."""

from collections.abc import Iterator
from typing import get_args

import sqlalchemy as sa
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel

from models.spec.sections import Device
from service.db.engine import Database
from service.db.tables import Job, Status
from service.http.routing import AppContext, feature_router
from service.jobs.workers import count_slots, live_workers

router = feature_router("", "service")


class Health(BaseModel):
    """The response to a health check that passed."""

    status: str = "ok"


@router.get("/health/live", summary="Check that the process answers")
async def live() -> Health:
    return Health()


@router.get("/health/ready", summary="Check the database and the storage")
def ready(context: AppContext) -> Health:
    context.check_ready()
    return Health()


@router.get("/metrics", summary="Read metrics for Prometheus", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


class QueueCollector(Collector):
    """A collector of the service's job and slot counts, read from the database at each scrape."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("gradfit_database_up", "Whether the database answers")
        jobs = GaugeMetricFamily("gradfit_jobs", "Jobs by status", labels=["status"])
        slots = GaugeMetricFamily("gradfit_slots", "Slots of live workers", labels=["device"])
        try:
            with self._database.begin() as session:
                by_status = sa.select(Job.status, sa.func.count()).group_by(Job.status)
                counts = dict(session.execute(by_status).all())
                workers = live_workers(session)
                devices = count_slots(slot for worker in workers for slot in worker.slots)
        except sa.exc.OperationalError:
            up.add_metric([], 0)
        else:
            up.add_metric([], 1)
            for status in get_args(Status):
                jobs.add_metric([status], counts.get(status, 0))
            for device in get_args(Device):
                slots.add_metric([device], devices.get(device, 0))
        yield from (up, jobs, slots)
