"""The routes under /datasets."""

from typing import Annotated

from anyio import to_thread
from fastapi import Path, Query, Request

from service.datasets import operations
from service.datasets.lookup import find_dataset
from service.datasets.schemas import (
    MAX_NAME_LENGTH,
    UNTITLED,
    DatasetQuery,
    DatasetRead,
    DatasetSummary,
    RowsQuery,
    RowsRead,
    UploadQuery,
)
from service.db.pagination import Page
from service.http.examples import TABLE
from service.http.routing import AppContext, feature_router
from service.http.uploads import file_bodies, receive_file
from service.storage import garbage

router = feature_router("/datasets", "datasets")

DatasetReference = Annotated[
    str, Path(description="A dataset's id, or its name for the newest one", examples=[UNTITLED])
]


@router.post(
    "",
    status_code=201,
    summary="Upload a table",
    openapi_extra={"requestBody": {"required": True, "content": file_bodies(TABLE)}},
)
async def upload_dataset(
    request: Request, context: AppContext, query: Annotated[UploadQuery, Query()]
) -> DatasetRead:
    """Send CSV, a workbook, Parquet, Arrow or JSON, as the form field `file` or as the raw body.

    The response shows how the file was read, and the parameters override each choice. The example
    is a synthetic table; to choose a file of your own, pick `multipart/form-data` as the body.
    """
    async with receive_file(request, context.settings.max_upload_bytes) as upload:
        file_name = (upload.name or "")[:MAX_NAME_LENGTH]
        name = query.name or file_name or UNTITLED
        return await to_thread.run_sync(
            operations.create_dataset,
            context,
            upload.path,
            name,
            query,
            limiter=context.pool.uploads,
        )


@router.get("", summary="List datasets, newest first")
def list_datasets(
    context: AppContext, query: Annotated[DatasetQuery, Query()]
) -> Page[DatasetSummary]:
    with context.database.begin() as session:
        return operations.list_datasets(session, query)


@router.get("/{dataset_id}", summary="Read a dataset's columns and profile")
def read_dataset(context: AppContext, dataset_id: DatasetReference) -> DatasetRead:
    with context.database.begin() as session:
        return DatasetRead.model_validate(find_dataset(session, dataset_id))


@router.get("/{dataset_id}/rows", summary="Preview rows as they were understood")
def read_rows(
    context: AppContext, dataset_id: DatasetReference, query: Annotated[RowsQuery, Query()]
) -> RowsRead:
    with context.database.begin() as session:
        dataset = find_dataset(session, dataset_id)
    return operations.read_rows(context.storage, dataset, query)


@router.delete("/{dataset_id}", status_code=204, summary="Delete a dataset")
def delete_dataset(context: AppContext, dataset_id: str) -> None:
    """Its jobs and models stay. Refused while a job is queued or running on it."""
    with context.database.begin() as session:
        operations.delete_dataset(session, dataset_id)
    garbage.collect(context.database, context.storage)
