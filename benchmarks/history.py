"""Training 100 rows for 5,000 epochs, and storing and reading their losses, in seconds."""

from pathlib import Path

import pandas as pd

from benchmarks.common import spread, timed, write_table
from models.history import Record
from service.database import Database
from service.jobs.history import add_records, drop_records_after
from service.settings import Settings
from tests.models.fitting import Fitted
from tests.support.processes import serve

TRAINING = {"optimizer": "sgd", "epochs": 5000}


def run(folder: Path) -> None:
    write_table(path := folder / "table.csv", 100, 3)
    with serve(folder) as server:
        job = server.api.train(server.api.upload(path), "y", training=TRAINING)
        database = Database(Settings(data_dir=server.data_dir))
        times: dict[str, list[float]] = {"training": [], "storing": [], "reading over HTTP": []}
        for _ in range(5):
            seconds, fitted = timed(lambda: Fitted(pd.read_csv(path), training=TRAINING))
            with database.begin() as session:
                drop_records_after(session, job["id"], 0)

            def store(records: list[Record] = fitted.history) -> None:
                with database.begin() as session:
                    add_records(session, job["id"], records)

            times["training"].append(seconds)
            times["storing"].append(timed(store)[0])
            seconds, items = timed(lambda: server.api.history(job))
            assert [item["train_loss"] for item in items] == [r.train_loss for r in fitted.history]
            times["reading over HTTP"].append(seconds)
    for name, measured in times.items():
        print(f"    {name:36}{spread(measured)}")
