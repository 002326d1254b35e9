import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.operating.stores import JOBS, example_table, readings
from tests.support.processes import serve

with tempfile.TemporaryDirectory() as folder:
    with serve(folder) as server:
        dataset = server.api.upload(example_table(), name="homes.csv")
        for name, job in JOBS.items():
            server.api.train(dataset, name=name, **job)
        server.api.put("/models/linear/aliases/production", json={"version": 1})
        (server.data_dir / "readings.json").write_text(json.dumps(readings(server.api)))
    with serve(folder, "--no-worker") as server:
        server.api.submit(dataset, "area", name="queued")
    with closing(sqlite3.connect(server.data_dir / "gradfit.db")) as database:
        database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    with tarfile.open(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"), "x:xz") as archive:
        for part in ("gradfit.db", "files", "readings.json"):
            archive.add(server.data_dir / part, part)
