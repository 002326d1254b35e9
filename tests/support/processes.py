"""Real gradfit processes for tests and benchmarks."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.api import Api

GRADFIT = Path(sys.executable).with_name("gradfit")


def eventually(condition, timeout=60):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        # A process shows as a zombie while its other threads, and its open files, still remain.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return is_zombie or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def all_end_soon(processes):
    """A fork server ends when it sees that its parent has, and so a moment later."""
    return eventually(lambda: all(map(is_gone, processes)), timeout=10)


def environment(**settings):
    """The environment of a gradfit process: see `Gradfit` for the keywords."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GRADFIT_", "AWS_"))
    }
    # A GPU is used only where it is asked for, so that results are the same on any machine.
    variables["CUDA_VISIBLE_DEVICES"] = ""
    for name, value in settings.items():
        if value is not None:
            variable = name if name.isupper() else f"GRADFIT_{name.upper()}"
            variables[variable] = str(value)
    return variables


class Gradfit:
    """One `gradfit` command. Lower-case keywords are settings; upper-case ones, plain variables."""

    def __init__(self, folder, *arguments, executable=GRADFIT, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = settings.setdefault("data_dir", self.folder / "data")
        self._command = [executable, *arguments]
        self._settings = {"port": 0, **settings}
        self.database_url = settings.get("database_url")
        self._starts = 0
        self.api = None
        self.start()

    def start(self):
        self._starts += 1
        self._output = self.folder / f"{id(self)}-{self._starts}.log"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                env=environment(**self._settings),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return self

    @property
    def output(self):
        return self._output.read_text()

    def log(self):
        """The JSON lines of the output, without a last one that is still being written."""
        lines = self.output.splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def ready(self):
        def says_ready():
            assert self.process.poll() is None, self.output
            return "is ready." in self.output

        eventually(says_ready, timeout=120)
        if address := re.search(r"(http://\S+:(\d+))/docs", self.output):
            self.url, self._settings["port"] = address.groups()
            self.api = self.api or Api(self.url, self._settings.get("api_key"))
        return self

    def descendants(self, running=""):
        """The processes under this one whose command line holds `running`."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if running in " ".join(child.cmdline()):
                        found.append(child)
        return found

    def workers(self):
        return self.descendants("-m service.worker")

    def trainers(self):
        """The worker's children: one for each slot, and the scheduler once there is a search."""
        return self._forked("service.worker.task.runner")

    def pool_processes(self):
        return self._forked("service.api.warm_up")

    def working_processes(self):
        """Every descendant but the fork servers and resource trackers of `multiprocessing`."""
        return self.workers() + self.trainers() + self.pool_processes()

    def _forked(self, preloaded):
        """The children of a fork server, whose command line names the modules that it preloads."""
        family = self.descendants(preloaded)
        children = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                if process.parent() in family:
                    children.append(process)
        return children

    def signal_all(self, number):
        for process in (psutil.Process(self.process.pid), *self.descendants()):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        """Kill every process as a power cut would, so that none gets to clean up."""
        if self.process.poll() is None:
            self.signal_all(signal.SIGSTOP)
            self.signal_all(signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def write_lock(self):
        """Hold SQLite's write lock for the block. On Postgres there is none to hold."""
        if self.database_url:
            yield
            return
        with closing(sqlite3.connect(self.data_dir / "gradfit.db", timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        if self.api:
            self.api.close()
        self.stop()


def serve(folder, *arguments, **settings):
    return Gradfit(folder, "serve", *arguments, **settings)
