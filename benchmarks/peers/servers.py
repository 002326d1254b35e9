"""The peers that are servers, started on loopback alone and with their telemetry off."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.peers.environments import NO_TELEMETRY, python_of
from benchmarks.support.subprocesses import ROOT
from tests.support.api import Api
from tests.support.processes import eventually

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 120
# A pickle has to be written by the scikit-learn that will read it.
FIT_FOR_MLSERVER = """
import sys, joblib, numpy, sklearn.linear_model
table = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
joblib.dump(sklearn.linear_model.LinearRegression().fit(table[:, :-1], table[:, -1]), sys.argv[2])
"""


class RunningServer(NamedTuple):
    """A server's client, and its process id."""

    api: Api
    pid: int


def fastapi_app(folder: Path) -> AbstractContextManager[RunningServer]:
    """The app of `pandas_sklearn`, under uvicorn."""
    command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.pandas_sklearn:app"]
    command += ["--app-dir", ROOT, "--host", HOST, "--port", 0, "--no-access-log"]
    return _run_server(command, folder, "/openapi.json")


def h2o(folder: Path) -> AbstractContextManager[RunningServer]:
    """H2O-3, as a cluster of one node."""
    (jar,) = python_of("h2o").parents[1].glob("lib/*/site-packages/h2o/backend/bin/h2o.jar")
    port = _free_port_pair()
    # Listed as the whole cluster, H2O does not multicast in search of other nodes.
    members = folder / "flatfile"
    members.write_text(f"{HOST}:{port}\n")
    command = ["java", "-Dsys.ai.h2o.telemetry.disabled=true", "-jar", jar, "-ga_opt_out"]
    command += ["-ip", HOST, "-web_ip", HOST, "-port", port, "-flatfile", members]
    command += ["-ice_root", folder / "h2o", "-log_level", "WARN"]
    return _run_server(command, folder, "/3/Cloud", port)


def mlserver(folder: Path, table: Path) -> AbstractContextManager[RunningServer]:
    """MLServer, serving least squares on `table` as the model `linear`."""
    python = python_of("mlserver")
    port = _free_port_pair()
    home = folder / "mlserver"
    home.mkdir()
    subprocess.run([python, "-c", FIT_FOR_MLSERVER, table, home / "model.joblib"], check=True)
    model = {"name": "linear", "implementation": "mlserver_sklearn.SKLearnModel"}
    settings = {"host": HOST, "http_port": port, "grpc_port": port + 1, "parallel_workers": 0}
    # Logging each request, metrics and compression would all slow it down.
    settings |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    (home / "model-settings.json").write_text(json.dumps(model))
    (home / "settings.json").write_text(json.dumps(settings))
    command = [python.with_name("mlserver"), "start", home]
    return _run_server(command, folder, "/v2/models/linear/ready", port)


def _free_port_pair() -> int:
    """A free port whose successor is free too, since H2O and MLServer each need two."""
    while True:
        with ExitStack() as probes:
            port = probes.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            with suppress(OSError):
                probes.enter_context(socket.create_server((HOST, port + 1)))
                return port


@contextmanager
def _run_server(
    command: Sequence[object], folder: Path, ready_path: str, port: int | None = None
) -> Iterator[RunningServer]:
    """Run a server, once `ready_path` answers. Without `port`, the port is read from its log."""
    log = folder / f"peer-{port or 'uvicorn'}.log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | NO_TELEMETRY,
            stdout=output,
            stderr=output,
        )
        stack.enter_context(process)
        stack.callback(process.terminate)

        def logged_port() -> int | None:
            assert process.poll() is None, log.read_text()
            address = re.search(rf"http://{HOST}:(\d+) ", log.read_text())
            return int(address[1]) if address else None

        def is_ready() -> bool:
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return api.get(ready_path).is_success
            return False

        port = port or eventually(logged_port, timeout=START_TIMEOUT_SECONDS)
        api = stack.enter_context(Api(f"http://{HOST}:{port}"))
        eventually(is_ready, timeout=START_TIMEOUT_SECONDS)
        yield RunningServer(api, process.pid)
