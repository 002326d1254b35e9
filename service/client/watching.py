"""Following a job to its end, with its loss as it falls."""

import math
import time
from collections.abc import Sequence

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from service.client import reports
from service.client.connection import Server, path_of
from service.client.failures import CommandError, Exit
from service.client.terminal import Json, err, note, out, print_json, say, spell

BARS = "▁▂▃▄▅▆▇█"
CURVE_WIDTH = 60
# Where there is no terminal to redraw, as in a log.
LINE_SECONDS = 10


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
                history += data["history"]
                status.update(_progress(data, history), Text(f"  {_curve(history)}", "cyan"))
    return data


def _progress(progress: Json, history: Sequence[Json]) -> str:
    if progress["status"] == "queued":
        return "Waiting for a worker"
    if not history:
        return "Preparing the rows"
    last = history[-1]
    line = f"Epoch {progress['epoch']:,} of {progress['epochs']:,}"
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


def conclude(server: Server, ended: Json, as_json: bool) -> None:
    """Report on a job that was followed, and exit as it did."""
    if as_json:
        print_json(ended)
    else:
        reports.report_job(ended)
        name_the_model(server, ended["model_id"])
    if ended["status"] != "succeeded":
        raise typer.Exit(Exit.FAILED)


def name_the_model(server: Server, model_id: str | None) -> None:
    if model_id is None:
        return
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
