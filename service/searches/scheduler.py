"""The scheduler of searches: it follows their trials, starts more, and trains the winner.

Every worker runs it for every search, in a child process. It keeps nothing between steps but what
is in the database, so a search outlives any worker.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.errors import GradfitError, TrainingError
from models.evaluation.metrics import scalar_metrics
from models.families.base import get_family
from models.spec.job import JobSpec
from models.spec.search import Parameters
from service.db.engine import database_clock
from service.db.notifications import notify
from service.db.queue import Queue
from service.db.tables import ACTIVE, Job, Search, Trial
from service.jobs import history
from service.jobs.metrics import metrics_from_rows
from service.jobs.schemas import JobCreate
from service.jobs.submission import enqueue
from service.jobs.workers import live_workers
from service.runtime.resources import resources
from service.searches import operations, sampler
from service.searches.schemas import MAX_TRIALS, Budget, Winner
from service.searches.selection import TrialResult, choose_winner
from service.searches.space import LOSS_SETTINGS, grid_points, job_with, read_space

# A trial's curve has a point for each tenth of its epochs.
CURVE_POINTS = 10
# After this many failures in a row, the fault lies with the job and not with its parameters.
MAX_CONSECUTIVE_FAILURES = 20

log = structlog.get_logger()


def initialize() -> None:
    """Prepare the child process in which the scheduler runs."""
    _queue()


@cache
def _queue() -> Queue:
    return Queue(resources().database)


def advance_search(search_id: str) -> None:
    """Take one step of a search, in one transaction."""
    database = resources().database
    try:
        with database.begin() as session:
            search = session.get(Search, search_id)
            if search and search.status in ACTIVE:
                _SchedulerStep(session, _queue(), search).run()
    except sa.exc.OperationalError:
        raise
    except Exception:
        # The same error would come at every step, and the search would never end.
        log.exception("a search cannot go on", search_id=search_id)
        with database.begin() as session:
            search = session.get_one(Search, search_id)
            if search.status in ACTIVE and operations.claim(session, search):
                detail = "The search met an internal error, which the worker's log shows."
                search.error = {"code": "internal_error", "detail": detail}
                operations.finish(session, search, "failed")


@dataclass
class _SchedulerStep:
    """One look at a search, and whatever that shows must be done."""

    session: Session
    queue: Queue
    search: Search

    def run(self) -> None:
        # Nothing is written until there is something to do and the search is claimed, because
        # every write sends a notification, which makes every worker take another step.
        with self.session.no_autoflush:
            self._observe()
            to_prune = self._trials_to_prune()
            has_changed = any(self.session.is_modified(row) for row in self.session.dirty)
            if not (has_changed or to_prune or self._can_start_trial() or self._can_conclude()):
                return
            if not operations.claim(self.session, self.search):
                self.session.rollback()
                return

        for trial in to_prune:
            operations.stop_trial(self.session, trial, "pruned")
        try:
            # A trial that makes no valid job takes no slot, so a `while` might run for long.
            for _ in range(self._slots):
                if self._can_start_trial():
                    self._start_trial()
            if self._can_conclude():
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
        space = read_space(self.search.space)
        points = grid_points(space, self.search.initial_trials, self._seed)
        if points and len(points) <= self._max_trials:
            return points
        return None

    @property
    def _seed(self) -> int:
        return int(self.search.job.get("seed", 0))

    @property
    def _max_trials(self) -> int:
        return Budget(**self.search.budget).trials or MAX_TRIALS

    def _trials_with_status(self, *statuses: str) -> list[Trial]:
        return [trial for trial in self.search.trials if trial.status in statuses]

    def _observe(self) -> None:
        """Copy the jobs' progress to the trials, and start the clock when the first has begun."""
        search = self.search
        for trial in self._trials_with_status(*ACTIVE):
            _copy_progress(self.session, trial, search.metric)
        has_begun = any(trial.status != "queued" for trial in search.trials)
        if search.status == "queued" and has_begun:
            search.status = "running"
            seconds = Budget(**search.budget).seconds
            if seconds is not None:
                search.deadline = self._now + seconds

    def _trials_to_prune(self) -> list[Trial]:
        if LOSS_SETTINGS & self.search.space.keys():
            return []
        running = self._trials_with_status("running")
        if not any(self.session.is_modified(trial) for trial in running):
            return []
        # The other trials are judged against the defaults, so those must get their score.
        behind = sampler.trials_to_prune(self.search.trials)
        return [trial for trial in behind if trial is not self.search.default_trial]

    def _is_past_deadline(self) -> bool:
        return self.search.deadline is not None and self._now >= self.search.deadline

    def _is_budget_spent(self) -> bool:
        trials = self.search.trials
        max_trials = len(self._grid) if self._grid else self._max_trials
        latest = [trial.status for trial in trials[-MAX_CONSECUTIVE_FAILURES:]]
        keeps_failing = latest.count("failed") == MAX_CONSECUTIVE_FAILURES
        return len(trials) >= max_trials or self._is_past_deadline() or keeps_failing

    def _can_start_trial(self) -> bool:
        if self._is_budget_spent():
            return False
        # One trial for each slot, so that other jobs wait for one trial at most.
        return len(self._trials_with_status(*ACTIVE)) < self._slots

    def _can_conclude(self) -> bool:
        """Whether the trials are over or, once the winner has been submitted, its job is."""
        if self.search.job_id:
            winner = self.session.get(Job, self.search.job_id)
            return winner is None or winner.status not in ACTIVE
        default = self.search.default_trial
        if default and default.status in ACTIVE:
            return False
        # Past the deadline the running trials are dropped, unless none has given a score yet.
        if self._is_past_deadline() and self._trials_with_status("succeeded"):
            return True
        return self._is_budget_spent() and not self._trials_with_status(*ACTIVE)

    def _start_trial(self) -> None:
        search = self.search
        count = len(search.trials)
        planned = self._grid or search.initial_trials
        if count < len(planned):
            parameters = planned[count]
        else:
            space = read_space(search.space)
            parameters = sampler.propose(space, search.metric, search.trials, self._seed)
        trial = Trial(number=count + 1, parameters=parameters, status="queued", curve=[])
        search.trials.append(trial)
        try:
            trial.job_id = self._submit(job_with(search.job, parameters), is_trial=True)
        except GradfitError as error:
            trial.status = "failed"
            trial.error = {"code": error.code, "detail": error.detail}

    def _submit(self, request: JobCreate, is_trial: bool) -> str | None:
        job = enqueue(
            self.session, self.queue, request, search_id=self.search.id, is_trial=is_trial
        )
        return job.id if job else None

    def _conclude(self) -> None:
        if self.search.job_id is None:
            self._submit_winner()
        else:
            self._finish_as_winner_did()

    def _submit_winner(self) -> None:
        for trial in self._trials_with_status(*ACTIVE):
            operations.stop_trial(self.session, trial)
        search = self.search
        winner = _choose_winner(self.session, search)
        search.winner = winner.model_dump()
        request = _winning_job(self.session, search, search.trials[winner.trial - 1])
        search.job_id = self._submit(request, is_trial=False)

    def _finish_as_winner_did(self) -> None:
        search = self.search
        winner = self.session.get(Job, search.job_id)
        if winner is None:  # It has been deleted.
            operations.finish(self.session, search, "cancelled")
            return
        metrics = metrics_from_rows(winner.metrics)
        if metrics and metrics.validation:
            search.estimate = scalar_metrics(metrics.validation)
        search.model_id = winner.model_id
        search.error = winner.error
        operations.finish(self.session, search, winner.status)


def _copy_progress(session: Session, trial: Trial, metric: str) -> None:
    """Bring a trial up to date with its job."""
    job = session.get(Job, trial.job_id)
    if job is None:
        trial.status = "cancelled"
        return
    trial.status = job.status
    trial.error = job.error
    _extend_curve(session, trial, job)
    if job.started_at and job.finished_at:
        trial.seconds = (job.finished_at - job.started_at).total_seconds()
    if job.status != "succeeded":
        return
    metrics = metrics_from_rows(job.metrics)
    if metrics and job.outcome:
        trial.score = getattr(metrics.validation, metric, None)
        spec = JobSpec.model_validate(job.config)
        # A model with inner folds stops by those, and not by the rows that score it.
        if not get_family(spec.model.type).has_inner_folds(spec):
            trial.best_epoch = job.outcome["best_epoch"]


def _extend_curve(session: Session, trial: Trial, job: Job) -> None:
    epochs = job.stage["epochs"] if job.stage else 0
    if job.status == "succeeded":
        points_reached = CURVE_POINTS
    else:
        points_reached = job.epoch * CURVE_POINTS // max(1, epochs)
    for point in range(len(trial.curve) + 1, points_reached + 1):
        by_epoch = math.ceil(point * epochs / CURVE_POINTS)
        lowest = history.lowest_validation_loss(session, job.id, by_epoch)
        if lowest is not None:
            # A new list, because SQLAlchemy does not notice a change inside a JSON value.
            trial.curve = [*trial.curve, lowest]


def _choose_winner(session: Session, search: Search) -> Winner:
    """The best trial, unless it has to beat the defaults by more than noise and does not."""
    ranked = operations.ranked(search)
    best = ranked[0]
    if best.score is None:
        causes = (trial.error["detail"] for trial in search.trials if trial.error)
        cause = next(causes, f"They were cancelled, or their {search.metric} is undefined.")
        raise TrainingError("no_trial_succeeded", f"No trial gave a score. {cause}")
    default = _result_of(session, search.default_trial) if search.default_trial else None
    if default is None:
        return Winner(trial=best.number, reason=f"It has the best {search.metric}.")
    results = [_result_of(session, trial) for trial in ranked]
    tried = [trial for trial in ranked if trial.status in ("succeeded", "pruned")]
    return choose_winner(list(filter(None, results)), default, search.metric, len(tried))


def _result_of(session: Session, trial: Trial) -> TrialResult | None:
    """What a trial measured, unless it has no score or its job has been deleted."""
    if trial.score is None:
        return None
    job = session.get(Job, trial.job_id)
    metrics = metrics_from_rows(job.metrics) if job else None
    if not (job and job.outcome and metrics):
        return None
    return TrialResult(trial.number, trial.score, metrics, job.outcome["validation_rows"])


def _winning_job(session: Session, search: Search, trial: Trial) -> JobCreate:
    """A trial again: measured on the rows that were reserved, then fitted on all."""
    parameters = dict(trial.parameters)
    if trial.best_epoch:
        # Stopping early by the reserved rows would make the estimate optimistic.
        parameters |= {"training.epochs": trial.best_epoch, "training.early_stopping": False}
    of_trials = search.job["validation"]
    validation = {
        "group": of_trials["group"],
        "time": of_trials["time"],
        "adaptive": of_trials.get("adaptive"),
        "fraction": of_trials["reserve"],
        "refit": True,
    }
    job = session.get(Job, trial.job_id)
    compares_models = job and job.outcome and job.outcome.get("comparison")
    if compares_models and trial is search.default_trial:
        # On the reserved rows alone, `auto` might choose worse than it does without a search.
        # The defaults did not win by luck, so their estimate may use all the rows.
        validation["fraction"] = None
    return job_with(search.job | {"validation": validation}, parameters)
