"""Stores a running job's history in batches, and its checkpoints."""

import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.history import Record, Stage
from models.training.checkpoint import Monitor, State
from service.db.engine import Database
from service.db.queue import Turn
from service.db.tables import Job
from service.errors import as_storage_full
from service.jobs import history, transitions
from service.storage.backends import Storage
from service.worker.interruption import TurnOverError

FLUSH_SECONDS = 0.2
# Checkpoints are spaced so that saving them takes at most this share of the time.
CHECKPOINT_SHARE = 0.05

log = structlog.get_logger()


class Recorder(Monitor):
    def __init__(self, database: Database, storage: Storage, job: Job, interval: float) -> None:
        self._database, self._storage, self._interval = database, storage, interval
        self._turn = Turn(job.id, job.ticket)
        self._checkpoint = job.checkpoint
        self.unsaved: list[Record] = []
        self._stage = job.stage
        self._quiet_until = self._next_flush = time.monotonic() + FLUSH_SECONDS
        self._next_checkpoint = time.monotonic() + interval
        if job.checkpoint:
            self.resume_from = safetensors.torch.load(storage.read(job.checkpoint))
            log.info("job resumes", epoch=job.checkpoint_epoch)

    def begin_fit(self, stage: Stage) -> None:
        self._stage = stage._asdict()
        if time.monotonic() >= self._quiet_until:
            self._flush()

    def report(self, record: Record) -> None:
        self.unsaved.append(record)
        if time.monotonic() >= self._next_flush:
            self._flush()

    def offer_checkpoint(self, epoch: int, capture: Callable[[], State]) -> None:
        if (started := time.monotonic()) < self._next_checkpoint:
            return
        key = f"{transitions.checkpoints_key(self._turn.job_id)}/{self._turn.ticket}-{epoch}"
        try:
            self._storage.write({key: safetensors.torch.save(capture())})
            if self._flush(checkpoint=key, checkpoint_epoch=epoch):
                outdated, self._checkpoint = self._checkpoint, key
                if outdated:
                    self._storage.remove(outdated)
        except OSError as error:
            log.warning("no checkpoint was saved", error=str(error))
        except TurnOverError:
            self._storage.remove(key)
            raise
        took = time.monotonic() - started
        self._next_checkpoint = started + max(self._interval, took / CHECKPOINT_SHARE)

    def save(self, session: Session, **values: Any) -> None:
        """Write the unsaved records, and `values` to the job, if the turn is still this one's."""
        latest = next((record.epoch for record in reversed(self.unsaved) if not record.step), None)
        values |= {"epoch": latest or Job.epoch, "stage": self._stage}
        if not transitions.update(session, self._turn, **values):
            raise TurnOverError
        history.add_records(session, self._turn.job_id, self.unsaved)

    def replace(self, session: Session, records: list[Record]) -> None:
        """Save these in place of all that was reported."""
        self.unsaved = records
        history.drop_records_after(session, self._turn.job_id, 0)
        self.save(session)

    def _flush(self, **values: Any) -> bool:
        """Training goes on while the database is away; the records wait for the next flush."""
        try:
            with self._database.begin() as session:
                self.save(session, **values)
        except sa.exc.OperationalError as error:
            if as_storage_full(error):
                raise
            log.warning("the history waits for the database", error=str(error.orig))
            self._next_flush = time.monotonic() + 5 * FLUSH_SECONDS
            return False
        self.unsaved.clear()
        self._next_flush = time.monotonic() + FLUSH_SECONDS
        return True
