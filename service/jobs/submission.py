"""Job submission, for the API and the search scheduler: a request is planned, then queued."""

from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.data.positive_class import find_positive_class
from models.data.schema import ColumnProfile, Label, find_column, for_target
from models.errors import MAX_REPORTED, GradfitWarning, conflict
from models.families.planning import EarlierModel, Plan
from models.pipeline.plan import choose_device, plan_job
from models.pipeline.warm_start import check_validation_dataset, continue_from
from models.spec.job import JobSpec
from service.datasets.lookup import find_dataset
from service.db.engine import upsert
from service.db.ids import is_id, new_id
from service.db.notifications import notify
from service.db.queue import JobRun, Queue
from service.db.tables import Dataset, Job, Model
from service.errors import not_found
from service.jobs.schemas import JobCreate
from service.jobs.workers import live_devices
from service.registry.lookup import find_model
from service.registry.names import default_name
from service.registry.schemas import Card

log = structlog.get_logger()


def profiles_of(dataset: Dataset) -> list[ColumnProfile]:
    """The profiles of a stored dataset's columns."""
    return [ColumnProfile.model_validate(column) for column in dataset.columns]


def plan_request(
    session: Session,
    request: JobCreate,
    dataset: Dataset,
    profiles: list[ColumnProfile] | None = None,
) -> Plan:
    """Check a request against its dataset, and fill in its defaults.

    The plan names other datasets and models by id, since a name may move on. A caller that has the
    dataset's `profiles` passes them, since a wide table's are slow to read.
    """
    given = request.model_dump(exclude_unset=True, include=set(JobSpec.model_fields))
    asked = JobSpec.model_validate(given)
    warm_start_warnings: list[GradfitWarning] = []
    learnt_from: list[str] = []
    classes: list[Label] = []
    if asked.warm_start is not None:
        model = find_model(session, asked.warm_start, with_card=True)
        card = Card.model_validate(model.card)
        asked = asked.model_copy(update={"warm_start": model.id})
        if asked.positive_class is not None:
            positive_class = find_positive_class(asked.positive_class, card.classes or ())
            asked = asked.model_copy(update={"positive_class": positive_class})
        learnt_from = _datasets_behind(session, model)
        classes = model.card["classes"] or []
        earlier = EarlierModel(card.config, card.lineage.dataset.rows, learnt_from)
        asked, warm_start_warnings = continue_from(asked, earlier, dataset.id, dataset.rows)
    profiles = for_target(profiles or profiles_of(dataset), asked.target, classes)
    spec, warnings = plan_job(asked, profiles, dataset.rows)
    if spec.validation.dataset_id is not None:
        spec = _with_validation_dataset(spec, find_dataset(session, spec.validation.dataset_id))
        if spec.validation.dataset_id == dataset.id:
            raise conflict("The validation dataset must be another than the training one.")
        warm_start_warnings += check_validation_dataset(spec, learnt_from)
    return Plan(spec, (warm_start_warnings + warnings)[:MAX_REPORTED])


def _datasets_behind(session: Session, model: Model | None) -> list[str]:
    """The datasets that a model and its surviving ancestors learnt from, by id, newest first."""
    datasets: dict[str, str] = {}
    while model and model.id not in datasets:
        # An imported model has no dataset_id, but its card still names what it learnt from.
        datasets[model.id] = model.card["lineage"]["dataset"]["id"]
        earlier = model.card["config"].get("warm_start")
        model = session.get(Model, earlier) if earlier and is_id(earlier) else None
    return list(datasets.values())


def _with_validation_dataset(spec: JobSpec, dataset: Dataset) -> JobSpec:
    columns = {column.name: column for column in profiles_of(dataset)}
    for name in (spec.target, *(spec.features or ())):
        find_column(columns, name, "needed in validation.dataset_id")
    validation = spec.validation.model_copy(update={"dataset_id": dataset.id})
    return spec.model_copy(update={"validation": validation})


def enqueue(session: Session, queue: Queue, request: JobCreate, **fields: Any) -> Job | None:
    """Plan a job, store it with any further `fields` of its row, and queue its first run.

    The result is None if another job already has the `idempotency_key` among those fields.
    """
    dataset = find_dataset(session, request.dataset_id)
    spec, warnings = plan_request(session, request, dataset)
    fields.setdefault("request_digest", "")
    insert = upsert(session, Job).values(
        id=new_id("job"),
        name=request.name or default_name(dataset.name, spec.target),
        dataset_id=dataset.id,
        config=spec.model_dump(mode="json"),
        time_limit=request.time_limit,
        status="queued",
        device=choose_device(spec, dataset.rows, live_devices(session)),
        warnings=[warning.model_dump() for warning in warnings],
        **fields,
    )
    job: Job | None = session.scalar(insert.on_conflict_do_nothing().returning(Job))
    if job is None:
        return None
    # Lock the dataset until the commit, so that a concurrent deletion sees this job and is refused.
    still_there = sa.select(Dataset.id).where(Dataset.id == dataset.id).with_for_update(read=True)
    if not session.scalar(still_there):
        raise not_found("dataset", request.dataset_id)
    queue.add(session, JobRun.of(job), job.device)
    notify(session)
    log.info("job submitted", job_id=job.id)
    return job
