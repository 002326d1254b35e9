"""The service as a whole: long lists, Postgres, starting, and predicting under other work."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from benchmarks.comparing import figure
from benchmarks.data import scaled, write_table
from benchmarks.load import after, latencies
from benchmarks.wide import shapes
from benchmarks.wide.sheet import Sheet
from benchmarks.wide.tables import fetch
from service.db.engine import Database
from service.db.ids import new_id
from service.db.tables import Job, Metric, Model
from service.settings import Settings
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import GRADFIT, Gradfit, environment, eventually, serve

JOBS = 10_000
LISTS = ["/jobs", "/jobs?limit=1000", "/jobs?status=failed", "/models", "/models/copy", "/metrics"]
PAGES = ["/", "/ui/jobs", "/ui/models"]
P99_TARGET, BUSY_SECONDS, PAUSE = 5, 5, 0.002


def lists(folder: Path, scale: float) -> None:
    """Lists of jobs and models, and a new job among them."""
    sheet, sizes = Sheet(), [scaled(JOBS, scale) // 10, scaled(JOBS, scale)]
    with serve(folder) as server:
        for added in np.diff(sizes, prepend=0):
            _among_many(sheet, server, added)
    sheet.show(*(f"{size:,} jobs" for size in sizes))


def postgres(folder: Path, scale: float) -> None:
    """The same on SQLite and on Postgres, each with 10,000 jobs."""
    if not find_postgres():
        return print("  skipped: Postgres's server programs are not installed")
    sheet = Sheet()
    with Postgres() as cluster:
        for name, url in {"sqlite": None, "postgres": cluster.new_database()}.items():
            with serve(folder / name, database_url=url) as server:
                _among_many(sheet, server, scaled(JOBS, scale))
    return sheet.show("SQLite", "Postgres")


def _among_many(sheet: Sheet, server: Gradfit, added: int) -> None:
    api, content = server.api, shapes.numbers(1500, 10).to_csv(index=False)
    _copy_job(server, api.train(api.upload(content), "y"), added)
    for path in LISTS + PAGES:
        sheet.time(f"GET {path}", partial(fetch, api, path))
    sheet.time("gradfit list jobs", partial(_command, server, "list", "jobs"))
    dataset = sheet.time("upload 1,500 × 10", partial(api.upload, content))
    sheet.time("train on it", partial(api.train, dataset, "y"))
    long_run = partial(api.train, dataset, "y", training={"optimizer": "sgd", "epochs": 2000})
    job = sheet.time("train for 2,000 epochs", long_run)
    sheet.time("read their losses", partial(fetch, api, f"/jobs/{job['id']}/history"))


def _copy_job(server: Gradfit, job: Any, count: int) -> None:
    """Straight into the database, with its metrics and its model: training so many takes long."""
    place = {"database_url": server.database_url} if server.database_url else {}
    database = Database(Settings(data_dir=server.data_dir, **place))
    pairs = [(new_id("job"), new_id("mdl")) for _ in range(count)]
    with database.begin() as session:

        def copy(table: Any, column: Any, changes: list[dict[str, Any]]) -> None:
            rows = session.execute(sa.select(table.__table__).where(column == job["id"])).all()
            copies = [row._asdict() | change for row in rows for change in changes]
            session.execute(sa.insert(table.__table__), copies)

        first = session.scalar(sa.select(sa.func.count()).select_from(Model))
        copy(Job, Job.id, [{"id": j, "model_id": m, "name": "copy"} for j, m in pairs])
        copy(Metric, Metric.job_id, [{"job_id": j} for j, _ in pairs])
        models = [
            {"id": m, "job_id": j, "name": "copy", "version": version}
            for version, (j, m) in enumerate(pairs, first)
        ]
        copy(Model, Model.job_id, models)
    # What a database does by itself as it grows, and would otherwise do during the next request.
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(
            "PRAGMA wal_checkpoint(TRUNCATE)" if database.is_sqlite else "ANALYZE"
        )
    database.engine.dispose()


def _command(server: Gradfit, *arguments: object) -> None:
    command, variables = [GRADFIT, *map(str, arguments)], environment(url=server.url)
    subprocess.run(command, env=variables, capture_output=True, check=True)


def command_line(folder: Path, scale: float) -> None:
    """Commands, each in a new process, on a CSV of 20 features."""
    sheet, size, path = Sheet(), scaled(20_000, scale), folder / "table.csv"
    commands = [
        ["--help"],
        ["train", path, "--target", "y", "--name", "linear"],
        ["predict", "linear", path],
        ["show", "linear"],
    ]
    with serve(folder) as server:
        server.api.train(server.api.upload(shapes.numbers(200, 2)), "y")
        for rows in (size, 10 * size):
            write_table(path, rows, 20)
            for command in commands:
                sheet.time(f"gradfit {command[0]}", partial(_command, server, *command))
    sheet.show(f"{size:,} rows", f"{10 * size:,} rows")


def start_up(folder: Path, _: float) -> None:
    """Starting a server, and its first requests."""
    sheet, table = Sheet(), shapes.numbers(1500, 10)
    for _ in range(2):
        with sheet.time("start", lambda: serve(folder).ready(), most=1) as server:
            dataset = sheet.time("first upload", partial(server.api.upload, table), most=1)
            job = sheet.time("first job", partial(server.api.train, dataset, "y"), most=1)
            predict = partial(server.api.predict, job, table[:1].to_dict("records"))
            sheet.time("first prediction", predict, most=1)
    sheet.show("a new folder", "again")


def busy(folder: Path, scale: float) -> None:
    """The milliseconds that one-row predictions take, one after another, beside other work."""
    row = write_table(small := folder / "small.csv", 20_000, 20)
    write_table(large := folder / "large.csv", scaled(1_000_000, scale), 50)
    seconds = max(1, BUSY_SECONDS * scale)
    with serve(folder) as server, ThreadPoolExecutor(1) as thread:
        api, dataset = server.api, server.api.upload(small)
        message = {"model": api.train(dataset, "y")["name"], "rows": [row]}
        ask = partial(latencies, api, "/predict", message, connections=1, pause=PAUSE)
        ask(after(1))
        results = {"idle": ask(after(seconds))}

        job = api.submit(dataset, "y", model={"type": "mlp"}, training={"epochs": 100_000})
        eventually(lambda: api.job(job)["progress"]["epoch"])
        results["while a job trains"] = ask(after(seconds))
        api.post(f"/jobs/{job['id']}/cancel").raise_for_status()
        api.wait(job, "cancelled")

        # From another process, which cannot hold up the interpreter that takes the times.
        upload = thread.submit(_command, server, "train", large, "--target", "y", "--detach")
        results[f"while {large.stat().st_size / 1e6:.3g} MB uploads"] = ask(upload.done)
        upload.result()

    print(f"    {'':32}{'median':>10}{'p99':>10}{'slowest':>10}   p99 ÷ idle")
    for name, measured in results.items():
        middle, p99, slowest = 1000 * np.percentile(measured, [50, 99, 100])
        ratio = p99 / (1000 * np.percentile(results["idle"], 99))
        verdict = "" if name == "idle" else f"{ratio:8.1f}, for a target under {P99_TARGET}"
        print(f"    {name:32}{figure(middle):>10}{figure(p99):>10}{figure(slowest):>10}{verdict}")
