"""The training callback of a job: it stores the history and checkpoints, and obeys the worker."""

import functools
import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import sqlalchemy as sa
import structlog
import torch
from sqlalchemy.orm import Session

from models.training.callbacks import Callback, StateDict
from models.training.history import FitStage, HistoryRecord
from service.db.queue import JobRun
from service.db.tables import Job
from service.errors import as_storage_full
from service.jobs import history, transitions
from service.runtime.resources import Resources
from service.worker.control import SlotControl

FLUSH_SECONDS = 0.2
FLUSH_RETRY_SECONDS = 1
# Checkpoints are spaced so that saving them takes at most this share of the time.
MAX_CHECKPOINT_SHARE = 0.05

log = structlog.get_logger()


class StaleRunError(Exception):
    """The run is no longer the job's current one: the job has ended, or was queued again."""


@functools.cache
def _available_cores() -> int:
    """The number of threads that torch chose by itself. It is read before any is set."""
    return torch.get_num_threads()


class Recorder(Callback):
    """The callback that links one job run's training loop to the database and to its worker."""

    def __init__(self, resources: Resources, job: Job, control: SlotControl) -> None:
        self._database = resources.database
        self._storage = resources.storage
        self._checkpoint_interval = resources.settings.checkpoint_interval
        self._control = control
        self._run = JobRun.of(job)
        self._stage = job.stage
        self._checkpoint_key = job.checkpoint
        self._unsaved: list[HistoryRecord] = []

        self._started = time.monotonic()
        self._next_flush = self._started + FLUSH_SECONDS
        self._next_checkpoint = self._started + self._checkpoint_interval
        self._take_share_of_cores()
        if job.checkpoint:
            self.resume_from = safetensors.torch.load(self._storage.read(job.checkpoint))
            log.info("job resumes", epoch=job.checkpoint_epoch)

    def check_interrupt(self) -> None:
        """Raise if the worker wants the run stopped, and follow its count of running jobs."""
        if self._control.stop_requested.value:
            raise StaleRunError
        if self._control.running_jobs.value != self._running_jobs:
            self._take_share_of_cores()

    def on_fit_begin(self, stage: FitStage) -> None:
        self._stage = stage._asdict()
        # A job that ends within a moment is spared a write for each of its fits.
        if time.monotonic() - self._started >= FLUSH_SECONDS:
            self._flush()

    def on_record(self, record: HistoryRecord) -> None:
        self._unsaved.append(record)
        if time.monotonic() >= self._next_flush:
            self._flush()

    def on_epoch_end(self, epoch: int, checkpoint: Callable[[], StateDict]) -> None:
        started = time.monotonic()
        if started < self._next_checkpoint:
            return
        try:
            self._save_checkpoint(epoch, checkpoint())
        except OSError as error:
            log.warning("no checkpoint was saved", error=str(error))
        seconds = time.monotonic() - started
        pause = max(self._checkpoint_interval, seconds / MAX_CHECKPOINT_SHARE)
        self._next_checkpoint = started + pause

    def save(self, session: Session, **values: Any) -> None:
        """Write the unsaved records and the job's progress, with any other `values` of its row."""
        epochs = [record.epoch for record in self._unsaved if not record.step]
        if epochs and epochs[-1]:
            values["epoch"] = epochs[-1]
        if not transitions.update(session, self._run, stage=self._stage, **values):
            raise StaleRunError
        history.add_records(session, self._run.job_id, self._unsaved)

    def replace(self, session: Session, records: list[HistoryRecord]) -> None:
        """Save these records in place of all that were reported."""
        self._unsaved = records
        history.drop_records_after(session, self._run.job_id, 0)
        self.save(session)

    def _take_share_of_cores(self) -> None:
        self._running_jobs = self._control.running_jobs.value
        share = _available_cores() // max(1, self._running_jobs)
        torch.set_num_threads(max(1, share))

    def _save_checkpoint(self, epoch: int, state: StateDict) -> None:
        folder = transitions.checkpoints_key(self._run.job_id)
        key = f"{folder}/{self._run.fencing_token}-{epoch}"
        self._storage.write({key: safetensors.torch.save(state)})
        try:
            is_recorded = self._flush(checkpoint=key, checkpoint_epoch=epoch)
        except StaleRunError:
            self._storage.remove(key)
            raise
        if is_recorded:
            outdated = self._checkpoint_key
            self._checkpoint_key = key
            if outdated:
                self._storage.remove(outdated)

    def _flush(self, **values: Any) -> bool:
        """Save in a transaction of its own, and return whether that worked.

        Training goes on while the database is unavailable, and the records wait for the next flush.
        """
        try:
            with self._database.begin() as session:
                self.save(session, **values)
        except sa.exc.OperationalError as error:
            if as_storage_full(error):
                raise
            log.warning("the history waits for the database", error=str(error.orig))
            self._next_flush = time.monotonic() + FLUSH_RETRY_SECONDS
            return False
        self._unsaved.clear()
        self._next_flush = time.monotonic() + FLUSH_SECONDS
        return True
