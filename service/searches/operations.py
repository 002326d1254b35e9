"""Operations on searches, which the routes, the dashboard and the scheduler call."""

import math

import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.data.schema import for_target
from models.errors import InvalidInputError, conflict
from models.evaluation.metrics import ClassificationScores, RegressionScores
from models.pipeline.plan import choose_device, plan_candidates
from models.spec.job import JobSpec
from models.spec.search import Space
from models.validation.splitters import too_few
from models.validation.strategy import DEFAULT_FRACTION, plan_comparison, unreserved_rows
from service.datasets.lookup import find_dataset
from service.db.engine import utc_now
from service.db.ids import is_id, new_id
from service.db.notifications import notify
from service.db.pagination import Page, paginate
from service.db.tables import ACTIVE, Job, Search, Status, Trial, TrialStatus
from service.errors import ConflictError, not_found
from service.jobs import transitions
from service.jobs.submission import plan_request, profiles_of
from service.jobs.workers import live_devices
from service.registry.names import default_name
from service.searches.schemas import (
    DEFAULT_TRIALS,
    Budget,
    SearchCreate,
    SearchQuery,
    SearchRead,
    SearchSummary,
    TrialRead,
    higher_is_better,
)
from service.searches.space import LOSS_SETTINGS, default_design, given_design, with_parameters

MIN_ROWS = 10


def submit_search(session: Session, request: SearchCreate) -> Search:
    """Check a search and store it. The workers' scheduler then starts its trials."""
    if request.job.warm_start is not None:
        raise conflict("A search cannot continue from a model, which may have seen any row.")
    dataset = find_dataset(session, request.job.dataset_id)
    profiles = for_target(profiles_of(dataset), request.job.target)
    planned = plan_request(session, request.job, dataset, profiles).spec
    # This raises now if the job asks for a device that no worker has.
    choose_device(planned, dataset.rows, live_devices(session))
    columns = {column.name: column for column in profiles}
    rows = dataset.rows - columns[planned.target].missing
    if rows < MIN_ROWS:
        raise too_few("rows", rows, MIN_ROWS)

    body = request.job.model_dump(mode="json", exclude_unset=True)
    if request.space:
        design = given_design(request.space, body, planned)
    else:
        tuned = plan_candidates(planned, profiles, dataset.rows)[-1]
        design = default_design(body, planned, tuned, rows)
    # Trials are compared without the reserved rows, which later give the winner's estimate.
    asked = request.job.validation
    asked = asked.model_copy(
        update={
            "reserve": asked.reserve or DEFAULT_FRACTION,
            "dataset_id": planned.validation.dataset_id,
        }
    )
    validation = plan_comparison(
        asked.model_copy(update={"refit": False}), columns, unreserved_rows(asked, rows)
    )
    name = request.name or request.job.name or default_name(dataset.name, planned.target)
    shared_by_trials = {
        "dataset_id": dataset.id,
        "name": name,
        "task": planned.task,
        "positive_class": planned.positive_class,
        "validation": validation.model_dump(),
    }
    budget = Budget(trials=DEFAULT_TRIALS) if request.budget == Budget() else request.budget
    search = Search(
        id=new_id("src"),
        name=name,
        dataset_id=dataset.id,
        job=with_parameters(body, design.fixed) | shared_by_trials,
        space={path: dimension.model_dump() for path, dimension in design.space.items()},
        initial_trials=design.initial_trials,
        metric=_choose_metric(request.metric, planned, design.space),
        budget=budget.model_dump(),
        status="queued",
    )
    session.add(search)
    session.flush()
    notify(session)
    return search


def _choose_metric(asked: str | None, planned: JobSpec, space: Space) -> str:
    if planned.task == "classification":
        default = "log_loss"
        offered = ClassificationScores.model_fields
    else:
        default = "rmse" if planned.model.loss in (None, "squared") else "loss"
        offered = RegressionScores.model_fields
    if asked and asked not in offered:
        detail = f"{asked} is no metric of a {planned.task}. Use one such as {default}."
        raise InvalidInputError("invalid_metric", detail)
    metric = asked or default
    if metric == "loss" and LOSS_SETTINGS & space.keys():
        detail = "The space changes the loss, so rank the trials by another metric, such as mae."
        raise InvalidInputError("invalid_metric", detail)
    return metric


def find_search(session: Session, search_id: str) -> Search:
    search = session.get(Search, search_id) if is_id(search_id) else None
    if search is None:
        raise not_found("search", search_id, listed_at="/searches")
    return search


def ranked(search: Search) -> list[Trial]:
    """A search's trials, best first, and those without a score last."""
    sign = -1 if higher_is_better(search.metric) else 1

    def rank(trial: Trial) -> tuple[float, int]:
        loss = math.inf if trial.score is None else sign * trial.score
        return loss, trial.number

    return sorted(search.trials, key=rank)


def present(search: Search) -> SearchRead:
    """A search as the API shows it."""
    return SearchRead(
        **dict(SearchSummary.model_validate(search)),
        space=search.space,
        leaderboard=[TrialRead.model_validate(trial) for trial in ranked(search)],
    )


def list_searches(session: Session, query: SearchQuery) -> Page[SearchSummary]:
    filters = query.model_dump(include={"status", "name"}, exclude_none=True)
    select = sa.select(Search).filter_by(**filters)
    return paginate(session, select, Search.id, query, SearchSummary.model_validate)


def claim(session: Session, search: Search) -> bool:
    """Lock the search until the commit, unless it has changed since it was read."""
    unchanged = (Search.id == search.id) & (Search.revision == search.revision)
    bump = sa.update(Search).where(unchanged).values(revision=Search.revision + 1)
    return session.scalar(bump.returning(Search.id)) is not None


def stop_trial(session: Session, trial: Trial, status: TrialStatus = "cancelled") -> None:
    """End a trial, and cancel its job."""
    trial.status = status
    if job := session.get(Job, trial.job_id):
        transitions.cancel(session, job)


def finish(session: Session, search: Search, status: Status) -> None:
    """End a search that has been claimed, and stop its remaining trials."""
    for trial in search.trials:
        if trial.status in ACTIVE:
            stop_trial(session, trial)
    search.status = status
    search.finished_at = utc_now()
    notify(session)


def cancel_search(session: Session, search_id: str) -> Search:
    """Cancel a search and its jobs. Cancelling it again is no error."""
    search = find_search(session, search_id)
    while not claim(session, search):
        # A scheduler changed the search meanwhile, so it is read again.
        session.expire_all()
        search = find_search(session, search_id)
    if search.status in ACTIVE:
        winner = session.get(Job, search.job_id) if search.job_id else None
        if winner:
            transitions.cancel(session, winner)
        # A winner that is already published cannot be called back.
        if not (winner and winner.status == "succeeded"):
            finish(session, search, "cancelled")
    if search.status != "cancelled":
        raise ConflictError("search_finished", "The search has ended, so it cannot be cancelled.")
    return search


def delete_search(session: Session, search_id: str) -> None:
    """Delete an ended search and its trials' jobs. The winner's job and model stay."""
    search = find_search(session, search_id)
    if search.status in ACTIVE:
        raise ConflictError("search_active", f"The search is {search.status}. Cancel it first.")
    session.execute(sa.delete(Job).where(Job.search_id == search.id, Job.is_trial))
    session.execute(sa.delete(Search).where(Search.id == search.id))
