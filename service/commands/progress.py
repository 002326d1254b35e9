"""The live display of a job's or a search's progress."""

import math
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from service.commands import reports
from service.commands.client import Client, Outage, resource_path
from service.commands.terminal import Json, format_value, print_note, stderr

SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
MAX_SPARKLINE_WIDTH = 60
LOG_LINE_SECONDS = 10
POLL_SECONDS = 0.5
ACTIVE = ("queued", "running")


class ProgressDisplay:
    """A status line that is redrawn in a terminal. Elsewhere, it is printed now and then."""

    def __init__(self) -> None:
        self._spinner = Spinner("line" if stderr.options.ascii_only else "dots")
        self._live = Live(
            console=stderr, transient=True, redirect_stdout=False, refresh_per_second=8
        )
        self._next_line_at = time.monotonic() + LOG_LINE_SECONDS

    def __enter__(self) -> Self:
        if stderr.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, line: str, below: RenderableType) -> None:
        """Set the status line, and what a terminal shows below it."""
        self._spinner.update(text=Text(line))
        self._live.update(Group(self._spinner, below))
        if not stderr.is_interactive and time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + LOG_LINE_SECONDS
            print_note(line)


def follow_job(client: Client, job_id: str) -> Json:
    """Show a job's progress until it ends, and return the ended job."""
    history: list[Json] = []
    with ProgressDisplay() as display:
        for event in client.events(job_id, points=2 * MAX_SPARKLINE_WIDTH):
            data: Json = event.json()
            if event.event == "progress":
                if data["restart"]:
                    history.clear()
                history += data["history"]
                display.update(_job_status(data, history), Text(f"  {_sparkline(history)}", "cyan"))
    return data  # the last event holds the job


def follow_search(client: Client, search_id: str) -> Json:
    """Show a search's leaderboard until it ends, and return the ended search."""
    outage = Outage()
    with ProgressDisplay() as display:
        while True:
            search = None
            with outage.tolerated():
                search = client.get(resource_path("searches", search_id), wait=POLL_SECONDS)
            if search is None:
                time.sleep(POLL_SECONDS)
                continue
            outage.end()
            if search["status"] not in ACTIVE:
                return search
            display.update(_search_status(search), reports.leaderboard_table(search))


def _search_status(search: Json) -> str:
    if search["status"] == "queued":
        return "Waiting for a worker"
    trials = search["leaderboard"]
    ended = sum(trial["status"] not in ACTIVE for trial in trials)
    line = f"Trials ended: {ended:,}"
    if search["budget"]["trials"]:
        line += f" of {search['budget']['trials']:,}"
    if trials and trials[0]["score"] is not None:
        line += f", best {search['metric']} {format_value(trials[0]['score'])}"
    if search["job_id"]:
        line += ". Training the winner"
    return line


def _job_status(progress: Json, history: Sequence[Json]) -> str:
    if progress["status"] == "queued":
        return "Waiting for a worker"
    parts = []
    if progress["fits"] > 1:
        parts.append(f"Fit {progress['fit']} of {progress['fits']}")
    if history:
        parts.append(_epoch_status(progress, history[-1]))
    return ". ".join(parts) or "Preparing the rows"


def _epoch_status(progress: Json, latest: Json) -> str:
    line = f"Epoch {progress['epoch']:,} of {progress['epochs']:,}"
    if progress["epoch"] < latest["epoch"]:
        return f"{line}, catching up after an interruption"
    line += f", loss {format_value(latest['train_loss'])}"
    if latest["validation_loss"] is not None:
        line += f", validation {format_value(latest['validation_loss'])}"
    return line


def _sparkline(history: Sequence[Json]) -> str:
    """The training loss so far, as a row of bars on a log scale."""
    if len(history) < 2 or stderr.options.ascii_only:
        return ""
    epochs = history[-1]["epoch"]
    width = min(MAX_SPARKLINE_WIDTH, stderr.width - 2)
    # Where several epochs fall on one bar, the last of them is drawn.
    loss_of_bar = {(item["epoch"] - 1) * width // epochs: item["train_loss"] for item in history}
    losses = loss_of_bar.values()
    # A loss of zero or less has no logarithm, so it is drawn as the smallest positive one.
    floor = min((loss for loss in losses if loss > 0), default=1)
    heights = [math.log(max(loss, floor)) for loss in losses]
    lowest = min(heights)
    span = (max(heights) - lowest) or 1
    top = len(SPARKLINE_BARS) - 1
    return "".join(SPARKLINE_BARS[round((height - lowest) / span * top)] for height in heights)
