"""What a user would write instead: scikit-learn and pandas behind FastAPI."""

import io

import pandas as pd
from fastapi import FastAPI, Request
from pydantic import BaseModel
from sklearn.linear_model import LinearRegression

app = FastAPI()
model = LinearRegression()


class Rows(BaseModel):
    rows: list[dict[str, float]]


@app.post("/constant")
async def constant() -> dict[str, list[float]]:
    return {"predictions": [0.0]}


@app.post("/train")
async def train(request: Request) -> None:
    table = pd.read_csv(io.BytesIO(await request.body()))
    model.fit(table.drop(columns="y"), table["y"])


@app.post("/predict")
def predict(request: Rows) -> dict[str, list[float]]:
    return {"predictions": model.predict(pd.DataFrame(request.rows)).tolist()}
