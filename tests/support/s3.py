"""A real S3-compatible server on loopback: SeaweedFS."""

import json
import subprocess
from contextlib import contextmanager, suppress

import s3fs

from tests.support.postgres import free_port
from tests.support.processes import eventually

KEY, SECRET = "gradfit-tests", "a-secret-for-loopback"


@contextmanager
def seaweed(folder):
    """Gives the variables that point gradfit at a new bucket, and a client for looking into it."""
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    command = ["weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [
        "-s3.config=s3.json",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    client = s3fs.S3FileSystem(
        key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False
    )

    def accepts_files():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(Exception):
            client.makedirs("gradfit", exist_ok=True)
            client.pipe_file("gradfit/probe", b"probe")
            return True

    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        eventually(accepts_files, timeout=90)
        variables = {
            "storage_url": "s3://gradfit/store",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield variables, client
    finally:
        process.kill()
        process.wait()
