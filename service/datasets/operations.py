"""Operations on datasets: create, list, preview and delete."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session, defer

from service.datasets import files
from service.datasets.schemas import (
    DatasetQuery,
    DatasetRead,
    DatasetSummary,
    RowsQuery,
    RowsRead,
)
from service.db.ids import is_id, new_id
from service.db.pagination import Page, paginate
from service.db.tables import ACTIVE, Dataset, Job, Search
from service.errors import ConflictError, not_found
from service.http.context import Context
from service.ingest import ReadOptions, ingest
from service.runtime.pool import reading_limits
from service.storage import garbage
from service.storage.backends import Storage, flush_to_disk

MAX_PREVIEW_CELLS = 2_000_000
FLUSH_SECONDS = 0.1


def create_dataset(context: Context, upload: Path, name: str, options: ReadOptions) -> DatasetRead:
    """Parse an upload in a pool process, store it with its typed table, and record the dataset.

    The table is first written beside `upload`, which must be alone in a temporary folder.
    """
    database = context.database
    storage = context.storage
    dataset_id = new_id("ds")
    folder = files.folder_key(dataset_id)
    table = upload.with_name(files.TABLE)
    size = upload.stat().st_size
    limits = reading_limits(context.settings)
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(context.pool.call, ingest, upload, table, options, limits)
        # Both files are flushed during the parsing, so that little is left to wait for after it.
        flush_to_disk(upload)
        with garbage.provisional(database, storage, folder, context.process_id):
            while wait([reading], FLUSH_SECONDS).not_done:
                with suppress(FileNotFoundError):
                    flush_to_disk(table)
            summary = reading.result()
            dataset = Dataset(
                id=dataset_id,
                name=name,
                column_count=len(summary.columns),
                bytes=size,
                format_version=files.FORMAT_VERSION,
                **summary.model_dump(mode="json"),
            )
            storage.move_in(
                {f"{folder}/{files.ORIGINAL}": upload, f"{folder}/{files.TABLE}": table}
            )
            with database.begin() as session:
                garbage.keep(session, folder)
                session.add(dataset)
    fields = dict(DatasetSummary.model_validate(dataset)) | dict(summary)
    return DatasetRead(**fields)


def list_datasets(session: Session, query: DatasetQuery) -> Page[DatasetSummary]:
    select = sa.select(Dataset).options(defer(Dataset.columns))
    if query.name:
        select = select.where(Dataset.name == query.name)
    return paginate(session, select, Dataset.id, query, DatasetSummary.model_validate)


def read_rows(storage: Storage, dataset: Dataset, query: RowsQuery) -> RowsRead:
    """A page of a dataset's rows, shortened if the table is very wide."""
    offset = min(query.offset, dataset.rows)
    limit = min(query.limit, MAX_PREVIEW_CELLS // dataset.column_count)
    table = files.map_table(storage, dataset).slice(offset, limit)
    return RowsRead(rows=files.as_json_rows(table), total=dataset.rows)


def delete_dataset(session: Session, dataset_id: str) -> None:
    """Delete a dataset, unless an active job or search needs it.

    A name is not accepted. It would then mean an older dataset, which a retry would delete too.
    """
    # Deleting first takes the lock, so that no job can be submitted after the check below.
    deletion = sa.delete(Dataset).where(Dataset.id == dataset_id).returning(Dataset.id)
    if not is_id(dataset_id) or not session.scalar(deletion):
        raise not_found("dataset", dataset_id)
    _refuse_if_in_use(session, dataset_id)
    garbage.discard(session, files.folder_key(dataset_id))


def _refuse_if_in_use(session: Session, dataset_id: str) -> None:
    for kind, config in ((Search, Search.job), (Job, Job.config)):
        trains_on_it = kind.dataset_id == dataset_id
        validates_on_it = config["validation"]["dataset_id"].as_string() == dataset_id
        users = sa.select(kind.id).where(kind.status.in_(ACTIVE), trains_on_it | validates_on_it)
        if user := session.scalar(users.limit(1)):
            detail = f"{kind.__name__} {user} needs this dataset. Wait for it or cancel it first."
            raise ConflictError("dataset_in_use", detail)
