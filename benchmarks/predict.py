"""Predictions a second, with 20 features and one server process."""

import asyncio
import math
import re
import statistics
import time
from pathlib import Path

import orjson
import uvloop

from benchmarks.common import baseline_server, spread, write_table
from tests.support.api import Api
from tests.support.processes import serve

CONNECTIONS = 16
SECONDS = 2
REPEATS = 3


async def requests_a_second(api: Api, path: str, body: bytes) -> float:
    """On bare sockets, since httpx is slower than the servers that it would be measuring."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    started = time.perf_counter()

    async def keep_asking() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
        answered = 0
        while time.perf_counter() - started < SECONDS:
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200"), headers
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            answered += 1
        writer.close()
        return answered

    counts = await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))
    return sum(counts) / (time.perf_counter() - started)


def run(folder: Path) -> None:
    row = write_table(path := folder / "table.csv", 2000, 20)
    with serve(folder) as server, baseline_server() as baseline:
        dataset = server.api.upload(path)
        linear = server.api.train(dataset, "y")
        network = server.api.train(dataset, "y", model={"type": "mlp"})
        baseline.post("/train", content=path.read_bytes()).raise_for_status()
        theirs = baseline.post("/predict", json={"rows": [row]}).json()["predictions"]
        assert math.isclose(
            *theirs, *server.api.predict(linear, [row])["predictions"], abs_tol=1e-9
        )

        ways = {
            "gradfit, linear": (server.api, "/predict", linear),
            "gradfit, default mlp": (server.api, "/predict", network),
            "FastAPI + pandas + scikit-learn": (baseline, "/predict", linear),
            "a constant FastAPI route": (baseline, "/constant", linear),
        }
        for rows in (1, 1000):
            rates: dict[str, list[float]] = {
                name: [] for name in ways if rows == 1 or "constant" not in name
            }
            for _ in range(REPEATS):
                for name, measured in rates.items():
                    api, route, job = ways[name]
                    body = orjson.dumps({"model": job["model_id"], "rows": [row] * rows})
                    measured.append(rows * uvloop.run(requests_a_second(api, route, body)))
            print(f"  {rows:,} a request, {CONNECTIONS} connections")
            ours = statistics.median(rates["gradfit, linear"])
            for name, measured in rates.items():
                ratio = ours / statistics.median(measured)
                print(f"    {name:36}{spread(measured, ',.0f'):36}gradfit's linear is {ratio:.2f}×")
