"""`gradfit list`, `show`, `cancel` and `delete`."""

import re
from typing import Annotated, Literal

import typer

from service.commands import options, reports, watching
from service.commands.connection import Server, connect, path_of
from service.commands.failures import CommandError, Exit, misuse
from service.commands.terminal import Json, note, out, print_json, say

_COLLECTIONS = {"ds": "datasets", "job": "jobs", "mdl": "models", "src": "searches"}
_WATCHERS = {"jobs": watching.watch_job, "searches": watching.watch_search}
_ID = re.compile(r"([a-z]+)_[0-9a-f]{26}")


def _collection_of(reference: str) -> str:
    """Whatever is not an id is a model's name."""
    found = _ID.fullmatch(reference)
    return _COLLECTIONS.get(found[1], "models") if found else "models"


def list_items(
    kind: Annotated[Literal["models", "jobs", "searches", "datasets"], typer.Argument()] = "models",
    name: Annotated[str | None, typer.Option(help="Only those with this name.")] = None,
    status: Annotated[str | None, typer.Option(help="Only jobs or searches in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """List models, jobs, searches or datasets, newest first."""
    with connect(as_json) as server:
        page = server.page(kind, limit, **dict(options.given({"name": name, "status": status})))
        if as_json:
            print_json(page)
        elif page["items"]:
            out.print(reports.list_of(kind, page["items"]))
        else:
            note(f"There are no {'such ' * bool(name or status)}{kind}.")
        if page["next_cursor"]:
            note(f"These are the newest {limit:,}. Raise --limit for more.")


def show(
    reference: Annotated[
        str, typer.Argument(metavar="ID|NAME", help="Any id, or a model's or dataset's name.")
    ],
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow a job or search. Ctrl-C leaves it running.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a model, a job, a search or a dataset."""
    with connect(as_json) as server:
        collection, found = _find(server, reference)
        if wait and collection in _WATCHERS:
            ended = _WATCHERS[collection](server, found["id"])
            watching.conclude(server, collection, ended, as_json)
        else:
            watching.report(server, collection, found, as_json)


def _find(server: Server, reference: str) -> tuple[str, Json]:
    collection = _collection_of(reference)
    try:
        return collection, server.get(path_of(collection, reference))
    except CommandError as error:
        if error.status != Exit.NOT_FOUND or _ID.fullmatch(reference):
            raise
        if named := server.page("datasets", 1, name=reference)["items"]:
            return "datasets", server.get(path_of("datasets", named[0]["id"]))
        raise


def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: options.AsJson = False
) -> None:
    """Cancel jobs or searches."""
    with connect(as_json) as server:
        cancelled = []
        for each in ids:
            if (collection := _collection_of(each)) not in _WATCHERS:
                raise misuse(f"{each!r} is not the id of a job or a search.")
            cancelled.append(server.request("POST", f"{path_of(collection, each)}/cancel"))
            (note if as_json else say)(f"Cancelled {each}")
        if as_json:
            print_json({"items": cancelled})


def delete(
    references: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Any id, or a model's name:version.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Delete models, datasets, or ended jobs and searches."""
    with connect(as_json) as server:
        for each in references:
            server.request("DELETE", path_of(_collection_of(each), each))
            (note if as_json else say)(f"Deleted {each}")
        if as_json:
            print_json({"deleted": references})
