"""The `gradfit` command. Heavy modules are imported by the commands that need them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.commands import predict, resources, train

if TYPE_CHECKING:
    from service.settings import Settings

app = typer.Typer(
    help="Turn a table into a served model.",
    epilog="The server's settings are GRADFIT_* variables. The other commands find it at "
    "GRADFIT_URL, by default http://127.0.0.1:8000, and send it GRADFIT_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks can print local variables, which may hold secrets.
    pretty_exceptions_enable=False,
)

DataDir = Annotated[
    Path | None, typer.Option(help="Where the data is kept.", show_default="./gradfit-data")
]


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="Any but loopback needs a key.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(help="0 picks one.", show_default="8000")] = None,
    data_dir: DataDir = None,
    worker: Annotated[bool, typer.Option(help="Run a worker too.")] = True,
) -> None:
    """Start the API and a worker."""
    with _server_settings(host=host, port=port, data_dir=data_dir) as settings:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The other cores belong to training.
        gc.disable()  # Importing makes no garbage. The server enables it again once it is ready.
        from service.api import server

        server.serve(settings, with_worker=worker)


@app.command()
def worker(data_dir: DataDir = None) -> None:
    """Start a worker alone."""
    with _server_settings(data_dir=data_dir) as settings:
        from service.worker.main import WorkerProcess

        WorkerProcess(settings).run(on_ready=lambda: print("The worker is ready.", flush=True))


app.command()(train.train)
app.command()(train.search)
app.command()(predict.predict)
app.command("list")(resources.list_items)
app.command()(resources.show)
app.command()(resources.cancel)
app.command()(resources.delete)


@contextmanager
def _server_settings(**options: object) -> Iterator["Settings"]:
    """Give the block its settings, and turn a failure to start into a message and an exit."""
    from pydantic import ValidationError

    from service.errors import StartupError
    from service.runtime.logging import configure_logging
    from service.settings import Settings

    # Options go through the environment, so that child processes get them too.
    for name, value in options.items():
        if value is not None:
            os.environ[f"GRADFIT_{name.upper()}"] = str(value)
    try:
        settings = Settings()
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            name = str(fault["loc"][0])
            lines.append(f"GRADFIT_{name.upper()}: {fault['msg']}.")
        raise SystemExit("\n".join(lines)) from None
    configure_logging(settings)
    try:
        with suppress(KeyboardInterrupt):
            yield settings
    except (StartupError, PermissionError, NotADirectoryError, FileExistsError) as error:
        raise SystemExit(str(error)) from None
