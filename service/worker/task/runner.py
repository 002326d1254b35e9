"""One run of one job, in a slot's child process: train, then publish the model or fail.

The worker's fork server imports this module, so every child starts with its imports done.
"""

from contextlib import suppress

import pyarrow as pa
import sqlalchemy as sa
import structlog
import torch
from sqlalchemy.orm import Session
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from models.data.schema import ColumnProfile
from models.errors import MAX_REPORTED, GradfitError, TrainingError
from models.export import artifact
from models.pipeline.plan import plan_job
from models.pipeline.train import TrainedModel, train
from models.spec.job import JobSpec
from models.training import optimizers
from models.training.callbacks import Callback
from models.training.devices import open_device
from service.datasets.schemas import DatasetRead
from service.db.ids import new_id
from service.db.queue import JobRun
from service.db.tables import Dataset, Job, Metric
from service.errors import as_storage_full
from service.jobs import transitions
from service.jobs.metrics import metric_rows
from service.jobs.schemas import Outcome
from service.registry import files as model_files
from service.registry.registration import add_model, make_card
from service.runtime.resources import resources
from service.storage import garbage
from service.worker.control import SlotControl
from service.worker.task.recorder import Recorder, StaleRunError
from service.worker.task.training_data import load_training_data

log = structlog.get_logger()

optimizers.preload()

# The shared memory of this process's slot, which `initialize` receives.
_control: SlotControl


def _is_database_outage(error: BaseException) -> bool:
    return isinstance(error, sa.exc.OperationalError) and not as_storage_full(error)


_retry_during_outage = retry(
    retry=retry_if_exception(_is_database_outage),
    wait=wait_fixed(0.5),
    stop=stop_after_delay(60),
    reraise=True,
)


def initialize(control: SlotControl) -> None:
    """Prepare a new child process for its slot."""
    global _control
    _control = control
    resources()
    _warm_up()


def _warm_up() -> None:
    """Train a tiny model, so that the first real job does not pay for imports and caches."""
    table = pa.table({"x": [1.0, 2.0, 4.0], "y": [2.0, 5.0, 8.0]})
    columns = [
        ColumnProfile(name=name, type="number", missing=0, distinct=3, min=1.0, max=8.0)
        for name in table.column_names
    ]
    spec = plan_job(
        JobSpec(target="y").updated("model", type="linear"), columns, table.num_rows
    ).spec
    trained = train(table, columns, spec, torch.device("cpu"), Callback())
    artifact.dump(trained.predictor)


def run_job(run: JobRun, device: str, worker_id: str) -> None:
    """Train a job and record how it ended. A run that has become stale ends without a trace."""
    structlog.contextvars.bind_contextvars(job_id=run.job_id)
    with suppress(StaleRunError):
        job, dataset = _load_job(run)
        recorder = Recorder(resources(), job, _control)
        try:
            _train_and_publish(job, dataset, recorder, device, worker_id)
        except GradfitError as error:
            _fail(run, recorder, error)
        except (MemoryError, torch.OutOfMemoryError):
            detail = "The job ran out of memory. Try a smaller model, batch or set of columns."
            _fail(run, recorder, TrainingError("out_of_memory", detail))


@_retry_during_outage
def _load_job(run: JobRun) -> tuple[Job, Dataset]:
    select = (
        sa.select(Job, Dataset)
        .join(Dataset, Dataset.id == Job.dataset_id)
        .where(Job.id == run.job_id, Job.fencing_token == run.fencing_token)
    )
    with resources().database.begin() as session:
        found = session.execute(select).first()
    if found is None:
        raise StaleRunError
    job, dataset = found
    return job, dataset


def _train_and_publish(
    job: Job, dataset: Dataset, recorder: Recorder, device: str, worker_id: str
) -> None:
    description = DatasetRead.model_validate(dataset)
    spec = JobSpec.model_validate(job.config)
    data = _retry_during_outage(load_training_data)(dataset, description.columns, spec)
    with open_device(device) as torch_device:
        trained = train(
            data.table,
            data.columns,
            spec,
            torch_device,
            recorder,
            validation_rows=data.validation_rows,
            warm_start=data.warm_start,
        )
    if job.is_trial:
        _report_trial(job, recorder, trained)
    else:
        _publish(job, description, recorder, trained, worker_id)


@_retry_during_outage
def _publish(
    job: Job, dataset: DatasetRead, recorder: Recorder, trained: TrainedModel, worker_id: str
) -> None:
    """Store the model, its metrics, the rest of the history and the job's success: all or none."""
    _, database, storage = resources()
    model_id = new_id("mdl")
    folder = model_files.folder_key(model_id)
    card = make_card(job, dataset, trained)
    with garbage.provisional(database, storage, folder, worker_id):
        model_files.store(storage, model_id, artifact.dump(trained.predictor))
        with database.begin() as session:
            _succeed(session, job, recorder, trained, model_id)
            add_model(session, model_id, job.name, card, job)
            garbage.keep(session, folder)
    log.info("job succeeded", model_id=model_id)


@_retry_during_outage
def _report_trial(job: Job, recorder: Recorder, trained: TrainedModel) -> None:
    with resources().database.begin() as session:
        _succeed(session, job, recorder, trained, model_id=None)


@_retry_during_outage
def _fail(run: JobRun, recorder: Recorder, error: GradfitError) -> None:
    with resources().database.begin() as session:
        recorder.save(session)
        transitions.fail(session, run, error)


def _succeed(
    session: Session, job: Job, recorder: Recorder, trained: TrainedModel, model_id: str | None
) -> None:
    if trained.history is None:
        recorder.save(session)
    else:
        recorder.replace(session, trained.history)
    warnings = [warning.model_dump() for warning in trained.warnings] + job.warnings
    transitions.finish(
        session,
        JobRun.of(job),
        "succeeded",
        model_id=model_id,
        config=trained.predictor.manifest.spec.model_dump(mode="json"),
        outcome=Outcome.model_validate(trained, from_attributes=True).model_dump(),
        warnings=warnings[:MAX_REPORTED],
    )
    session.execute(sa.insert(Metric), metric_rows(job.id, trained.metrics))
