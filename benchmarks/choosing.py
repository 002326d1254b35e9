"""How well `auto` and searches choose, and how a search spreads over workers."""

import os
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.comparing import timed
from benchmarks.data import scaled, write_table
from benchmarks.public import public_tables, show_ratios, show_row
from tests.support.processes import Gradfit, serve

SEARCH_SECONDS = 60
TRIALS = 24


def auto(folder: Path, _: float) -> None:
    """Test error of `model.type: auto`, against the better of `linear` and `mlp`."""
    ratios = []
    show_row("table", "linear", "mlp", "auto", "serves", "ratio", "seconds")
    with serve(folder) as server:
        api = server.api
        for table in public_tables():
            dataset = api.upload(table.train)
            runs = [
                timed(lambda: api.train(dataset, table.target, **table.job(kind)))  # noqa: B023
                for kind in ("linear", "mlp", "auto")
            ]
            *alone, chosen = (table.error_of(api, job) for _, job in runs)
            ratios.append(chosen / min(alone))
            seconds, job = runs[-1]
            show_row(
                table.name, *alone, chosen, job["config"]["model"]["type"], ratios[-1], seconds
            )
    show_ratios(ratios)


def search(folder: Path, scale: float) -> None:
    """Test error after a search of the default space, against the default mlp's."""
    ratios, budget = [], {"seconds": SEARCH_SECONDS * scale}
    show_row("table", "default", "searched", "ratio", "finished", "trials", "seconds")
    with serve(folder) as server:
        api = server.api
        for table in public_tables():
            dataset, job = api.upload(table.train), table.job("mlp")
            default = table.error_of(api, api.train(dataset, table.target, **job))
            submitted = api.search(dataset, table.target, job, budget=budget)
            seconds, ended = timed(lambda: api.wait_for_search(submitted))  # noqa: B023
            error, board = table.error_of(api, ended), ended["leaderboard"]
            ratios.append(error / default)
            finished = sum(trial["score"] is not None for trial in board)
            show_row(table.name, default, error, ratios[-1], finished, len(board), seconds)
            print(f"      {board[0]['parameters']}")
    show_ratios(ratios)


def workers(folder: Path, scale: float) -> None:
    """The same trials on one worker and on two, each held to a core of its own. Needs Linux."""
    write_table(path := folder / "table.csv", scaled(4000, scale), 10)
    # A space that changes the loss is never pruned, so every run does the same work.
    space = {"model.quantile": {"choices": [(n + 1) / (TRIALS + 1) for n in range(TRIALS)]}}
    job = {"model": {"type": "mlp", "loss": "quantile"}, "validation": {"fraction": 0.25}}
    request, times = {"space": space, "metric": "mae", "budget": {"trials": TRIALS}}, []
    with serve(folder, "--no-worker") as server, ExitStack() as stack:
        api, dataset = server.api, server.api.upload(path)
        for core in sorted(os.sched_getaffinity(0))[:2]:
            worker = stack.enter_context(
                Gradfit(folder, "worker", worker_slots=1, OMP_NUM_THREADS=1)
            )
            for process in (psutil.Process(worker.process.pid), *worker.descendants()):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, {core})
            ended = api.wait_for_search(api.search(dataset, "y", job, **request))
            assert [trial["status"] for trial in ended["leaderboard"]] == ["succeeded"] * TRIALS
            moments = (
                ended["created_at"],
                api.job({"id": ended["job_id"]})["created_at"],
                ended["finished_at"],
            )
            began, *ends = map(datetime.fromisoformat, moments)
            times.append([(end - began).total_seconds() for end in ends])
    for work, one, two in zip((f"{TRIALS} trials", "with the winner's job"), *times, strict=True):
        print(f"  {work}: {one:.1f} s on one, {two:.1f} s on two, {one / two:.2f}×")
