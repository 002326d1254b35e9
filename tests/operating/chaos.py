"""Many jobs, with processes killed at random. For the long form:

python -m tests.operating.chaos --jobs 200 --kills 20 [--postgres]
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import nullcontext, suppress

import psutil

from tests.support.postgres import Postgres
from tests.support.processes import eventually, serve
from tests.support.tables import homes

EPOCHS = 400


def run_chaos(folder, database_url, jobs, kills, seed=0):
    rng = random.Random(seed)
    with serve(folder, database_url=database_url, checkpoint_interval=0.1) as server:
        api = server.api
        dataset = api.upload(homes())
        training = {"optimizer": "sgd", "epochs": EPOCHS, "batch_size": 40}
        submitted = [api.submit(dataset, "rent", training=training) for _ in range(jobs)]
        victims = (["child", "worker", "everything", "child", "api"] * kills)[:kills]
        rng.shuffle(victims)
        for number, victim in enumerate(victims):
            due = (number + 0.5) * jobs / (kills + 1)
            eventually(lambda due=due: len(api.read("/models", limit=1000)["items"]) >= due, 300)
            time.sleep(rng.uniform(0, 0.3))
            kill(server, victim, rng)

        ended = [api.wait(job) for job in submitted]
        histories = [api.history(job) for job in ended]
        assert [item["epoch"] for item in histories[0]] == list(range(1, EPOCHS + 1))
        assert all(history == histories[0] for history in histories)
        models = api.read("/models", limit=1000)["items"]
        assert sorted(model["id"] for model in models) == sorted(job["model_id"] for job in ended)
        assert sorted(model["version"] for model in models) == list(range(1, jobs + 1))
        assert len({api.predict_file(job, homes(1))["predictions"][0] for job in ended}) == 1
        eventually(lambda: len(list(server.data_dir.glob("files/*/*"))) == jobs + 1)
        return Counter(job["attempts"] for job in ended)


def kill(server, victim, rng):
    if victim in ("child", "worker"):
        candidates = server.trainers() if victim == "child" else server.workers()
        with suppress(psutil.NoSuchProcess, IndexError):
            rng.choice(candidates).kill()
        return
    if victim == "everything":
        server.kill()
    else:
        server.process.kill()
        server.process.wait()
    server.start().ready()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() if options.postgres else nullcontext() as postgres,
    ):
        url = postgres and postgres.new_database()
        attempts = run_chaos(folder, url, options.jobs, options.kills, options.seed)
    print(f"{options.jobs} whole models. Jobs by attempts: {dict(sorted(attempts.items()))}")
