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
    """`upload` lies in a temporary folder of its own."""
    database, storage, table = context.database, context.storage, upload.with_name(files.TABLE)
    folder, size = files.folder_key(dataset_id := new_id("ds")), upload.stat().st_size
    with ThreadPoolExecutor(1) as pool:
        limits = reading_limits(context.settings)
        reading = pool.submit(context.pool.call, ingest, upload, table, options, limits)
        # Whatever waits for the disk is done while the file is parsed, rather than after.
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
    return DatasetRead(**dict(DatasetSummary.model_validate(dataset)) | dict(summary))


def list_datasets(session: Session, query: DatasetQuery) -> Page[DatasetSummary]:
    select = sa.select(Dataset).options(defer(Dataset.columns))
    if query.name:
        select = select.where(Dataset.name == query.name)
    return paginate(session, select, Dataset.id, query, DatasetSummary.model_validate)


def read_rows(storage: Storage, dataset: Dataset, query: RowsQuery) -> RowsRead:
    limit = min(query.limit, MAX_PREVIEW_CELLS // dataset.column_count)
    table = files.open_table(storage, dataset).slice(min(query.offset, dataset.rows), limit)
    return RowsRead(rows=files.as_json_rows(table), total=dataset.rows)


def delete_dataset(session: Session, dataset_id: str) -> None:
    """By id only: a name moves on to an older dataset, which a retried request would delete."""
    # Deleting first takes the lock, so that no job can be submitted after the check below.
    deletion = sa.delete(Dataset).where(Dataset.id == dataset_id).returning(Dataset.id)
    if not is_id(dataset_id) or not session.scalar(deletion):
        raise not_found("dataset", dataset_id)
    for kind, settings in ((Search, Search.job), (Job, Job.config)):
        validates_on = settings["validation"]["dataset_id"].as_string()
        needs = (kind.dataset_id == dataset_id) | (validates_on == dataset_id)
        users = sa.select(kind.id).where(kind.status.in_(ACTIVE), needs)
        if user := session.scalar(users.limit(1)):
            detail = f"{kind.__name__} {user} needs this dataset. Wait for it or cancel it first."
            raise ConflictError("dataset_in_use", detail)
    garbage.discard(session, files.folder_key(dataset_id))
