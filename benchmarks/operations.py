"""The service as a whole: long lists, Postgres, commands, start-up, and predictions under load."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.growth import fetch
from benchmarks.support.context import DEFAULT_MLP, LINEAR, BenchmarkContext
from benchmarks.support.load import after, latencies
from benchmarks.support.synthetic_data import numeric_table, write_csv
from benchmarks.support.timing import TimingTable, format_number
from tests.support.api import Api
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import Gradfit, eventually

STORED_JOBS = 10_000
MAX_QUEUED_JOBS = 10
LIST_PATHS = [
    "/jobs",
    "/jobs?limit=1000",
    "/jobs?status=failed",
    "/models",
    "/models/tiny",
    "/metrics",
    "/",
    "/ui/jobs",
    "/ui/models",
]
BUSY_SECONDS = 5
REQUEST_PAUSE_SECONDS = 0.002


def lists(context: BenchmarkContext) -> None:
    """Lists of jobs and models, and a new job, among 1,000 and 10,000 jobs that are run first."""
    timings = TimingTable()
    many = context.scaled(STORED_JOBS)
    few = many // 10
    with context.start("serve") as server:
        for added in (few, many - few):
            _run_tiny_jobs(server.api, added)
            _time_database_work(context, timings, server)
    timings.print(f"{few:,} jobs", f"{many:,} jobs")


def postgres(context: BenchmarkContext) -> None:
    """The same on SQLite and on Postgres, each with 10,000 jobs."""
    if not find_postgres():
        print("  skipped: Postgres's server programs are not installed")
        return
    timings = TimingTable()
    with Postgres() as cluster:
        for name, url in {"sqlite": None, "postgres": cluster.new_database()}.items():
            separate = replace(context, folder=context.folder / name)
            with separate.start("serve", database_url=url) as server:
                _run_tiny_jobs(server.api, context.scaled(STORED_JOBS))
                _time_database_work(context, timings, server)
    timings.print("SQLite", "Postgres")


def _run_tiny_jobs(api: Api, count: int) -> None:
    """Fill the database with finished jobs, their metrics and their models."""
    dataset = api.upload(numeric_table(50, 2))
    train = partial(api.train, dataset, "y", name="tiny", model=LINEAR)
    with ThreadPoolExecutor(MAX_QUEUED_JOBS) as threads:
        for future in [threads.submit(train) for _ in range(count)]:
            future.result()


def _time_database_work(context: BenchmarkContext, timings: TimingTable, server: Gradfit) -> None:
    api = server.api
    for path in LIST_PATHS:
        timings.time(f"GET {path}", partial(fetch, api, path))
    timings.time("gradfit list jobs", partial(context.run_command, server, "list", "jobs"))
    content = numeric_table(1500, 10).to_csv(index=False)
    dataset = timings.time("upload 1,500 × 10", partial(api.upload, content))
    train = partial(api.train, dataset, "y", model=LINEAR)
    timings.time("train on it", train)
    descent = {"optimizer": "sgd", "epochs": 2000}
    job = timings.time("train for 2,000 epochs", partial(train, training=descent))
    timings.time("read their losses", partial(fetch, api, f"/jobs/{job['id']}/history"))


def command_line(context: BenchmarkContext) -> None:
    """Commands, each in a new process, on a CSV of 20 features."""
    timings = TimingTable()
    size = context.scaled(20_000)
    path = context.folder / "table.csv"
    commands = [
        ["--help"],
        ["train", path, "--target", "y", "--model", "linear", "--name", "linear"],
        ["predict", "linear", path],
        ["show", "linear"],
    ]
    with context.start("serve") as server:
        # A first job warms the server up.
        server.api.train(server.api.upload(numeric_table(200, 2)), "y", model=LINEAR)
        for rows in (size, 10 * size):
            write_csv(path, rows, 20)
            for command in commands:
                run = partial(context.run_command, server, *command)
                timings.time(f"gradfit {command[0]}", run)
    timings.print(f"{size:,} rows", f"{10 * size:,} rows")


def start_up(context: BenchmarkContext) -> None:
    """Starting a server, and its first requests."""
    timings = TimingTable()
    time_once = partial(timings.time, max_repeats=1)
    table = numeric_table(1500, 10)
    rows = table[:1].to_dict("records")
    for _ in range(2):
        with time_once("start", lambda: context.start("serve").ready()) as server:
            api = server.api
            dataset = time_once("first upload", partial(api.upload, table))
            job = time_once("first job", partial(api.train, dataset, "y", model=LINEAR))
            time_once("first prediction", partial(api.predict, job, rows))
    timings.print("a new folder", "again")


def busy(context: BenchmarkContext) -> None:
    """The milliseconds that one-row predictions take, one after another, beside other work."""
    small = context.folder / "small.csv"
    large = context.folder / "large.csv"
    row = write_csv(small, 20_000, 20)
    write_csv(large, context.scaled(1_000_000), 50)
    seconds = max(1, BUSY_SECONDS * context.scale)
    with context.start("serve") as server, ThreadPoolExecutor(1) as thread:
        api = server.api
        dataset = api.upload(small)
        message = {"model": api.train(dataset, "y", model=LINEAR)["name"], "rows": [row]}
        predict_until = partial(
            latencies, api, "/predict", message, connections=1, pause=REQUEST_PAUSE_SECONDS
        )
        predict_until(after(1))  # a warm-up
        results = {"idle": predict_until(after(seconds))}

        job = api.submit(dataset, "y", model=DEFAULT_MLP, training={"epochs": 100_000})
        eventually(lambda: api.job(job)["progress"]["epoch"])
        results["while a job trains"] = predict_until(after(seconds))
        api.post(f"/jobs/{job['id']}/cancel").raise_for_status()
        api.wait(job, "cancelled")

        # Another process sends the file, so that sending does not delay the one that is timing.
        command = ["train", large, "--target", "y", "--model", "linear", "--detach"]
        upload = thread.submit(context.run_command, server, *command)
        results[f"while {large.stat().st_size / 1e6:.3g} MB uploads"] = predict_until(upload.done)
        upload.result()
    _print_latencies(results)


def _print_latencies(results: dict[str, list[float]]) -> None:
    print(f"    {'':32}{'median':>10}{'p99':>10}{'slowest':>10}{'p99 ÷ idle':>13}")
    idle_p99 = np.percentile(results["idle"], 99)
    for name, seconds in results.items():
        median, p99, slowest = np.percentile(seconds, [50, 99, 100])
        cells = "".join(f"{format_number(1000 * value):>10}" for value in (median, p99, slowest))
        print(f"    {name:32}{cells}{p99 / idle_p99:13.1f}")
