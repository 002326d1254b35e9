"""A table's way through the service, from upload to export."""

import atexit
import io
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import httpx
import orjson
import pandas as pd

from benchmarks.data import scaled
from benchmarks.wide import shapes
from benchmarks.wide.sheet import Sheet
from tests.support.api import Api
from tests.support.processes import serve

BATCH, EPOCHS, TRIALS = 100, 3, 4
Journey = Callable[[Sheet, Api, pd.DataFrame], None]


def rows(_: Path, scale: float) -> None:
    """Numbers, categories and dates."""
    _grow("rows", scaled(2000, scale), shapes.mixed, whole_way)


def columns(_: Path, scale: float) -> None:
    """Many columns of numbers, in 2,500 rows."""
    _grow("columns", max(2, round(200 * scale)), partial(shapes.numbers, 2500), whole_way)


def levels(_: Path, scale: float) -> None:
    """A category with many levels, and five rows for each."""

    def make(count: int) -> pd.DataFrame:
        return shapes.with_levels(shapes.numbers(5 * count, 5), "code", count)

    _grow("levels", max(40, round(1000 * scale)), make, whole_way)


def classes(_: Path, scale: float) -> None:
    """Many classes, in 10,000 rows."""
    _grow("classes", 10, partial(shapes.classes, scaled(10_000, scale)), whole_way)


def text(_: Path, scale: float) -> None:
    """A CSV that is mostly text, with quotes and line breaks."""
    _grow("rows", scaled(5000, scale), shapes.mostly_text, partial(_as_file, _csv))


def workbook(_: Path, scale: float) -> None:
    """An .xlsx of numbers, categories and dates."""
    _grow("rows", scaled(2000, scale), shapes.mixed, partial(_as_file, _xlsx))


def parquet(_: Path, scale: float) -> None:
    """A Parquet file of numbers, categories and dates."""
    _grow("rows", scaled(50_000, scale), shapes.mixed, partial(_as_file, pd.DataFrame.to_parquet))


def tuning(_: Path, scale: float) -> None:
    """Choosing a linear model's settings, on numbers, categories and dates."""
    _grow("rows", scaled(1000, scale), shapes.mixed, _tuned)


def epochs(_: Path, scale: float) -> None:
    """A long history of plain gradient descent, and the ways to see it."""
    api, sheet, size = _warm_server(), Sheet(), scaled(1000, scale)
    dataset = api.upload(shapes.numbers(100, 2))
    for count in (size, 10 * size):
        training = {"optimizer": "sgd", "epochs": count}
        job = sheet.time("train", partial(api.train, dataset, "y", training=training))
        for view in ("history?limit=10000", "events", "plots/loss.png", "plots/descent.svg"):
            sheet.time(f"GET {view}", partial(fetch, api, f"/jobs/{job['id']}/{view}"))
        sheet.time("open the job's page", partial(fetch, api, f"/ui/jobs/{job['id']}"))
    sheet.show(f"{size:,} epochs", f"{10 * size:,} epochs")


def _tuned(sheet: Sheet, api: Api, table: pd.DataFrame) -> None:
    dataset = api.upload(table)
    sheet.time("five folds", partial(api.train, dataset, "y", validation={"folds": 5}))
    search = partial(api.search, dataset, "y", budget={"trials": TRIALS})
    sheet.time(f"a search of {TRIALS} trials", lambda: api.wait_for_search(search()))


def _grow(unit: str, size: int, make: Callable[[int], pd.DataFrame], journey: Journey) -> None:
    sheet = Sheet()
    for count in (size, 10 * size):
        journey(sheet, _warm_server(), make(count))
    sheet.show(f"{size:,} {unit}", f"{10 * size:,} {unit}")


@cache
def _warm_server() -> Api:
    """One for all of these benchmarks, which has already imported what they use."""
    atexit.register((stack := ExitStack()).close)
    api = stack.enter_context(serve(stack.enter_context(tempfile.TemporaryDirectory()))).api
    whole_way(Sheet(), api, shapes.mixed(200))
    return api


def _csv(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False).encode()


def _xlsx(table: pd.DataFrame) -> bytes:
    table.to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


def fetch(api: Api, path: str, **query: Any) -> httpx.Response:
    return api.get(path, params=query or None).raise_for_status()


def _post(api: Api, path: str, content: bytes, **query: Any) -> httpx.Response:
    return api.post(path, content=content, params=query).raise_for_status()


def _as_file(
    write: Callable[[pd.DataFrame], bytes], sheet: Sheet, api: Api, table: pd.DataFrame
) -> tuple[Any, Any]:
    content = write(table)
    dataset = sheet.time("upload", partial(api.upload, content))
    sheet.time("read a page of rows", partial(fetch, api, f"/datasets/{dataset['id']}/rows"))
    sheet.time("open the dataset's page", partial(fetch, api, f"/ui/datasets/{dataset['id']}"))
    job = sheet.time("train a linear model", partial(api.train, dataset, "y"))
    sheet.time("predict the file", partial(_post, api, "/predict", content, model=job["model_id"]))
    return dataset, job


def whole_way(sheet: Sheet, api: Api, table: pd.DataFrame) -> None:
    dataset, linear = _as_file(_csv, sheet, api, table)
    settings = {"model": {"type": "mlp"}, "training": {"epochs": EPOCHS}}
    train = partial(api.train, dataset, "y", **settings)
    mlp = sheet.time(f"train the default mlp for {EPOCHS} epochs", train)
    for kind, job in {"linear": linear, "mlp": mlp}.items():
        for step, work in _uses(api, dataset, job, table[:BATCH]).items():
            sheet.time(f"{kind}: {step}", work)
    if linear["config"]["task"] == "regression":
        path = f"/models/{linear['model_id']}/plots/loss-landscape.png"
        sheet.time("plot a loss landscape", partial(fetch, api, path, feature="x0"), most=1)
    sheet.time("plot the losses", partial(fetch, api, f"/jobs/{mlp['id']}/plots/loss.svg"), most=1)


def _uses(api: Api, dataset: Any, job: Any, sample: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    model, records = job["model_id"], sample.to_dict("records")
    stored = {"dataset_id": dataset["id"]}

    def ask(**fields: Any) -> Callable[[], Any]:
        return partial(_post, api, "/predict", orjson.dumps({"model": model, **fields}))

    def get(path: str, **query: Any) -> Callable[[], Any]:
        return partial(fetch, api, f"/models/{model}{path}", **query)

    return {
        "read the model": get(""),
        "open the model's page": partial(fetch, api, f"/ui/models/{model}"),
        "open the job's page": partial(fetch, api, f"/ui/jobs/{job['id']}"),
        "predict one row": ask(rows=records[:1]),
        f"predict {BATCH} rows": ask(rows=records),
        f"explain {BATCH} rows": ask(rows=records, explain=True),
        "predict the stored dataset": get("/predictions", **stored),
        "evaluate on it": partial(_post, api, f"/models/{model}/evaluate", orjson.dumps(stored)),
        "export a bundle": get("/export"),
        "export ONNX": get("/export", format="onnx"),
    }
