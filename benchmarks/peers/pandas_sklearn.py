"""What a user would write instead: pandas and scikit-learn, in process or behind FastAPI."""

import io
import json
from collections.abc import Callable

import pandas as pd
from fastapi import FastAPI, Request
from pydantic import BaseModel
from sklearn.linear_model import LinearRegression

app = FastAPI()
model = LinearRegression()


class RowsBody(BaseModel):
    """The body of a request for predictions."""

    rows: list[dict[str, float]]


@app.post("/constant")
async def constant() -> dict[str, list[float]]:
    """A route that does no work, and so shows the most that FastAPI can serve."""
    return {"predictions": [0.0]}


@app.post("/train")
async def train(request: Request) -> None:
    _fit(io.BytesIO(await request.body()))


@app.post("/predict")
def predict(request: RowsBody) -> dict[str, list[float]]:
    return {"predictions": model.predict(pd.DataFrame(request.rows)).tolist()}


def first_prediction(path: str, row: str) -> Callable[[], object]:
    """Read a CSV, fit least squares, and predict for one row, all in this process."""

    def work() -> list[float]:
        _fit(path)
        return predict(RowsBody(rows=[json.loads(row)]))["predictions"]

    return work


def _fit(csv: str | io.BytesIO) -> None:
    table = pd.read_csv(csv)
    model.fit(table.drop(columns="y"), table["y"])
