"""Many clients doing everything at once on SQLite. For the long form:

python -m tests.operating.soak --clients 32 --seconds 120
"""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.api import Api
from tests.support.processes import serve
from tests.support.tables import homes

SAMPLES = 8


def run_soak(server, clients, seconds):
    """Return the answers by status, and the server's total memory in MB as time passed."""
    statuses = []
    deadline = time.monotonic() + seconds
    table = homes(500).to_csv(index=False)
    rows = homes(5).to_dict("records")

    def client():
        with Api(server.url) as api:
            api.event_hooks["response"].append(lambda answer: statuses.append(answer.status_code))
            while time.monotonic() < deadline:
                dataset = api.upload(table)
                job = api.submit(dataset, "rent", name="soak")
                while api.read(f"/jobs/{job['id']}", wait=0.5)["status"] in ("queued", "running"):
                    api.history(job)
                job = api.wait(job)
                for _ in range(20):
                    assert api.predict(job, rows)["model_id"] == job["model_id"]
                api.predict_file(job, table)
                api.delete(f"/datasets/{dataset['id']}").raise_for_status()
                api.delete(f"/models/{job['model_id']}").raise_for_status()

    memory = []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        for _ in range(SAMPLES):
            time.sleep(seconds / SAMPLES)
            processes = (psutil.Process(server.process.pid), *server.descendants())
            memory.append(sum(process.memory_info().rss for process in processes) // 10**6)
        for finished in running:
            finished.result()
    return Counter(statuses), memory


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, serve(folder) as server:
        statuses, memory = run_soak(server, options.clients, options.seconds)
    print(f"Answers by status: {dict(statuses)}\nMB in all processes, over time: {memory}")
