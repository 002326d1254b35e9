"""Processes that are killed or stopped in the middle of a job."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.operating.faults import (
    LONG,
    assert_same_as_undisturbed,
    trainer_of,
    undisturbed_history,
    wait_for_progress,
)
from tests.support.api import problem
from tests.support.processes import all_end_soon, eventually, is_gone, serve
from tests.support.tables import ENDLESS, homes

# Postgres meets its faults in test_chaos.py and test_cluster.py.
pytestmark = pytest.mark.one_database


@pytest.fixture(scope="module")
def victim(new_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("victim")
    with serve(folder, database_url=new_database(), checkpoint_interval=0.1) as server:
        yield server


@pytest.fixture(scope="module")
def dataset(victim):
    return victim.api.upload(homes())


@pytest.fixture(scope="module")
def undisturbed(victim):
    return undisturbed_history(victim.api)


def test_a_job_resumes_after_its_process_and_then_its_worker_is_killed(
    victim, dataset, undisturbed
):
    job = victim.api.submit(dataset, "rent", **LONG)
    reached = wait_for_progress(victim.api, job)["progress"]["epoch"]
    trainer_of(victim, job).kill()
    eventually(lambda: victim.api.job(job)["attempts"] == 2)
    wait_for_progress(victim.api, job, beyond=reached)
    orphans = victim.trainers()
    victim.workers()[0].kill()

    assert assert_same_as_undisturbed(victim.api, job, undisturbed)["attempts"] == 3
    resumptions = [line for line in victim.log() if line["event"] == "job resumes"]
    assert [line["job_id"] for line in resumptions] == [job["id"]] * 2
    assert 0 < resumptions[0]["epoch"] < resumptions[1]["epoch"]
    assert all(map(is_gone, orphans))
    eventually(lambda: not list(victim.data_dir.glob("files/checkpoints/*")))


@pytest.mark.parametrize(("number", "attempts"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)])
def test_all_that_was_acknowledged_survives_a_restart(
    victim, dataset, undisturbed, number, attempts
):
    api = victim.api
    row = [{"area": 70, "district": "north", "rooms": 2}]
    finished = api.train(dataset, "rent")
    prediction = api.predict(finished, row)
    job = api.submit(dataset, "rent", **LONG)
    wait_for_progress(api, job)
    last_upload = api.upload(homes(7))
    family = victim.descendants()
    working = victim.working_processes()
    if number == signal.SIGKILL:
        victim.kill()
    else:
        assert victim.stop(number) == 0
        assert all(map(is_gone, working))
        assert all_end_soon(family)

    victim.start().ready()
    assert api.predict(finished, row) == prediction
    assert len(api.read(f"/datasets/{last_upload['id']}/rows")["rows"]) == 7
    assert assert_same_as_undisturbed(api, job, undisturbed)["attempts"] == attempts
    assert len(api.read("/workers")["items"]) == 1
    assert len(list(victim.data_dir.glob("scratch/*_*"))) == 2


def test_a_search_goes_on_after_its_worker_is_killed(victim, dataset):
    api = victim.api
    space = {"model.l2": {"low": 0.01, "high": 1}}
    job = {"training": {"optimizer": "sgd", "epochs": 150, "batch_size": 8}}
    submitted = api.search(dataset, "rent", job, name="hardy", space=space, budget={"trials": 5})
    running = partial(api.read, "/jobs", search_id=submitted.json()["id"], status="running")
    eventually(lambda: any(job["progress"]["fit"] == 1 for job in running()["items"]))
    victim.workers()[0].kill()
    search = api.wait_for_search(submitted)
    jobs = api.read("/jobs", search_id=search["id"])["items"]
    assert (len(search["leaderboard"]), len(jobs)) == (5, 6)
    assert max(job["attempts"] for job in jobs) == 2
    assert [model["id"] for model in api.read("/models", name="hardy")["items"]] == [
        search["model_id"]
    ]


def test_a_job_that_keeps_dying_fails_and_harms_no_neighbour(victim, dataset):
    api = victim.api
    neighbour, doomed = (api.submit(dataset, "rent", **ENDLESS) for _ in range(2))
    for attempt in (1, 2, 3):
        eventually(lambda attempt=attempt: api.job(doomed)["attempts"] == attempt)
        wait_for_progress(api, doomed, beyond=api.job(doomed)["progress"]["epoch"] - 29)
        trainer_of(victim, doomed).kill()
    error = api.wait(doomed, "failed")["error"]
    assert error["code"] == "crashed"
    assert "3 times" in error["detail"]
    assert "SIGKILL" in error["detail"]
    assert (api.job(neighbour)["status"], api.job(neighbour)["attempts"]) == ("running", 1)
    api.post(f"/jobs/{neighbour['id']}/cancel")


def test_a_job_cancelled_in_mid_epoch_leaves_its_process_warm(victim):
    training = {"optimizer": "sgd", "batch_size": 1, "epochs": 1}
    job = victim.api.submit(victim.api.upload(homes(300_000)), "rent", training=training)
    eventually(
        lambda: any(line.get("pid") and line["job_id"] == job["id"] for line in victim.log())
    )
    trainer = trainer_of(victim, job)
    busy_since = trainer.cpu_times().user
    eventually(lambda: trainer.cpu_times().user > busy_since + 2)
    victim.api.post(f"/jobs/{job['id']}/cancel")
    eventually(lambda: trainer.cpu_percent(interval=0.3) == 0)
    assert not is_gone(trainer)


def test_a_cancelled_job_that_does_not_answer_is_killed(victim, dataset):
    job = victim.api.submit(dataset, "rent", training={"optimizer": "sgd", "epochs": 10**6})
    wait_for_progress(victim.api, job)
    stuck = trainer_of(victim, job)
    # Holding SQLite's write lock here makes sure that the child is not frozen while it holds it.
    with victim.write_lock():
        stuck.suspend()
    victim.api.post(f"/jobs/{job['id']}/cancel")
    eventually(lambda: is_gone(stuck))
    assert victim.api.train(dataset, "rent")["attempts"] == 1


def test_a_job_outlives_the_fork_server(victim, dataset, undisturbed):
    job = victim.api.submit(dataset, "rent", **LONG)
    wait_for_progress(victim.api, job)
    orphan = trainer_of(victim, job)
    neighbours = [child for child in victim.trainers() if child != orphan]
    orphan.parent().kill()
    for neighbour in neighbours:
        neighbour.kill()
    assert victim.api.train(dataset, "rent")["attempts"] == 1
    assert assert_same_as_undisturbed(victim.api, job, undisturbed)["attempts"] == 1
    orphan.kill()


def test_dead_idle_children_cost_nothing(victim, dataset):
    children = victim.descendants("multiprocessing.forkserver")
    for child in children:
        child.kill()
    eventually(lambda: all(map(is_gone, children)))
    assert victim.api.train(victim.api.upload(homes()), "rent")["attempts"] == 1


def test_a_parser_that_dies_fails_only_its_upload(victim):
    (parser,) = victim.pool_processes()
    parser.suspend()
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(victim.api.post, "/datasets", content="a,b\n1,2\n")
        eventually(
            lambda: [p for p in victim.data_dir.glob("scratch/api_*/*/upload") if p.stat().st_size]
        )
        assert victim.api.upload(homes())["rows"] == 200
        parser.kill()
        problem(upload.result(), 422, "processing_crashed")
    assert victim.api.upload(homes())["rows"] == 200


def test_killing_the_api_alone_leaves_no_process(victim):
    family = victim.descendants()
    victim.process.kill()
    victim.process.wait()
    eventually(lambda: all(map(is_gone, family)))
