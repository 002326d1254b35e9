"""`gradfit serve`: the API, and a worker that is started again whenever it dies."""

import gc
import os
import signal
import socket
from contextlib import closing, nullcontext

import uvicorn

from service.db.engine import Database
from service.db.ids import new_id
from service.db.migrate import migrate
from service.errors import StartupError
from service.http.access import Access, configure_access
from service.runtime.pool import ProcessPool
from service.settings import Settings
from service.storage import garbage
from service.storage.backends import open_storage
from service.storage.scratch import scratch_folder, sweep
from service.worker.supervisor import WorkerSupervisor


def serve(settings: Settings, with_worker: bool) -> None:
    """Run the API until it is told to stop."""
    # uvicorn raises a signal again once it has stopped. SIGTERM must then unwind this function as
    # Ctrl-C does, so that the worker is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A shell starts background jobs with SIGINT ignored, and uvicorn would obey it only once ready.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with _bind(settings) as listener:
        database = Database(settings)
        open_storage(settings)  # This reports a bad setting before any child process starts.
        access = configure_access(settings)
        migrate(database)
        with sweep(settings, "api") as dead, database.begin() as session:
            garbage.abandon(session, dead)

        process_id = new_id("api")
        with (
            WorkerSupervisor() if with_worker else nullcontext() as supervisor,
            scratch_folder(settings, process_id),
            closing(ProcessPool()) as pool,
        ):
            # Imported only now, so that the worker and the pool load their libraries meanwhile.
            from service.api.app import create_app

            config = uvicorn.Config(
                create_app(settings, database, access, process_id, pool),
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                http="httptools",
                ws="none",
                lifespan="on",
                timeout_keep_alive=75,
                timeout_graceful_shutdown=5,
            )
            if supervisor:
                supervisor.wait_until_ready()
            pool.call(os.getpid)  # Start a child, so that the first upload does not wait for it.
            _Server(config, _greeting(settings, listener, access)).run([listener])


def _bind(settings: Settings) -> socket.socket:
    """Take the port. This comes first, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family)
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
    """A uvicorn server that says when it is ready, and ends long polls when it stops."""

    def __init__(self, config: uvicorn.Config, greeting: str) -> None:
        super().__init__(config)
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # No request should wait for the collector to walk the libraries.
        gc.enable()
        print(self._greeting, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # This answers the requests that are waiting for a job, which would hold up the shutdown.
        self.lifespan.state["context"].notifications.close()
        await super().shutdown(sockets)
