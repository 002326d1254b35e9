"""A throwaway Postgres on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

PASSWORD = "not-for-the-logs"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_postgres():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), shutil.which("pg_ctl")]
    return next((Path(program).resolve().parent for program in found if program), None)


class Postgres:
    """A running Postgres server in a temporary folder, which is removed on exit."""

    def __init__(self):
        self._programs = find_postgres()
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="gradfit-postgres-"))
        self._names = (f"gradfit_{number}" for number in itertools.count())
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self.run("initdb", "-D", "data", "-U", "gradfit", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def run(self, program, *arguments, **options):
        command = [self._programs / program, *arguments]
        return subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, capture_output=True, **options
        ).stdout

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self.run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def crash(self):
        self.run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def url(self, name):
        return f"postgresql://gradfit:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = next(self._names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)
