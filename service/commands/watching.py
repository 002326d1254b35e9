"""Following a job or a search to its end."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from service.commands import reports
from service.commands.connection import Outage, Server, path_of
from service.commands.failures import CommandError, Exit
from service.commands.terminal import Json, err, note, out, print_json, say, spell, warn

BARS = "▁▂▃▄▅▆▇█"
CURVE_WIDTH = 60
# Where there is no terminal to redraw, as in a log.
LINE_SECONDS = 10
POLL_SECONDS = 0.5
ACTIVE = ("queued", "running")


class Status:
    """What is going on: redrawn in a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._spinner = Spinner("line" if err.options.ascii_only else "dots")
        self._live = Live(console=err, transient=True, redirect_stdout=False, refresh_per_second=8)
        self._next_line = time.monotonic() + LINE_SECONDS

    def __enter__(self) -> "Status":
        if err.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, line: str, below: RenderableType) -> None:
        self._spinner.update(text=Text(line))
        self._live.update(Group(self._spinner, below))
        if not err.is_interactive and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LINE_SECONDS
            note(line)


def watch_job(server: Server, job_id: str) -> Json:
    history: list[Json] = []
    with Status() as status:
        for event, data in server.events(job_id, points=2 * CURVE_WIDTH):
            if event == "progress":
                history = data["history"] if data["restart"] else history + data["history"]
                status.update(_progress(data, history), Text(f"  {_curve(history)}", "cyan"))
    return data


def watch_search(server: Server, search_id: str) -> Json:
    outage = Outage()
    with Status() as status:
        while True:
            with outage:
                search = server.get(path_of("searches", search_id), wait=POLL_SECONDS)
                outage.end()
                if search["status"] not in ACTIVE:
                    return search
                status.update(_standing(search), reports.leaderboard(search))
                continue
            time.sleep(POLL_SECONDS)


def _standing(search: Json) -> str:
    if search["status"] == "queued":
        return "Waiting for a worker"
    trials, most = search["leaderboard"], search["budget"]["trials"]
    ended = sum(trial["status"] not in ACTIVE for trial in trials)
    line = f"Trials ended: {ended:,}{f' of {most:,}' if most else ''}"
    if trials and trials[0]["score"] is not None:
        line += f", best {search['metric']} {spell(trials[0]['score'])}"
    return f"{line}. Training the winner" if search["job_id"] else line


def _progress(progress: Json, history: Sequence[Json]) -> str:
    if progress["status"] == "queued":
        return "Waiting for a worker"
    stage = f"Fit {progress['fit']} of {progress['fits']}" * (progress["fits"] > 1)
    if not history:
        return stage or "Preparing the rows"
    last = history[-1]
    line = f"{stage and f'{stage}. '}Epoch {progress['epoch']:,} of {progress['epochs']:,}"
    if progress["epoch"] < last["epoch"]:
        return f"{line}, catching up after an interruption"
    line += f", loss {spell(last['train_loss'])}"
    held_out = last["validation_loss"]
    return line if held_out is None else f"{line}, validation {spell(held_out)}"


def _curve(history: Sequence[Json]) -> str:
    """The training loss so far, on a log scale."""
    if len(history) < 2 or err.options.ascii_only:
        return ""
    epochs, width = history[-1]["epoch"], min(CURVE_WIDTH, err.width - 2)
    by_place = {(item["epoch"] - 1) * width // epochs: item["train_loss"] for item in history}
    floor = min((loss for loss in by_place.values() if loss > 0), default=1)
    heights = [math.log(max(loss, floor)) for loss in by_place.values()]
    low, span = min(heights), max(heights) - min(heights) or 1
    return "".join(BARS[round((height - low) / span * (len(BARS) - 1))] for height in heights)


def conclude(server: Server, collection: str, ended: Json, as_json: bool) -> None:
    """Report on a job or a search that was followed, and exit as it did."""
    report(server, collection, ended, as_json)
    if ended["status"] != "succeeded":
        raise typer.Exit(Exit.FAILED)


def report(server: Server, collection: str, found: Json, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    reports.REPORTS[collection](found)
    if collection == "searches" and found["job_id"]:
        with suppress(CommandError):  # the winner's job may have been deleted
            warn(server.get(path_of("jobs", found["job_id"]))["warnings"])
    if model_id := found.get("model_id"):
        _name_the_model(server, model_id)


def _name_the_model(server: Server, model_id: str) -> None:
    out.line()
    try:
        reference = reports.reference(server.get(path_of("models", model_id)))
    except CommandError as error:
        if error.status != Exit.NOT_FOUND:
            raise
        say(f"Its model, {model_id}, has been deleted.")
    else:
        say(f"Model {reference}", "bold")
        say(f"Use it with: gradfit predict {reference} FILE")
