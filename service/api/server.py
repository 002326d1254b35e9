"""`gradfit serve`: the API, and a worker that is started again whenever it dies."""

import gc
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import structlog
import uvicorn

from service.db.engine import Database
from service.db.ids import new_id
from service.db.migrate import migrate
from service.errors import StartupError
from service.http.access import Access, configure_access
from service.http.protocol import Connection
from service.runtime.children import start_process
from service.runtime.pool import ProcessPool
from service.settings import Settings
from service.storage import garbage
from service.storage.backends import open_storage
from service.storage.scratch import own_scratch, sweep

RESTART_SECONDS = 1
STOP_SECONDS = 10

log = structlog.get_logger()


def serve(settings: Settings, with_worker: bool) -> None:
    # uvicorn raises a signal again once it has stopped, and the worker must be stopped after that.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _bind(settings) as listener:
        database = Database(settings)
        open_storage(settings)
        access = configure_access(settings)
        migrate(database)
        with sweep(settings, "api") as dead, database.begin() as session:
            garbage.abandon(session, dead)

        with (
            _supervised_worker() if with_worker else nullcontext() as worker_ready,
            own_scratch(settings, process_id := new_id("api")),
            closing(ProcessPool()) as pool,
        ):
            from service.api.app import create_app

            config = uvicorn.Config(
                create_app(settings, database, access, process_id, pool),
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                http=Connection,
                ws="none",
                lifespan="on",
                timeout_keep_alive=75,
                timeout_graceful_shutdown=5,
            )
            if worker_ready:
                worker_ready.wait()
            pool.call(os.getpid)  # so that "ready" holds for the first upload too
            _Server(config, _greeting(settings, listener, access)).run([listener])


def _bind(settings: Settings) -> socket.socket:
    """Before anything else starts, so that a taken port is the first thing the user hears of."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise StartupError(
            "cannot_listen",
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --host or --port.",
        ) from None
    return listener


def _greeting(settings: Settings, listener: socket.socket, access: Access) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [
        f"gradfit is ready. Dashboard: http://{address}/  Swagger UI: http://{address}/docs",
        f"Data: {settings.data_dir}",
    ]
    return "\n".join([*lines, access.greeting]).strip()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, greeting: str) -> None:
        super().__init__(config)
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # so that no request waits for the collector to walk the libraries
        gc.enable()
        # Once it has freed a block this large, glibc stops returning each batch's memory to the
        # system and faulting it in again.
        bytes(30 * 2**20)
        print(self._greeting, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Answers the requests that are waiting for a job, which would otherwise hold this up.
        self.lifespan.state["context"].notifications.close()
        await super().shutdown(sockets)


@contextmanager
def _supervised_worker() -> Iterator[threading.Event]:
    """Gives an event that is set once the first worker is ready, or has died."""
    ready, stopping = threading.Event(), threading.Event()
    workers: list[subprocess.Popen[bytes]] = []

    def supervise() -> None:
        while not stopping.is_set():
            ours, theirs = os.pipe()
            with start_process("service.worker.main", str(theirs), keep=(theirs,)) as worker:
                workers[:] = [worker]
                os.close(theirs)
                os.read(ours, 1)
                os.close(ours)
                ready.set()
                status = worker.wait()
            if not stopping.wait(RESTART_SECONDS):
                log.error("the worker died, and is started again", status=status)

    thread = threading.Thread(target=supervise, name="supervisor", daemon=True)
    thread.start()
    try:
        yield ready
    finally:
        stopping.set()
        for stop in (subprocess.Popen.terminate, subprocess.Popen.kill):
            for worker in workers:
                stop(worker)
            thread.join(STOP_SECONDS)
