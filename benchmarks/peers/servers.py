"""Starting the peers that are servers: on loopback alone, and with their telemetry off."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.apart import ROOT
from benchmarks.peers.environments import NO_TELEMETRY, python_of
from tests.support.api import Api
from tests.support.processes import eventually

HOST = "127.0.0.1"
# A pickle has to be written by the scikit-learn that will read it.
FIT_FOR_MLSERVER = """
import sys, joblib, numpy, sklearn.linear_model
table = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
joblib.dump(sklearn.linear_model.LinearRegression().fit(table[:, :-1], table[:, -1]), sys.argv[2])
"""


class Server(NamedTuple):
    api: Api
    pid: int


def by_hand(folder: Path) -> AbstractContextManager[Server]:
    port = _two_free_ports()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.by_hand:app", "--app-dir", ROOT]
    command += ["--host", HOST, "--port", port, "--no-access-log"]
    return _running(command, folder, port, "/openapi.json")


def h2o(folder: Path) -> AbstractContextManager[Server]:
    (jar,) = python_of("h2o").parents[1].glob("lib/*/site-packages/h2o/backend/bin/h2o.jar")
    port = _two_free_ports()
    # Told that it is the whole cluster, it does not multicast in search of others.
    (members := folder / "flatfile").write_text(f"{HOST}:{port}\n")
    command = ["java", "-Dsys.ai.h2o.telemetry.disabled=true", "-jar", jar, "-ga_opt_out"]
    command += ["-ip", HOST, "-web_ip", HOST, "-port", port, "-flatfile", members]
    command += ["-ice_root", folder / "h2o", "-log_level", "WARN"]
    return _running(command, folder, port, "/3/Cloud")


def mlserver(folder: Path, table: Path) -> AbstractContextManager[Server]:
    """Serves least squares on `table` as the model `linear`."""
    python, port = python_of("mlserver"), _two_free_ports()
    (home := folder / "mlserver").mkdir()
    subprocess.run([python, "-c", FIT_FOR_MLSERVER, table, home / "model.joblib"], check=True)
    model = {"name": "linear", "implementation": "mlserver_sklearn.SKLearnModel"}
    settings = {"host": HOST, "http_port": port, "grpc_port": port + 1, "parallel_workers": 0}
    # Its log line, metrics and compression would each slow it.
    settings |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    (home / "model-settings.json").write_text(json.dumps(model))
    (home / "settings.json").write_text(json.dumps(settings))
    command = [python.with_name("mlserver"), "start", home]
    return _running(command, folder, port, "/v2/models/linear/ready")


def _two_free_ports() -> int:
    """The first of two in a row."""
    while True:
        with ExitStack() as probes:
            port = probes.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            with suppress(OSError):
                probes.enter_context(socket.create_server((HOST, port + 1)))
                return port


@contextmanager
def _running(command: Sequence[object], folder: Path, port: int, probe: str) -> Iterator[Server]:
    log, variables = folder / f"{port}.log", os.environ | NO_TELEMETRY
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)), cwd=folder, env=variables, stdout=output, stderr=output
        ) as process,
        Api(f"http://{HOST}:{port}") as api,
    ):

        def answers() -> bool:
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return api.get(probe).is_success
            return False

        try:
            eventually(answers, timeout=120)
            yield Server(api, process.pid)
        finally:
            process.terminate()
