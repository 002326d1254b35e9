"""Jobs through the API: submission, progress, cancellation and lists."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import body, problem, warning
from tests.support.processes import eventually
from tests.support.tables import ENDLESS, homes


@pytest.fixture(scope="module")
def dataset(api):
    table = homes()
    extras = {"grade": table.index % 3, "day": "2024-01-13", "gappy": [None, 1, 2, 3] * 50}
    return api.upload(table.assign(**extras), name="homes 2024.csv")


def cancel(api, job):
    return body(api.post(f"/jobs/{job['id']}/cancel"))


def test_a_job_from_submission_to_its_model(api, dataset):
    response = api.request_job(dataset, "rent")
    queued = body(response, 202)
    assert (queued["status"], queued["metrics"], queued["name"]) == (
        "queued",
        None,
        "homes-2024-rent",
    )
    assert queued["config"]["model"]["l2"] == "auto"
    job = api.read(response.headers["location"], wait=60)
    assert (job["status"], job["device"], job["attempts"], job["error"]) == (
        "succeeded",
        "cpu",
        1,
        None,
    )
    assert job["created_at"] < job["started_at"] < job["finished_at"]
    assert job["config"]["model"]["l2"] > 0
    assert job["outcome"] == {
        "training_rows": 200,
        "validation_rows": 40,
        "validated_by": "random",
        "validation_summary": "Validated on 40 rows that were held out at random.",
        "best_epoch": None,
        "comparison": None,
    }
    assert job["metrics"]["validation"]["rmse"] < 40
    assert job["metrics"]["baseline"]["validation"]["rmse"] > 300
    assert api.model(job)["metrics"] == job["metrics"]
    assert api.history(job)[-1]["validation_loss"] == pytest.approx(
        job["metrics"]["validation"]["mse"]
    )


def test_a_classifiers_metrics_survive_the_database(api, dataset):
    job = api.train(dataset, "district")
    assert job["metrics"] == api.model(job)["metrics"]
    assert sum(map(sum, job["metrics"]["validation"]["confusion_matrix"])) == 40
    assert [scores["label"] for scores in job["metrics"]["train"]["per_class"]] == [
        "centre",
        "north",
        "south",
    ]


def test_history_grows_while_a_job_runs_and_stays_when_it_is_cancelled(api, dataset):
    job = api.submit(dataset, "rent", **ENDLESS)
    early = eventually(lambda: api.history(job))
    eventually(lambda: api.job(job)["progress"]["epoch"] > len(early))
    assert api.read(f"/jobs/{job['id']}", wait=0.05)["status"] == "running"
    assert api.read("/workers")["items"][0]["jobs"] == [job["id"]]
    problem(api.get(f"/jobs/{job['id']}/history?per=step"), 422, "steps_not_recorded")
    problem(api.delete(f"/datasets/{dataset['id']}"), 409, "dataset_in_use")
    problem(api.delete(f"/jobs/{job['id']}"), 409, "job_active")

    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(api.wait, job, "cancelled")
        cancelled = cancel(api, job)
        assert waiter.result() == cancelled == cancel(api, job)
    assert cancelled["model_id"] is None
    assert api.history(job)[: len(early)] == early
    assert len(api.history(job)) == cancelled["progress"]["epoch"]


def test_cancelling_frees_slots_and_a_queued_job_never_starts(api, dataset):
    running = [api.submit(dataset, "rent", **ENDLESS)]
    api.train(dataset, "rent")  # does not wait behind the long one
    running.append(api.submit(dataset, "rent", **ENDLESS))
    eventually(lambda: all(api.job(job)["status"] == "running" for job in running))
    dropped, waiting = api.submit(dataset, "rent"), api.submit(dataset, "rent")
    assert api.read(f"/jobs/{waiting['id']}", wait=0.5)["status"] == "queued"
    for job in (dropped, *running):
        cancel(api, job)
    api.wait(waiting)
    assert (api.job(dropped)["status"], api.job(dropped)["started_at"]) == ("cancelled", None)
    problem(api.post(f"/jobs/{waiting['id']}/cancel"), 409, "job_finished")


def test_a_time_limit(api, dataset):
    job = api.wait(api.submit(dataset, "rent", time_limit=0.5, **ENDLESS), "failed")
    assert (job["error"]["code"], job["attempts"]) == ("time_limit", 1)


def test_lists_filter_and_page(api):
    dataset = api.upload(homes())
    good = [api.train(dataset, "rent", name="listed") for _ in range(3)]
    bad = api.wait(
        api.submit(dataset, "rent", training={"optimizer": "sgd", "learning_rate": 99}), "failed"
    )
    assert api.read("/jobs", dataset_id=dataset["id"])["items"] == [bad, *good[::-1]]
    assert api.read("/jobs", dataset_id=dataset["id"], status="failed")["items"] == [bad]
    cursor = api.read("/jobs", name="listed", limit=2)["next_cursor"]
    assert api.read("/jobs", name="listed", cursor=cursor) == {
        "items": good[:1],
        "next_cursor": None,
    }


def test_a_deleted_job_leaves_its_model(api, dataset):
    job = api.train(dataset, "rent")
    assert api.delete(f"/jobs/{job['id']}").status_code == 204
    problem(api.get(f"/jobs/{job['id']}/history"), 404, "job_not_found")
    assert api.model(job)["metrics"] == job["metrics"]


def test_a_repeated_idempotency_key_makes_one_job(api, dataset):
    def submit(target):
        request = {"dataset_id": dataset["id"], "target": target, "name": "once"}
        return api.post("/jobs", json=request, headers={"Idempotency-Key": "order 7"})

    with ThreadPoolExecutor(8) as pool:
        assert len({body(answer, 202)["id"] for answer in pool.map(submit, ["rent"] * 8)}) == 1
    (job,) = api.read("/jobs", name="once")["items"]
    api.wait(job)
    problem(submit("area"), 422, "idempotency_key_reused")


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"target": "Rnet"}, "unknown_column", "nearest names are 'rent'"),
        ({"features": ["aera"]}, "unknown_column", "'area'"),
        ({"exclude": ["zzz"]}, "unknown_column", "exclude"),
        ({"features": ["rent"]}, "target_in_features", "'rent'"),
        ({"features": ["area"], "exclude": ["area"]}, "no_features", "No column"),
        ({"target": "grade"}, "ambiguous_task", '"task"'),
        ({"target": "day"}, "invalid_target", "dates"),
        ({"target": "district", "task": "regression"}, "invalid_target", "needs numbers"),
        ({"target": "district", "class_weight": {"east": 2}}, "unknown_class", "'north'"),
        (
            {"class_weight": "balanced", "task": "regression"},
            "conflicting_settings",
            "class_weight",
        ),
        ({"sample_weight": "gappy"}, "invalid_weights", "'gappy'"),
        ({"validation": {"fraction": 0.999}}, "conflicting_settings", "none of the 200"),
        ({"model": {"l1": 1}, "training": {"optimizer": "lbfgs"}}, "conflicting_settings", "l1"),
        ({"training": {"device": "mps"}}, "device_unavailable", "mps"),
        ({"training": {"epocs": 5}}, "invalid_request", "training.epocs: is not a known field"),
        ({"training": {"epochs": 10**7}}, "invalid_request", "1000000"),
        ({"model": {"type": "mlp", "hidden": [10**6]}}, "invalid_request", "4096"),
        ({"model": {"l2": -1}}, "invalid_request", "model.l2: Input should be greater"),
        ({"name": "a/b"}, "invalid_request", "name"),
    ],
)
def test_a_bad_job_is_refused_at_submission(api, dataset, settings, code, words):
    before = api.read("/jobs", limit=1)["items"]
    refusal = problem(api.request_job(dataset, **{"target": "rent", **settings}), 422, code)
    assert words in refusal["detail"]
    assert api.read("/jobs", limit=1)["items"] == before


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", 400),
        (b'{"target": NaN}', 400),
        (b'{"target": "\\ud800"}', 400),
        (b"[" * 5000, 400),
        (b"[1]", 422),
        (b'{"dataset_id": "\\u0000", "target": "y"}', 404),
        (b" " * 2**22 + b"{}", 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bodies_are_strict_and_bounded(api, content, status):
    problem(api.post("/jobs", content=content), status)


def test_a_setting_without_effect_is_pointed_out(api, dataset):
    job = api.train(dataset, "rent", training={"learning_rate": 0.5})
    assert "learning_rate" in warning(job, "unused_setting")
    assert job["config"]["training"]["learning_rate"] is None


def test_a_model_past_the_size_limit_fails_clearly(api, dataset):
    job = api.submit(dataset, "rent", model={"type": "mlp", "hidden": [4096] * 16})
    assert api.wait(job, "failed")["error"]["code"] == "model_too_large"


def test_four_jobs_while_eight_clients_poll(api, dataset):
    training = {"optimizer": "sgd", "epochs": 1500}
    jobs = [api.submit(dataset, "rent", training=training) for _ in range(4)]

    def poll(job):
        def finished():
            ended = api.job(job)["status"] == "succeeded"
            epochs = [item["epoch"] for item in api.history(job)]
            assert epochs == list(range(1, len(epochs) + 1))
            return ended and len(epochs)

        return eventually(finished, timeout=200)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(poll, jobs * 2)) == [1500] * 8
