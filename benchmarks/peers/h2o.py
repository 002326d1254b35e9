"""A small client of H2O-3's REST API. H2O's own would add long sleeps between its polls."""

import json
import time
from collections.abc import Iterable
from typing import Any

from tests.support.api import Api, body

POLL_SECONDS = 0.002
PARSE_SETTINGS = ("parse_type", "separator", "number_columns", "check_header", "chunk_size")


def first_prediction(api: Api, csv: Iterable[bytes], row: dict[str, float]) -> list[float]:
    """Upload a CSV, fit least squares, and predict for one row."""
    _upload(api, "table", csv)
    settings = {"training_frame": "table", "response_column": "y", "lambda": 0}
    job = _post(api, "/3/ModelBuilders/glm", model_id="linear", family="gaussian", **settings)
    _wait(api, job["job"]["key"]["URL"])
    header = ",".join(row)
    values = ",".join(map(str, row.values()))
    _upload(api, "row", [f"{header}\n{values}\n".encode()])
    _post(api, "/3/Predictions/models/linear/frames/row", predictions_frame="answer")
    return api.read("/3/Frames/answer/light")["frames"][0]["columns"][0]["data"]


def delete_all(api: Api) -> None:
    """Delete every frame and model."""
    body(api.delete("/3/DKV"))


def _wait(api: Api, job_url: str) -> None:
    while True:
        status = api.read(job_url)["jobs"][0]["status"]
        if status == "DONE":
            return
        assert status in ("CREATED", "RUNNING"), status
        time.sleep(POLL_SECONDS)


def _upload(api: Api, name: str, csv: Iterable[bytes]) -> None:
    body(api.post("/3/PostFile.bin", params={"destination_frame": f"{name}.csv"}, content=csv))
    source = json.dumps([f"{name}.csv"])
    setup = _post(api, "/3/ParseSetup", source_frames=source, check_header=1)
    settings = {key: setup[key] for key in PARSE_SETTINGS}
    settings |= {key: json.dumps(setup[key]) for key in ("column_names", "column_types")}
    settings |= {"blocking": True, "delete_on_done": True}
    _post(api, "/3/Parse", source_frames=source, destination_frame=name, **settings)


def _post(api: Api, path: str, **form: Any) -> Any:
    return body(api.post(path, data=form))
