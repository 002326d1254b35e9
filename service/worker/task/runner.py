"""One turn of one job, in a slot's child process: train, then publish or fail."""

from contextlib import suppress

import pyarrow as pa
import sqlalchemy as sa
import structlog
import torch
from sqlalchemy.orm import Session
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from models import artifact
from models.columns import ColumnProfile
from models.devices import open_device
from models.errors import MAX_REPORTED, GradfitError, TrainingError
from models.plan import plan_job
from models.spec import JobSpec
from models.train import Trained, train
from models.training.checkpoint import Monitor
from service.datasets.schemas import DatasetRead
from service.db.engine import Database
from service.db.ids import new_id
from service.db.queue import Turn
from service.db.tables import Dataset, Job, Metric
from service.errors import as_storage_full
from service.jobs import history, transitions
from service.jobs.schemas import Outcome
from service.registry import files as model_files
from service.registry.publishing import add_model, make_card
from service.runtime.resources import resources
from service.storage import garbage
from service.storage.backends import Storage
from service.worker.cores import follow_share
from service.worker.interruption import TurnOverError, interruptible
from service.worker.task.recorder import Recorder
from service.worker.task.source import gather_source

log = structlog.get_logger()


def _database_is_away(error: BaseException) -> bool:
    return isinstance(error, sa.exc.OperationalError) and not as_storage_full(error)


patiently = retry(
    retry=retry_if_exception(_database_is_away),
    wait=wait_fixed(0.5),
    stop=stop_after_delay(60),
    reraise=True,
)


def warm_up() -> None:
    """Train a tiny model, so that the first real job does not pay for imports and caches."""
    resources()
    follow_share(torch.get_num_threads(), torch.set_num_threads)
    table = pa.table({"x": [1.0, 2.0, 4.0], "y": [2.0, 5.0, 8.0]})
    columns = [
        ColumnProfile(name=name, type="number", missing=0, distinct=3, min=1.0, max=8.0)
        for name in table.column_names
    ]
    spec = plan_job(JobSpec(target="y"), columns, table.num_rows).spec
    artifact.dump(train(table, columns, spec, torch.device("cpu"), Monitor()).predictor)


def run_turn(turn: Turn, device: str, worker_id: str) -> None:
    settings, database, storage = resources()
    structlog.contextvars.bind_contextvars(job_id=turn.job_id)
    with suppress(TurnOverError):
        job, dataset = _load(database, turn)
        recorder = Recorder(database, storage, job, settings.checkpoint_interval)
        try:
            described = DatasetRead.model_validate(dataset)
            spec = JobSpec.model_validate(job.config)
            table, columns, extra, start = patiently(gather_source)(
                dataset, described.columns, spec
            )
            with open_device(device) as opened, interruptible():
                trained = train(
                    table,
                    columns,
                    spec,
                    opened,
                    recorder,
                    validation_rows=extra,
                    start=start,
                )
            if job.is_trial:
                _report_trial(database, recorder, job, trained)
            else:
                _publish(database, storage, recorder, job, described, trained, worker_id)
        except (GradfitError, MemoryError, torch.OutOfMemoryError) as error:
            _fail(database, recorder, turn, error if isinstance(error, GradfitError) else _TOO_BIG)


_TOO_BIG = TrainingError(
    "out_of_memory", "The job ran out of memory. Try a smaller model, batch or set of columns."
)


@patiently
def _load(database: Database, turn: Turn) -> tuple[Job, Dataset]:
    with database.begin() as session:
        pair = sa.select(Job, Dataset).join(Dataset, Dataset.id == Job.dataset_id)
        found = session.execute(
            pair.where(Job.id == turn.job_id, Job.ticket == turn.ticket)
        ).first()
    if found is None:
        raise TurnOverError
    return found[0], found[1]


@patiently
def _fail(database: Database, recorder: Recorder, turn: Turn, error: GradfitError) -> None:
    with database.begin() as session:
        recorder.save(session)
        transitions.fail(session, turn, error)


@patiently
def _publish(
    database: Database,
    storage: Storage,
    recorder: Recorder,
    job: Job,
    dataset: DatasetRead,
    trained: Trained,
    worker_id: str,
) -> None:
    """The model, its metrics, the rest of the history and the job's success: all or none."""
    model_id = new_id("mdl")
    folder = model_files.folder_key(model_id)
    card = make_card(job, dataset, trained)
    with garbage.provisional(database, storage, folder, worker_id):
        model_files.store(storage, model_id, artifact.dump(trained.predictor))
        with database.begin() as session:
            _succeed(session, recorder, job, trained, model_id)
            add_model(session, model_id, job.name, card, job)
            garbage.keep(session, folder)
    log.info("job succeeded", model_id=model_id)


@patiently
def _report_trial(database: Database, recorder: Recorder, job: Job, trained: Trained) -> None:
    with database.begin() as session:
        _succeed(session, recorder, job, trained, None)


def _succeed(
    session: Session, recorder: Recorder, job: Job, trained: Trained, model_id: str | None
) -> None:
    if trained.history is None:
        recorder.save(session)
    else:
        recorder.replace(session, trained.history)
    warnings = [*(warning.model_dump() for warning in trained.warnings), *job.warnings]
    transitions.finish(
        session,
        Turn(job.id, job.ticket),
        "succeeded",
        model_id=model_id,
        config=trained.predictor.manifest.spec.model_dump(mode="json"),
        outcome=Outcome.model_validate(trained, from_attributes=True).model_dump(),
        warnings=warnings[:MAX_REPORTED],
    )
    session.execute(sa.insert(Metric), history.metric_rows(job.id, trained.metrics))
