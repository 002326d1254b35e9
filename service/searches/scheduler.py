"""Moving a search on: noting its trials' progress, starting more, and training the winner.

Every worker does so for every search, from the database alone, so a search outlives any of them.
"""

from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.errors import GradfitError, TrainingError
from models.metrics import figures
from service.db.engine import Database, database_clock
from service.db.notifications import notify
from service.db.queue import Queue
from service.db.tables import ACTIVE, Job, Search, Trial
from service.jobs import history
from service.jobs.schemas import JobCreate
from service.jobs.submission import enqueue
from service.searches import operations, sampler
from service.searches.schemas import MAX_TRIALS, Budget, Parameters
from service.searches.space import CHANGES_THE_LOSS, job_with, listed_trials, read_space
from service.workers.operations import live_workers

TENTHS = 10
# After this many failures in a row, the fault lies with the job and not its parameters.
HOPELESS_FAILURES = 20

log = structlog.get_logger()


def steer(database: Database, queue: Queue, search_id: str) -> None:
    try:
        with database.begin() as session:
            search = session.get(Search, search_id)
            if search and search.status in ACTIVE:
                _Steering(session, queue, search).step()
    except sa.exc.OperationalError:
        raise
    except Exception:
        # It would fail again at every step, and never end.
        log.exception("a search cannot go on", search_id=search_id)
        with database.begin() as session:
            search = session.get_one(Search, search_id)
            if search.status in ACTIVE and operations.claim(session, search):
                detail = "The search met an internal error, which the worker's log shows."
                search.error = {"code": "internal_error", "detail": detail}
                operations.finish(session, search, "failed")


@dataclass
class _Steering:
    session: Session
    queue: Queue
    search: Search

    def step(self) -> None:
        """Writes only if it must, since on SQLite every write wakes every worker."""
        # What is observed stays in memory until the claim, and tells whether anything has changed.
        with self.session.no_autoflush:
            self._observe()
            laggards = self._laggards()
            changed = any(map(self.session.is_modified, self.session.dirty))
            if not (changed or laggards or self._room() or self._is_over()):
                return
            if not operations.claim(self.session, self.search):
                self.session.rollback()
                return
        for trial in laggards:
            operations.stop_trial(self.session, trial, "pruned")
        try:
            # Bounded, since a trial that makes no valid job takes no slot.
            for _ in range(self._slots):
                if self._room():
                    self._start_trial()
            if self._is_over():
                self._conclude()
        except GradfitError as error:
            self.search.error = {"code": error.code, "detail": error.detail}
            operations.finish(self.session, self.search, "failed")
        notify(self.session)

    @cached_property
    def _now(self) -> float:
        return self.session.scalars(sa.select(database_clock(self.session))).one()

    @cached_property
    def _slots(self) -> int:
        return sum(len(worker.slots) for worker in live_workers(self.session))

    @cached_property
    def _grid(self) -> list[Parameters] | None:
        """Every point of the space, if the budget allows for them all."""
        points = listed_trials(read_space(self.search.space), self.search.openings, self._seed)
        return points if points and len(points) <= self._most_trials else None

    @property
    def _seed(self) -> int:
        return int(self.search.job.get("seed", 0))

    @property
    def _most_trials(self) -> int:
        return Budget(**self.search.budget).trials or MAX_TRIALS

    def _with_status(self, *statuses: str) -> list[Trial]:
        return [trial for trial in self.search.trials if trial.status in statuses]

    def _observe(self) -> None:
        search = self.search
        for trial in self._with_status(*ACTIVE):
            _copy_progress(self.session, trial, search.metric)
        if search.status == "queued" and len(self._with_status("queued")) < len(search.trials):
            seconds = Budget(**search.budget).seconds
            search.status, search.deadline = "running", seconds and self._now + seconds

    def _laggards(self) -> list[Trial]:
        moved = any(self.session.is_modified(trial) for trial in self._with_status("running"))
        comparable = not CHANGES_THE_LOSS & self.search.space.keys()
        return sampler.laggards(self.search.trials) if moved and comparable else []

    def _is_late(self) -> bool:
        return self.search.deadline is not None and self._now >= self.search.deadline

    def _is_spent(self) -> bool:
        most = len(self._grid) if self._grid else self._most_trials
        latest = [trial.status for trial in self.search.trials[-HOPELESS_FAILURES:]]
        hopeless = latest.count("failed") == HOPELESS_FAILURES
        return len(self.search.trials) >= most or self._is_late() or hopeless

    def _room(self) -> bool:
        """One trial a slot, so that other jobs wait for one trial at most."""
        return not self._is_spent() and len(self._with_status(*ACTIVE)) < self._slots

    def _is_over(self) -> bool:
        if self.search.job_id:
            last = self.session.get(Job, self.search.job_id)
            return last is None or last.status not in ACTIVE
        # Past the deadline trials are dropped, unless none has given a score yet.
        cut_short = self._is_late() and bool(self._with_status("succeeded"))
        return cut_short or (self._is_spent() and not self._with_status(*ACTIVE))

    def _start_trial(self) -> None:
        search, count = self.search, len(self.search.trials)
        listed = self._grid or search.openings
        if count < len(listed):
            parameters = listed[count]
        else:
            space = read_space(search.space)
            parameters = sampler.propose(space, search.metric, search.trials, self._seed)
        trial = Trial(number=count + 1, parameters=parameters, status="queued", curve=[])
        search.trials.append(trial)
        try:
            trial.job_id = self._submit(job_with(search.job, parameters), is_trial=True)
        except GradfitError as error:
            trial.status, trial.error = "failed", {"code": error.code, "detail": error.detail}

    def _submit(self, request: JobCreate, is_trial: bool) -> str | None:
        job = enqueue(
            self.session, self.queue, request, search_id=self.search.id, is_trial=is_trial
        )
        return job.id if job else None

    def _conclude(self) -> None:
        search = self.search
        if search.job_id is None:
            for trial in self._with_status(*ACTIVE):
                operations.stop_trial(self.session, trial)
            search.job_id = self._submit(_winning_job(search), is_trial=False)
            return
        last = self.session.get(Job, search.job_id)
        metrics = history.metrics_from_rows(last.metrics) if last else None
        search.estimate = figures(metrics.validation) if metrics and metrics.validation else None
        search.model_id, search.error = (last.model_id, last.error) if last else (None, None)
        operations.finish(self.session, search, last.status if last else "cancelled")


def _copy_progress(session: Session, trial: Trial, metric: str) -> None:
    job = session.get(Job, trial.job_id)
    if job is None:
        trial.status = "cancelled"
        return
    trial.status, trial.error = job.status, job.error
    epochs = job.stage["epochs"] if job.stage else 0
    ended = job.status == "succeeded"
    reached = TENTHS if ended else job.epoch * TENTHS // (epochs or 1)
    for tenth in range(len(trial.curve) + 1, reached + 1):
        lowest = history.lowest_validation_loss(session, job.id, -(-tenth * epochs // TENTHS))
        if lowest is not None:
            trial.curve = [*trial.curve, lowest]
    if job.started_at and job.finished_at:
        trial.seconds = (job.finished_at - job.started_at).total_seconds()
    if ended and (metrics := history.metrics_from_rows(job.metrics)) and job.outcome:
        trial.score = getattr(metrics.validation, metric, None)
        if (job.config["model"]["members"] or 1) == 1:
            trial.best_epoch = job.outcome["best_epoch"]


def _winning_job(search: Search) -> JobCreate:
    """The best trial again: measured on the rows that were reserved, then fitted on all."""
    best = operations.ranked(search)[0]
    if best.score is None:
        causes = (trial.error["detail"] for trial in search.trials if trial.error)
        cause = next(causes, f"They were cancelled, or their {search.metric} is undefined.")
        raise TrainingError("no_trial_succeeded", f"No trial gave a score. {cause}")
    parameters, division = dict(best.parameters), search.job["validation"]
    if best.best_epoch:
        # Stopping by the reserved rows would flatter the estimate.
        parameters |= {"training.epochs": best.best_epoch, "training.early_stopping": False}
    validation = {name: division[name] for name in ("group", "time")}
    validation |= {"fraction": division["reserve"], "refit": True}
    return job_with(search.job | {"validation": validation}, parameters)
