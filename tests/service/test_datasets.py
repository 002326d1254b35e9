"""Uploading, reading and deleting datasets."""

import gzip
import io
import pickle
import socket

import httpx
import pandas as pd
import pytest

from tests.support.api import body, problem
from tests.support.processes import eventually

TABLE = (
    "size, kind ,sold,day,note\n"
    "1.5,flat,true,2024-01-13,\n"
    ",house,false,2024-02-01 08:30,=1+1\n"
    "3,flat,true,,<script>alert(1)</script>\n"
)


def files(server):
    """Every stored dataset file, and every temporary file of the API."""
    folders = (server.data_dir / "files" / "datasets", *server.data_dir.glob("scratch/api_*"))
    return {path for folder in folders for path in folder.rglob("*")}


def test_upload_read_preview_and_delete(server, api):
    before = files(server)
    dataset = body(api.post("/datasets", files={"file": ("homes.csv", TABLE)}), 201)
    assert (dataset["name"], dataset["rows"], dataset["parsing"]["delimiter"]) == (
        "homes.csv",
        3,
        ",",
    )
    assert [(c["name"], c["type"], c["missing"]) for c in dataset["columns"][:4]] == [
        ("size", "number", 1),
        ("kind", "category", 0),
        ("sold", "boolean", 0),
        ("day", "datetime", 1),
    ]
    assert (dataset["columns"][0]["mean"], dataset["columns"][0]["max"]) == (2.25, 3)
    assert dataset["created_at"].endswith("Z")
    address = f"/datasets/{dataset['id']}"
    assert api.read(address) == api.read("/datasets/homes.csv") == dataset
    assert api.read(f"{address}/rows", offset=1, limit=5)["rows"] == [
        {
            "size": None,
            "kind": "house",
            "sold": False,
            "day": "2024-02-01T08:30:00",
            "note": "=1+1",
        },
        {"size": 3, "kind": "flat", "sold": True, "day": None, "note": "<script>alert(1)</script>"},
    ]
    assert api.read(f"{address}/rows", offset=9)["rows"] == []
    assert (server.data_dir / "files/datasets" / dataset["id"] / "original").read_text() == TABLE

    assert api.delete(address).status_code == 204
    for response in (api.get(address), api.get(f"{address}/rows"), api.delete(address)):
        problem(response, 404, "dataset_not_found")
    assert files(server) == before


@pytest.mark.parametrize(
    "content_type", ["text/csv", "application/x-www-form-urlencoded", "application/json"]
)
def test_a_raw_body_of_any_content_type(api, content_type):
    chunks = (line.encode() for line in TABLE.splitlines(keepends=True))
    response = api.post("/datasets", content=chunks, headers={"Content-Type": content_type})
    assert body(response, 201)["columns"] == api.upload(TABLE)["columns"]


def test_a_form_larger_than_one_write(api):
    table = "x,y\n" + "".join(f"{i},{i}.5\n" for i in range(600_000))
    dataset = body(api.post("/datasets", files={"file": ("big.csv", table)}), 201)
    assert (dataset["bytes"], dataset["rows"]) == (len(table), 600_000)
    assert api.read(f"/datasets/{dataset['id']}/rows", offset=599_999)["rows"] == [
        {"x": 599_999, "y": 599_999.5}
    ]


def test_the_query_overrides_how_a_file_is_read(api):
    dataset = api.upload(
        "a|b\n1|7\n2|-1\n", delimiter="|", type="a:category", missing="-1", name="n"
    )
    assert api.read(f"/datasets/{dataset['id']}/rows")["rows"] == [
        {"a": "1", "b": 7},
        {"a": "2", "b": None},
    ]
    assert "delimeter" in problem(api.post("/datasets?delimeter=;", content=TABLE), 422)["detail"]


def test_a_list_comes_in_pages(api):
    ids = [api.upload(TABLE, name="paged")["id"] for _ in range(5)]
    first = api.read("/datasets", name="paged", limit=3)
    rest = api.read("/datasets", name="paged", limit=2, cursor=first["next_cursor"])
    assert [item["id"] for item in first["items"] + rest["items"]] == ids[::-1]
    assert rest["next_cursor"] is None


def test_a_files_name_is_only_a_label(server, api):
    dataset = body(api.post("/datasets", files={"file": ("../outside.csv", TABLE)}), 201)
    assert dataset["name"] == "../outside.csv"
    assert list(server.folder.rglob("outside*")) == []


class CreatesFileWhenUnpickled:
    """An object whose pickle shows whether anything has loaded it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return (open, (str(self.path), "w"))


def truncated_parquet():
    whole = io.BytesIO()
    pd.DataFrame({"x": range(500)}).to_parquet(whole)
    return whole.getvalue()[:-40]


@pytest.mark.parametrize(
    ("request_fields", "status", "words"),
    [
        ({"content": b""}, 422, "empty"),
        ({"content": b"a,b\n"}, 422, "no rows"),
        ({"content": b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj"}, 415, "PDF"),
        ({"content": truncated_parquet()}, 422, "Parquet"),
        ({"content": gzip.compress(TABLE.encode())[:-20]}, 422, "gzip"),
        ({"files": {"table": TABLE}}, 422, "`file`"),
        ({"files": [("file", TABLE), ("file", TABLE)]}, 422, "twice"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        (
            {
                "content": b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\na,b\n1,2\n',
                "headers": {"Content-Type": "multipart/form-data; boundary=b"},
            },
            400,
            "malformed",
        ),
    ],
)
def test_a_bad_upload_names_its_cause_and_leaves_nothing(
    server, api, request_fields, status, words
):
    before = files(server), api.read("/datasets")
    assert words in problem(api.post("/datasets", **request_fields), status)["detail"]
    assert (files(server), api.read("/datasets")) == before


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_refused_unread(api, tmp_path, protocol):
    content = pickle.dumps(CreatesFileWhenUnpickled(tmp_path / "unpickled"), protocol)
    assert "pickle" in problem(api.post("/datasets", content=content), 415)["detail"]
    assert not (tmp_path / "unpickled").exists()


def test_a_dropped_upload_leaves_nothing(server, api):
    before = files(server)
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(
            b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\na,b\n1,2\n"
        )
        eventually(lambda: files(server) != before)
    eventually(lambda: files(server) == before)
    assert "Traceback" not in server.output


def test_a_client_that_has_half_closed_still_gets_a_quick_response(server):
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("reference", ["ds_0", "%00", "a%2Fb", "é" * 3000])
@pytest.mark.parametrize("kind", ["datasets", "jobs", "models"])
def test_odd_references_are_simply_not_found(api, kind, reference):
    assert len(problem(api.get(f"/{kind}/{reference}"), 404)["detail"]) < 300
