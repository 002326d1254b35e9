"""Each feature at an ordinary size and at ten times that, to find what outgrows its input."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx
import orjson
import pandas as pd

from benchmarks.support.context import DEFAULT_MLP, LINEAR, BenchmarkContext
from benchmarks.support.synthetic_data import (
    mixed_table,
    multiclass_table,
    numeric_table,
    text_table,
    with_category,
)
from benchmarks.support.timing import TimingTable
from tests.support.api import Api

BATCH_ROWS = 100
MLP_EPOCHS = 3
TRIALS = 4

# A function that times some steps on one table.
Scenario = Callable[[TimingTable, Api, pd.DataFrame], object]


def rows(context: BenchmarkContext) -> None:
    """Numbers, categories and dates."""
    _at_two_sizes(context, context.scaled(2000), "rows", mixed_table, _time_everything)


def columns(context: BenchmarkContext) -> None:
    """Many columns of numbers, in 2,500 rows."""
    size = max(2, round(200 * context.scale))
    _at_two_sizes(context, size, "columns", partial(numeric_table, 2500), _time_everything)


def levels(context: BenchmarkContext) -> None:
    """A category with many levels, and five rows for each."""

    def make_table(count: int) -> pd.DataFrame:
        return with_category(numeric_table(5 * count, 5), "code", count)

    size = max(40, round(1000 * context.scale))
    _at_two_sizes(context, size, "levels", make_table, _time_everything)


def classes(context: BenchmarkContext) -> None:
    """Many classes, in 10,000 rows."""
    make_table = partial(multiclass_table, context.scaled(10_000))
    _at_two_sizes(context, 10, "classes", make_table, _time_everything)


def text(context: BenchmarkContext) -> None:
    """A CSV that is mostly text, with quotes and line breaks."""
    scenario = partial(_time_file, _as_csv)
    _at_two_sizes(context, context.scaled(5000), "rows", text_table, scenario)


def workbook(context: BenchmarkContext) -> None:
    """An .xlsx of numbers, categories and dates."""
    scenario = partial(_time_file, _as_xlsx)
    _at_two_sizes(context, context.scaled(2000), "rows", mixed_table, scenario)


def parquet(context: BenchmarkContext) -> None:
    """A Parquet file of numbers, categories and dates."""
    scenario = partial(_time_file, pd.DataFrame.to_parquet)
    _at_two_sizes(context, context.scaled(50_000), "rows", mixed_table, scenario)


def tuning(context: BenchmarkContext) -> None:
    """Choosing a linear model's settings, on numbers, categories and dates."""
    _at_two_sizes(context, context.scaled(1000), "rows", mixed_table, _time_tuning)


def epochs(context: BenchmarkContext) -> None:
    """A long history of plain gradient descent, and the ways to see it."""
    timings = TimingTable()
    size = context.scaled(1000)
    with _warm_server(context) as api:
        dataset = api.upload(numeric_table(100, 2))
        for count in (size, 10 * size):
            training = {"optimizer": "sgd", "epochs": count}
            train = partial(api.train, dataset, "y", model=LINEAR, training=training)
            job = timings.time("train", train)
            for view in ("history?limit=10000", "events", "plots/loss.png", "plots/descent.svg"):
                timings.time(f"GET {view}", partial(fetch, api, f"/jobs/{job['id']}/{view}"))
            timings.time("open the job's page", partial(fetch, api, f"/ui/jobs/{job['id']}"))
    timings.print(f"{size:,} epochs", f"{10 * size:,} epochs")


def _at_two_sizes(
    context: BenchmarkContext,
    size: int,
    unit: str,
    make_table: Callable[[int], pd.DataFrame],
    scenario: Scenario,
) -> None:
    timings = TimingTable()
    with _warm_server(context) as api:
        for count in (size, 10 * size):
            scenario(timings, api, make_table(count))
    timings.print(f"{size:,} {unit}", f"{10 * size:,} {unit}")


@contextmanager
def _warm_server(context: BenchmarkContext) -> Iterator[Api]:
    """A server that has done everything once, so that no step pays for importing a library."""
    with context.start("serve") as server:
        _time_everything(TimingTable(), server.api, mixed_table(200))
        yield server.api


def _time_file(
    serialize: Callable[[pd.DataFrame], bytes], timings: TimingTable, api: Api, table: pd.DataFrame
) -> tuple[Any, Any]:
    """Time the steps that read a file. Return the dataset, and the job of a linear model."""
    content = serialize(table)
    dataset = timings.time("upload", partial(api.upload, content))
    timings.time("read a page of rows", partial(fetch, api, f"/datasets/{dataset['id']}/rows"))
    timings.time("open the dataset's page", partial(fetch, api, f"/ui/datasets/{dataset['id']}"))
    job = timings.time("train a linear model", partial(api.train, dataset, "y", model=LINEAR))
    predict = partial(_post, api, "/predict", content, model=job["model_id"])
    timings.time("predict the file", predict)
    return dataset, job


def _time_everything(timings: TimingTable, api: Api, table: pd.DataFrame) -> None:
    """Time a table's whole way through the service, from upload to export."""
    dataset, linear = _time_file(_as_csv, timings, api, table)
    train = partial(api.train, dataset, "y", model=DEFAULT_MLP, training={"epochs": MLP_EPOCHS})
    mlp = timings.time(f"train the default mlp for {MLP_EPOCHS} epochs", train)
    for model_type, job in {"linear": linear, "mlp": mlp}.items():
        for step, work in _model_steps(api, dataset, job, table[:BATCH_ROWS]).items():
            timings.time(f"{model_type}: {step}", work)
    if linear["config"]["task"] == "regression":
        path = f"/models/{linear['model_id']}/plots/loss-landscape.png"
        plot_landscape = partial(fetch, api, path, feature="x0")
        timings.time("plot a loss landscape", plot_landscape, max_repeats=1)
    plot_losses = partial(fetch, api, f"/jobs/{mlp['id']}/plots/loss.svg")
    timings.time("plot the losses", plot_losses, max_repeats=1)


def _time_tuning(timings: TimingTable, api: Api, table: pd.DataFrame) -> None:
    dataset = api.upload(table)
    cross_validate = partial(api.train, dataset, "y", model=LINEAR, validation={"folds": 5})
    timings.time("five folds", cross_validate)
    search = partial(api.search, dataset, "y", {"model": LINEAR}, budget={"trials": TRIALS})
    timings.time(f"a search of {TRIALS} trials", lambda: api.wait_for_search(search()))


def _model_steps(
    api: Api, dataset: Any, job: Any, batch: pd.DataFrame
) -> dict[str, Callable[[], Any]]:
    """The things that a user does with a trained model, by name."""
    model = job["model_id"]
    records = batch.to_dict("records")
    stored = {"dataset_id": dataset["id"]}

    def predict(**fields: Any) -> Callable[[], Any]:
        return partial(_post, api, "/predict", orjson.dumps({"model": model, **fields}))

    def get(path: str, **query: Any) -> Callable[[], Any]:
        return partial(fetch, api, f"/models/{model}{path}", **query)

    return {
        "read the model": get(""),
        "open the model's page": partial(fetch, api, f"/ui/models/{model}"),
        "open the job's page": partial(fetch, api, f"/ui/jobs/{job['id']}"),
        "predict one row": predict(rows=records[:1]),
        f"predict {BATCH_ROWS} rows": predict(rows=records),
        f"explain {BATCH_ROWS} rows": predict(rows=records, explain=True),
        "predict the stored dataset": get("/predictions", **stored),
        "evaluate on it": partial(_post, api, f"/models/{model}/evaluate", orjson.dumps(stored)),
        "export a bundle": get("/export"),
        "export ONNX": get("/export", format="onnx"),
    }


def _as_csv(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False).encode()


def _as_xlsx(table: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    table.to_excel(content, index=False)
    return content.getvalue()


def fetch(api: Api, path: str, **query: Any) -> httpx.Response:
    """A successful response, left unparsed so that the client adds little to its time."""
    # Empty `params` would erase a query that is part of `path`.
    return api.get(path, params=query or None).raise_for_status()


def _post(api: Api, path: str, content: bytes, **query: Any) -> httpx.Response:
    return api.post(path, content=content, params=query).raise_for_status()
