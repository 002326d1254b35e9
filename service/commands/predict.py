"""The `predict` command."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated

import httpx
import typer

from service.commands import options, uploads
from service.commands.client import Client, connect, resource_path
from service.commands.errors import CommandError, usage_error
from service.commands.options import Pairs
from service.commands.output_file import JSON, media_type_of, open_output
from service.commands.terminal import Json, print_note, print_warnings

# The server's error codes for a file that is too large to predict in one request.
TOO_LARGE_CODES = ("body_too_large", "too_many_rows", "decoded_too_large")


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An id, a name, name:3 or name@alias.")
    ],
    file: options.FileArgument = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this .csv, .parquet, .arrow or .json file."),
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Carry this column into the output.")
    ] = None,
    interval: Annotated[
        float | None, typer.Option(help="Add a regression's interval at this level, such as 0.9.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Choose the positive class from this probability.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's contribution.")
    ] = False,
    dataset: options.DatasetOption = None,
    read: options.ReadOption = None,
    as_json: options.AsJsonOption = False,
) -> None:
    """Predict for each row of a file, and write CSV."""
    with connect(as_json) as client, ExitStack() as stack:
        options.check_source(file, dataset, read)
        if output == Path("-"):
            output = None
        if as_json and output and media_type_of(output) != JSON:
            raise usage_error(f"--json writes JSON, which {output} is not named for.")
        accept = JSON if as_json else media_type_of(output)
        query = options.without_none(
            {
                "id_column": id_column,
                "interval": interval,
                "threshold": threshold,
                "explain": explain,
            }
        )
        source = stack.enter_context(_open_seekable(file, output)) if file else None
        with open_output(output) as destination:
            writer = _PredictionWriter(client, query, accept, destination)
            if source:
                writer.predict_file(model, source, options.parse_pairs("--read", read))
            elif dataset is not None:
                writer.predict_dataset(model, dataset)
        if output:
            print_note(f"Wrote {output}")


@contextmanager
def _open_seekable(path: Path, output: Path | None) -> Iterator[IO[bytes]]:
    """The input, as a file that can be sent a second time if it is too large for one request."""
    with uploads.open_input(path) as file:
        if output and output.is_file() and os.path.samestat(output.stat(), os.fstat(file.fileno())):
            raise usage_error(f"{output} is the input, which the predictions would replace.")
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


@dataclass
class _PredictionWriter:
    """Asks the server for predictions, and writes them to `destination` as they arrive."""

    client: Client
    query: Json
    accept: str
    destination: IO[bytes]

    def predict_file(self, model: str, file: IO[bytes], overrides: Pairs) -> None:
        start = file.tell()
        query = [("model", model), *self.query.items(), *overrides]
        try:
            with (
                uploads.file_body(file, label_once_sent="Predicting", accept=self.accept) as body,
                self.client.stream("POST", "/predict", params=query, **body) as response,
            ):
                self._write(response)
        except CommandError as error:
            if error.code not in TOO_LARGE_CODES:
                uploads.suggest_read_option(error)
                raise
            if self.accept == JSON:
                error.suggestions.append(
                    "A file of any size can be answered as CSV, Parquet or Arrow."
                )
                raise
            file.seek(start)
            self._predict_large_file(model, file, overrides)

    def predict_dataset(self, model: str, dataset: str) -> None:
        if self.accept == JSON:
            raise usage_error("Predictions for a stored dataset come as CSV, Parquet or Arrow.")
        path = f"{resource_path('models', model)}/predictions"
        query = {"dataset_id": dataset, **self.query}
        headers = {"Accept": self.accept}
        with self.client.stream("GET", path, params=query, headers=headers) as response:
            self._write(response)

    def _predict_large_file(self, reference: str, file: IO[bytes], overrides: Pairs) -> None:
        """Store the file as a dataset, predict for that, and delete it."""
        print_note(
            "The file is too large for one request, so it is stored until it has been scored."
        )
        model = self.client.get(resource_path("models", reference))
        # Stored as text, the cells are left for the model's types and notations to read.
        overrides = [("type", "*:text"), *overrides]
        dataset = uploads.upload_dataset(self.client, file, "(being scored)", overrides)
        try:
            # Empty rows get predictions too, although the dataset leaves them out.
            warnings = dataset["warnings"]
            print_warnings([warning for warning in warnings if warning["code"] != "empty_rows"])
            self.predict_dataset(model["id"], dataset["id"])
        finally:
            self._delete_dataset(dataset["id"])

    def _delete_dataset(self, dataset_id: str) -> None:
        try:
            self.client.request("DELETE", resource_path("datasets", dataset_id))
        except CommandError:
            # This does not fail the command, since the predictions are still worth keeping.
            print_note(f"The file is still stored. Remove it with: gradfit delete {dataset_id}")

    def _write(self, response: httpx.Response) -> None:
        self.destination.writelines(response.iter_bytes())
        print_warnings(json.loads(response.headers.get("gradfit-warnings", "[]")))
