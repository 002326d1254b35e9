"""`gradfit predict`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Annotated

import httpx
import typer

from service.commands import options, sending
from service.commands.connection import Server, connect, path_of
from service.commands.failures import CommandError, Exit, misuse
from service.commands.options import Query
from service.commands.output import JSON, media_type_of, open_output
from service.commands.terminal import count, note, warn

PAST_THE_REQUEST_LIMITS = ("body_too_large", "too_many_rows", "decoded_too_large")
_STORED_AS = {"category": "category", "text": "text"}


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An id, a name, name:3 or name@alias.")
    ],
    file: options.File = None,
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
        float | None, typer.Option(help="Choose the second class from this probability.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's contribution.")
    ] = False,
    dataset: options.Dataset = None,
    read: options.Reading = None,
    as_json: options.AsJson = False,
) -> None:
    """Predict for each row of a file, and write CSV."""
    with connect(as_json) as server, ExitStack() as stack:
        options.check_source(file, dataset, read)
        output = None if output == Path("-") else output
        if as_json and output and media_type_of(output) != JSON:
            raise misuse(f"--json writes JSON, which {output} is not named for.")
        accept = JSON if as_json else media_type_of(output)
        asked = {"id_column": id_column, "interval": interval, "threshold": threshold}
        query = [*options.given(asked), ("explain", explain)]
        source = stack.enter_context(_rereadable(file, output)) if file else None
        with open_output(output) as sink:
            scoring = _Scoring(server, model, query, accept, sink)
            if source:
                scoring.of_file(source, options.pairs("--read", read))
            elif dataset is not None:
                scoring.of_dataset(dataset)
        if output:
            note(f"Wrote {output}")


@contextmanager
def _rereadable(path: Path, output: Path | None) -> Iterator[IO[bytes]]:
    """A file that is too large for one request has to be sent twice."""
    with sending.open_input(path) as file:
        if output and output.is_file() and os.path.samestat(output.stat(), os.fstat(file.fileno())):
            raise misuse(f"{output} is the input, which the predictions would replace.")
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


class _Scoring:
    def __init__(
        self, server: Server, model: str, query: Query, accept: str, sink: IO[bytes]
    ) -> None:
        self._server, self._model, self._query = server, model, query
        self._accept, self._sink = accept, sink

    def of_file(self, file: IO[bytes], reading: Query) -> None:
        start, query = file.tell(), [("model", self._model), *self._query, *reading]
        try:
            with (
                sending.body_of(file, then="Predicting", accept=self._accept) as body,
                self._server.stream("POST", "/predict", params=query, **body) as response,
            ):
                self._save(response)
        except CommandError as error:
            if error.code not in PAST_THE_REQUEST_LIMITS:
                sending.suggest_overrides(error)
                raise
            if self._accept == JSON:
                error.hints.append("A file of any size can be answered as CSV, Parquet or Arrow.")
                raise
            file.seek(start)
            self._by_way_of_a_dataset(file, reading)

    def of_dataset(self, dataset: str) -> None:
        if self._accept == JSON:
            raise misuse("Predictions for a stored dataset come as CSV, Parquet or Arrow.")
        path = f"{path_of('models', self._model)}/predictions"
        query, headers = [("dataset_id", dataset), *self._query], {"Accept": self._accept}
        with self._server.stream("GET", path, params=query, headers=headers) as response:
            self._save(response)

    def _by_way_of_a_dataset(self, file: IO[bytes], reading: Query) -> None:
        note("The file is too large for one request, so it is stored until it has been scored.")
        model = self._server.get(path_of("models", self._model))
        self._model, id_column = model["id"], dict(self._query).get("id_column")
        # Left to itself, the upload would make the number 1.1 of a level or an id such as `1.10`.
        types = {column["name"]: _STORED_AS.get(column["type"]) for column in model["inputs"]}
        types = types if id_column is None else {id_column: "text", **types}
        overrides = [("type", f"{name}:{kind}") for name, kind in types.items() if kind]
        dataset = sending.upload(self._server, file, "(being scored)", [*overrides, *reading])
        try:
            if (empty := dataset["parsing"]["empty_rows"]) and id_column is None:
                raise CommandError(
                    Exit.REFUSED,
                    "empty_rows",
                    f"The file has {count(empty, 'row')} with no value, which a dataset leaves "
                    "out, so predictions would not line up with rows. Give --id-column.",
                )
            warn(dataset["warnings"])
            self.of_dataset(dataset["id"])
        finally:
            self._discard(dataset["id"])

    def _discard(self, dataset_id: str) -> None:
        """The predictions are worth keeping even if this fails."""
        try:
            self._server.request("DELETE", path_of("datasets", dataset_id))
        except CommandError:
            note(f"The file is still stored. Remove it with: gradfit delete {dataset_id}")

    def _save(self, response: httpx.Response) -> None:
        self._sink.writelines(response.iter_bytes())
        warn(json.loads(response.headers.get("gradfit-warnings", "[]")))
