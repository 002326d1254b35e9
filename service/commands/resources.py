"""The commands that apply to any kind of resource: `list`, `show`, `cancel` and `delete`."""

import re
from typing import Annotated, Literal

import typer

from service.commands import options, progress, reports
from service.commands.client import Client, connect, resource_path
from service.commands.errors import CommandError, ExitStatus, usage_error
from service.commands.terminal import Json, print_json, print_line, print_note, stdout

_ID = re.compile(r"(?P<prefix>[a-z]+)_[0-9a-f]{26}")
_COLLECTION_OF_PREFIX = {"ds": "datasets", "job": "jobs", "mdl": "models", "src": "searches"}
# These can be followed and cancelled.
_RUNNABLE = ("jobs", "searches")


def list_items(
    kind: Annotated[Literal["models", "jobs", "searches", "datasets"], typer.Argument()] = "models",
    name: Annotated[str | None, typer.Option(help="Only those with this name.")] = None,
    status: Annotated[str | None, typer.Option(help="Only jobs or searches in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    as_json: options.AsJsonOption = False,
) -> None:
    """List models, jobs, searches or datasets, newest first."""
    with connect(as_json) as client:
        filters = options.without_none({"name": name, "status": status})
        page = client.newest(kind, limit, **filters)
        if as_json:
            print_json(page)
        elif page["items"]:
            stdout.print(reports.list_table(kind, page["items"]))
        elif name or status:
            print_note(f"There are no such {kind}.")
        else:
            print_note(f"There are no {kind}.")
        if page["next_cursor"]:
            print_note(f"These are the newest {limit:,}. Raise --limit for more.")


def show(
    reference: Annotated[
        str, typer.Argument(metavar="ID|NAME", help="Any id, or a model's or dataset's name.")
    ],
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow a job or search. Ctrl-C leaves it running.")
    ] = False,
    as_json: options.AsJsonOption = False,
) -> None:
    """Show a model, a job, a search or a dataset."""
    with connect(as_json) as client:
        collection, resource = _find(client, reference)
        if wait and collection in _RUNNABLE:
            follow = progress.follow_job if collection == "jobs" else progress.follow_search
            ended = follow(client, resource["id"])
            reports.report_outcome(client, collection, ended, as_json)
        else:
            reports.report(client, collection, resource, as_json)


def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    as_json: options.AsJsonOption = False,
) -> None:
    """Cancel jobs or searches."""
    with connect(as_json) as client:
        cancelled = []
        for reference in ids:
            collection = _collection_of(reference)
            if collection not in _RUNNABLE:
                raise usage_error(f"{reference!r} is not the id of a job or a search.")
            path = f"{resource_path(collection, reference)}/cancel"
            cancelled.append(client.request("POST", path))
            _confirm(f"Cancelled {reference}", as_json)
        if as_json:
            print_json({"items": cancelled})


def delete(
    references: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Any id, or a model's name:version.")
    ],
    as_json: options.AsJsonOption = False,
) -> None:
    """Delete models, datasets, or ended jobs and searches."""
    with connect(as_json) as client:
        for reference in references:
            client.request("DELETE", resource_path(_collection_of(reference), reference))
            _confirm(f"Deleted {reference}", as_json)
        if as_json:
            print_json({"deleted": references})


def _collection_of(reference: str) -> str:
    """The collection that an id belongs to. Anything else is taken for a model's name."""
    match = _ID.fullmatch(reference)
    return _COLLECTION_OF_PREFIX.get(match["prefix"], "models") if match else "models"


def _find(client: Client, reference: str) -> tuple[str, Json]:
    """A resource and its collection. A name is looked up among models, then among datasets."""
    collection = _collection_of(reference)
    try:
        return collection, client.get(resource_path(collection, reference))
    except CommandError as error:
        if error.status != ExitStatus.NOT_FOUND or _ID.fullmatch(reference):
            raise
        datasets = client.newest("datasets", 1, name=reference)["items"]
        if not datasets:
            raise
        return "datasets", client.get(resource_path("datasets", datasets[0]["id"]))


def _confirm(text: str, as_json: bool) -> None:
    if as_json:
        print_note(text)  # standard output is kept for the JSON
    else:
        print_line(text)
