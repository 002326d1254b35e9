"""The pages of datasets: their list, and a profile with the form that starts a job or a search."""

from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from models.errors import GradfitError
from service.dashboard.rendering import (
    PAGE_SIZE,
    FormValues,
    as_problem,
    page,
    page_router,
    read_form,
    redirect,
)
from service.datasets.lookup import find_dataset
from service.datasets.operations import list_datasets, read_rows
from service.datasets.schemas import DatasetQuery, DatasetRead, RowsQuery
from service.http.bodies import validate
from service.http.context import Context
from service.http.problems import Problem
from service.http.routing import AppContext
from service.jobs.operations import submit_job
from service.jobs.schemas import JobCreate
from service.searches.operations import submit_search
from service.searches.schemas import SearchCreate
from service.searches.space import with_parameters

COLUMNS_PER_PAGE = 100
PREVIEW_ROWS = 5
# The form's fields, each named by its path in a request's body.
JOB_FIELDS = (
    "target",
    "name",
    "task",
    "positive_class",
    "model.type",
    "preprocessing.scaling",
    "validation.folds",
    "training.optimizer",
    "training.learning_rate",
    "training.epochs",
    "training.batch_size",
)
BUDGET_FIELDS = ("budget.trials", "budget.seconds")

router = page_router()


@router.get("/")
def show_datasets(request: Request, context: AppContext, cursor: str | None = None) -> Response:
    query = validate(DatasetQuery, {"limit": PAGE_SIZE, "cursor": cursor})
    with context.database.begin() as session:
        datasets = list_datasets(session, query)
    return page(request, "datasets", datasets=datasets, limit=context.settings.max_upload_bytes)


@router.get("/ui/datasets/{dataset_id}")
def show_dataset(
    request: Request,
    context: AppContext,
    dataset_id: str,
    find: str = "",
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    return _dataset_page(request, context, dataset_id, FormValues(), None, find, start)


@router.post("/ui/datasets/{dataset_id}")
def train(
    request: Request,
    context: AppContext,
    dataset_id: str,
    form: Annotated[FormValues, Depends(read_form)],
) -> Response:
    job = {"dataset_id": dataset_id, "exclude": form.getlist("exclude")}
    job |= _request_fields(form, JOB_FIELDS)
    budget = _request_fields(form, BUDGET_FIELDS)
    try:
        with context.database.begin() as session:
            if budget or "search" in form:
                search = validate(SearchCreate, {"job": job} | budget)
                return redirect(f"/ui/searches/{submit_search(session, search).id}")
            submitted = submit_job(session, context.queue, validate(JobCreate, job), None)
            return redirect(f"/ui/jobs/{submitted.id}")
    except GradfitError as error:
        return _dataset_page(request, context, dataset_id, form, as_problem(error))


def _request_fields(form: FormValues, fields: tuple[str, ...]) -> dict[str, Any]:
    """Part of a request's body. The values stay text, and the request's schema converts them."""
    return with_parameters({}, {field: form[field] for field in fields if field in form})


def _dataset_page(
    request: Request,
    context: Context,
    dataset_id: str,
    form: FormValues,
    problem: Problem | None,
    find: str = "",
    start: int = 0,
) -> Response:
    """A dataset's page. `find` and `start` choose which of its columns are shown."""
    with context.database.begin() as session:
        stored = find_dataset(session, dataset_id)
    dataset = DatasetRead.model_validate(stored)
    rows = []
    with suppress(GradfitError):  # the profile is worth showing even if the file is gone
        rows = read_rows(context.storage, stored, RowsQuery(limit=PREVIEW_ROWS)).rows
    found = [column for column in dataset.columns if find.casefold() in column.name.casefold()]
    # The page presents this problem as a question to answer, and not as an error.
    asks_for_task = problem is not None and problem.code == "ambiguous_task"
    return page(
        request,
        "dataset",
        problem.status if problem and not asks_for_task else HTTPStatus.OK,
        dataset=dataset,
        rows=rows,
        columns=found[start : start + COLUMNS_PER_PAGE],
        paging={"find": find, "start": start, "size": COLUMNS_PER_PAGE, "total": len(found)},
        form=form,
        problem=problem,
        asks_for_task=asks_for_task,
    )
