import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.errors import InvalidInputError, conflict
from models.holding import USUAL_FRACTION, for_comparing, unreserved_rows
from models.metrics import ClassificationScores, RegressionScores
from models.placement import choose_device
from models.plan import plan_candidates
from models.spec import JobSpec
from models.splits import too_few
from service.datasets.lookup import find_dataset
from service.db.engine import utc_now
from service.db.ids import is_id, new_id
from service.db.notifications import notify
from service.db.pagination import Page, paginate
from service.db.tables import ACTIVE, Job, Search, Status, Trial, TrialStatus
from service.errors import ConflictError, not_found
from service.jobs import transitions
from service.jobs.submission import plan_request, profiles_of
from service.registry.names import default_name
from service.searches.schemas import (
    USUAL_TRIALS,
    Budget,
    SearchCreate,
    SearchQuery,
    SearchRead,
    SearchSummary,
    Space,
    TrialRead,
    higher_is_better,
)
from service.searches.space import CHANGES_THE_LOSS, default_design, given_design, laid_over
from service.workers.operations import live_devices

FEWEST_ROWS = 10


def submit_search(session: Session, request: SearchCreate) -> Search:
    """Workers take it from here: see `steering`."""
    if request.job.warm_start is not None:
        raise conflict("A search cannot continue from a model, which may have seen any row.")
    dataset = find_dataset(session, request.job.dataset_id)
    profiles = profiles_of(dataset)
    planned = plan_request(session, request.job, dataset, profiles).spec
    choose_device(planned, dataset.rows, live_devices(session))
    columns = {column.name: column for column in profiles}
    if (rows := dataset.rows - columns[planned.target].missing) < FEWEST_ROWS:
        raise too_few("rows", rows, FEWEST_ROWS)

    body = request.job.model_dump(mode="json", exclude_unset=True)
    if request.space:
        design = given_design(request.space, body)
    else:
        design = default_design(body, plan_candidates(planned, profiles, dataset.rows), rows)
    asked = request.job.validation
    asked = asked.model_copy(
        update={
            "reserve": asked.reserve or USUAL_FRACTION,
            "dataset_id": planned.validation.dataset_id,
        }
    )
    validation = for_comparing(
        asked.model_copy(update={"refit": False}), columns, unreserved_rows(asked, rows)
    )
    name = request.name or request.job.name or default_name(dataset.name, planned.target)
    same_for_all = {
        "dataset_id": dataset.id,
        "name": name,
        "task": planned.task,
        "validation": validation.model_dump(),
    }
    budget = Budget(trials=USUAL_TRIALS) if request.budget == Budget() else request.budget
    search = Search(
        id=new_id("src"),
        name=name,
        dataset_id=dataset.id,
        job=laid_over(body, design.fixed) | same_for_all,
        space={path: dimension.model_dump() for path, dimension in design.space.items()},
        openings=design.openings,
        metric=_metric(request.metric, planned, design.space),
        budget=budget.model_dump(),
        status="queued",
    )
    session.add(search)
    session.flush()
    notify(session)
    return search


def _metric(asked: str | None, planned: JobSpec, space: Space) -> str:
    if planned.task == "classification":
        usual, offered = "log_loss", ClassificationScores.model_fields
    else:
        usual = "rmse" if planned.model.loss in (None, "squared") else "loss"
        offered = RegressionScores.model_fields
    if asked and asked not in offered:
        detail = f"{asked} is no metric of a {planned.task}. Use one such as {usual}."
        raise InvalidInputError("invalid_metric", detail)
    if (asked or usual) == "loss" and CHANGES_THE_LOSS & space.keys():
        detail = "The space changes the loss, so rank the trials by another metric, such as mae."
        raise InvalidInputError("invalid_metric", detail)
    return asked or usual


def find_search(session: Session, search_id: str) -> Search:
    search = session.get(Search, search_id) if is_id(search_id) else None
    if search is None:
        raise not_found("search", search_id, listed_at="/searches")
    return search


def ranked(search: Search) -> list[Trial]:
    sign = -1 if higher_is_better(search.metric) else 1
    return sorted(search.trials, key=lambda t: (t.score is None, sign * (t.score or 0), t.number))


def present(search: Search) -> SearchRead:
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
    trial.status = status
    if job := session.get(Job, trial.job_id):
        transitions.cancel(session, job)


def finish(session: Session, search: Search, status: Status) -> None:
    """The search must have been claimed."""
    for trial in search.trials:
        if trial.status in ACTIVE:
            stop_trial(session, trial)
    search.status, search.finished_at = status, utc_now()
    notify(session)


def cancel_search(session: Session, search_id: str) -> Search:
    while not claim(session, search := find_search(session, search_id)):
        session.expire_all()
    if search.status in ACTIVE:
        last = session.get(Job, search.job_id) if search.job_id else None
        if last:
            transitions.cancel(session, last)
        # A winner that is already published cannot be called back.
        if not (last and last.status == "succeeded"):
            finish(session, search, "cancelled")
    if search.status != "cancelled":
        raise ConflictError("search_finished", "The search has ended, so it cannot be cancelled.")
    return search


def delete_search(session: Session, search_id: str) -> None:
    search = find_search(session, search_id)
    if search.status in ACTIVE:
        raise ConflictError("search_active", f"The search is {search.status}. Cancel it first.")
    session.execute(sa.delete(Job).where(Job.search_id == search.id, Job.is_trial))
    session.execute(sa.delete(Search).where(Search.id == search.id))
