"""Stored work opens whole in a later version, and from a backup."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.operating.stores import readings
from tests.support.processes import serve
from tests.support.requirements import require
from tests.support.tables import homes

HERE = Path(__file__).parent


def assert_contains(found, expected, place=()):
    """Later versions may add fields, and other processors round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(found[key], value, (*place, key))
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_contains(*pair, (*place, index))
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4), place
    else:
        assert found == expected, place


@pytest.mark.parametrize("store", sorted(HERE.glob("stores/*.tar.xz")), ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_its_queued_job_runs(store, tmp_path):
    with tarfile.open(store) as archive:
        archive.extractall(tmp_path / "data", filter="data")
    with serve(tmp_path, worker_slots=1) as server:
        assert_contains(
            readings(server.api), json.loads((tmp_path / "data/readings.json").read_text())
        )
        server.api.wait(*server.api.read("/jobs", name="queued")["items"])


def test_the_documented_backup_of_a_running_service_restores(server, api, tmp_path, request):
    dataset = api.upload(homes())
    job = api.train(dataset, "rent")
    restored_url = None
    if server.database_url:
        postgres = request.getfixturevalue("postgres")
        dump = postgres.run("pg_dump", "--no-owner", "--format=custom", server.database_url)
        shutil.copytree(server.data_dir / "files", tmp_path / "backup/files")
        restored_url = postgres.new_database()
        postgres.run("pg_restore", "--no-owner", "-d", restored_url, input=dump)
    else:
        require(shutil.which("sqlite3"), "sqlite3 is not installed")
        page = (HERE.parents[1] / "docs/deployment.md").read_text()
        (tmp_path / "gradfit-data").symlink_to(server.data_dir)
        subprocess.run(
            ["sh", "-ec", re.search(r"mkdir backup.*?(?=```)", page, re.DOTALL)[0]],
            cwd=tmp_path,
            check=True,
        )

    with serve(
        tmp_path, data_dir=tmp_path / "backup", database_url=restored_url, worker_slots=1
    ) as copy:
        assert (copy.api.job(job), copy.api.history(job)) == (job, api.history(job))
        assert copy.api.predict_file(job, homes()) == api.predict_file(job, homes())
        assert copy.api.train(dataset, "rent")["metrics"] == job["metrics"]
