"""How well `auto` and searches choose a model, and how a search speeds up with more workers."""

import os
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from typing import Any

import psutil

from benchmarks.support.context import BenchmarkContext
from benchmarks.support.public_data import print_error_ratios, public_tables
from benchmarks.support.synthetic_data import write_csv
from benchmarks.support.timing import print_row, timed
from tests.support.api import Api
from tests.support.processes import Gradfit

SEARCH_SECONDS = 60
TRIALS = 24


def auto(context: BenchmarkContext) -> None:
    """Test error of `auto`, against the better of `linear` and `mlp`, and its estimate."""
    ratios = []
    print_row("table", "linear", "mlp", "auto", "serves", "ratio", "reported", "held out by")
    with context.start("serve") as server:
        api = server.api
        for table in public_tables():
            train = partial(api.train, api.upload(table.train), table.target)
            linear_error = table.model_error(api, train(**table.job_settings("linear")))
            mlp_error = table.model_error(api, train(**table.job_settings("mlp")))
            job = train(**table.job_settings("auto"))
            auto_error = table.model_error(api, job)
            ratios.append(auto_error / min(linear_error, mlp_error))
            served = job["config"]["model"]["type"]
            reported = job["metrics"]["validation"][
                "log_loss" if table.is_classification else "rmse"
            ]
            errors = (linear_error, mlp_error, auto_error)
            validated_by = job["outcome"]["validated_by"]
            print_row(table.name, *errors, served, ratios[-1], reported, validated_by)
    print_error_ratios(ratios)


def search(context: BenchmarkContext) -> None:
    """Test error after a search of the default space, against the default mlp's."""
    ratios = []
    budget = {"seconds": SEARCH_SECONDS * context.scale}
    print_row("table", "default", "searched", "ratio", "finished", "trials", "seconds")
    with context.start("serve") as server:
        api = server.api
        for table in public_tables():
            dataset = api.upload(table.train)
            settings = table.job_settings("mlp")
            default_error = table.model_error(api, api.train(dataset, table.target, **settings))
            submitted = api.search(dataset, table.target, settings, budget=budget)
            seconds, ended = timed(partial(api.wait_for_search, submitted))
            error = table.model_error(api, ended)
            ratios.append(error / default_error)
            trials = ended["leaderboard"]
            finished = sum(trial["score"] is not None for trial in trials)
            print_row(table.name, default_error, error, ratios[-1], finished, len(trials), seconds)
            print(f"      {trials[0]['parameters']}")
    print_error_ratios(ratios)


def workers(context: BenchmarkContext) -> None:
    """The same trials on one worker and on two, each held to a core of its own. Needs Linux."""
    path = context.folder / "table.csv"
    write_csv(path, context.scaled(4000), 10)
    times = []
    with context.start("serve", "--no-worker") as server, ExitStack() as stack:
        dataset = server.api.upload(path)
        for core in sorted(os.sched_getaffinity(0))[:2]:
            worker = context.start("worker", worker_slots=1, OMP_NUM_THREADS=1)
            stack.enter_context(worker)
            _pin_to_core(worker, core)
            times.append(_time_search(server.api, dataset))
    for work, one, two in zip((f"{TRIALS} trials", "with the winner's job"), *times, strict=True):
        print(f"  {work}: {one:.1f} s on one, {two:.1f} s on two, {one / two:.2f}×")


def _pin_to_core(worker: Gradfit, core: int) -> None:
    for process in (psutil.Process(worker.process.pid), *worker.descendants()):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {core})


def _time_search(api: Api, dataset: dict[str, Any]) -> tuple[float, float]:
    """The seconds until a search's trials have ended, and until its winner's job has too."""
    # Trials that differ in their loss are never pruned, so every search does the same work.
    quantiles = [number / (TRIALS + 1) for number in range(1, TRIALS + 1)]
    space = {"model.quantile": {"choices": quantiles}}
    job = {"model": {"type": "mlp", "loss": "quantile"}, "validation": {"fraction": 0.25}}
    submitted = api.search(dataset, "y", job, space=space, metric="mae", budget={"trials": TRIALS})
    ended = api.wait_for_search(submitted)
    assert [trial["status"] for trial in ended["leaderboard"]] == ["succeeded"] * TRIALS

    winner = api.job({"id": ended["job_id"]})
    started = datetime.fromisoformat(ended["created_at"])
    trials_ended = datetime.fromisoformat(winner["created_at"])
    finished = datetime.fromisoformat(ended["finished_at"])
    return (trials_ended - started).total_seconds(), (finished - started).total_seconds()
