"""The real application, driven inside the test's process: no server, no socket and no worker."""

import logging
import os
from contextlib import closing, contextmanager
from unittest import mock

import structlog
from starlette.testclient import TestClient

from service.api.app import create_app
from service.db.migrate import migrate
from service.db.queue import JobRun
from service.db.tables import Job
from service.http.access import configure_access
from service.jobs import transitions
from service.runtime.pool import ProcessPool
from service.runtime.resources import resources
from service.worker.control import RunningJobs, SlotControl
from service.worker.task import runner
from tests.support.api import ApiCalls
from tests.support.processes import environment

WORKER_ID = "wrk_in_process"


class InProcessApi(ApiCalls, TestClient):
    """A client of an app in this process. Waiting for a job runs it, as a worker's child would."""

    def __init__(self, app):
        super().__init__(app, base_url="http://localhost")

    def wait(self, job, status="succeeded"):
        running_jobs = RunningJobs()
        runner.initialize(SlotControl(running_jobs))
        with resources().database.begin() as session:
            run = JobRun(job["id"], session.get(Job, job["id"]).fencing_token)
            transitions.start(session, run, WORKER_ID)
        with running_jobs.one_more():
            runner.run_job(run, "cpu", WORKER_ID)
        structlog.contextvars.clear_contextvars()
        return super().wait(job, status)


@contextmanager
def app_factory(folder):
    """Gives a function that creates apps, which share one SQLite database and one process pool."""
    # The job runner and the pool's processes read their settings from the environment.
    with mock.patch.dict(os.environ, environment(data_dir=folder), clear=True):
        settings, database, _ = resources()
        try:
            migrate(database)
            access = configure_access(settings)
            with closing(ProcessPool()) as pool:

                def new_app(observers=()):
                    return create_app(settings, database, access, "api_in_process", pool, observers)

                yield new_app
        finally:
            database.engine.dispose()
            resources.cache_clear()
            logging.captureWarnings(False)
            structlog.reset_defaults()
