"""Searches through the API, and their sampler."""

import numpy as np
import pandas as pd
import pytest

from models.spec.search import Choices, Range
from service.db.tables import Trial
from service.searches import sampler
from tests.support.api import body, problem
from tests.support.processes import eventually
from tests.support.tables import ENDLESS, homes

PENALTIES = {"model.l2": {"low": 1e-4, "high": 100, "log": True}}
ONCE = {"validation": {"fraction": 0.25}}


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(homes())


def test_the_best_trial_alone_is_registered_and_learns_from_all_rows(api, dataset):
    request = {"name": "searched", "space": PENALTIES, "budget": {"trials": 8}}
    search = api.wait_for_search(api.search(dataset, "rent", **request))
    board = search["leaderboard"]
    assert sorted(trial["number"] for trial in board) == list(range(1, 9))
    scores = [trial["score"] for trial in board if trial["status"] == "succeeded"]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1]

    best = api.job({"id": board[0]["job_id"]})
    assert (best["model_id"], best["search_id"]) == (None, search["id"])
    assert best["metrics"]["validation"]["rmse"] == scores[0]
    assert best["outcome"]["validation_rows"] == 160
    assert api.history(best)
    assert len(api.read("/jobs", search_id=search["id"])["items"]) == 9

    assert [m["id"] for m in api.read("/models", name="searched")["items"]] == [search["model_id"]]
    winner = api.job({"id": search["job_id"]})
    assert winner["config"]["model"]["l2"] == board[0]["parameters"]["model.l2"]
    assert (winner["outcome"]["training_rows"], winner["outcome"]["validation_rows"]) == (200, 40)
    assert search["estimate"] == winner["metrics"]["validation"]
    assert [s["id"] for s in api.read("/searches", name="searched")["items"]] == [search["id"]]

    problem(api.post(f"/searches/{search['id']}/cancel"), 409, "search_finished")
    assert api.delete(f"/searches/{search['id']}").status_code == 204
    assert api.read("/jobs", search_id=search["id"])["items"] == [winner]
    problem(api.get(f"/searches/{search['id']}"), 404, "search_not_found")


def test_a_search_is_cancelled_whole_and_holds_its_dataset_till_then(api):
    dataset = api.upload(homes())
    submitted = api.search(dataset, "rent", ENDLESS, space=PENALTIES)
    path = f"/searches/{body(submitted, 202)['id']}"
    eventually(lambda: api.read(path)["status"] == "running")
    problem(api.delete(path), 409, "search_active")
    assert "Search" in problem(api.delete(f"/datasets/{dataset['id']}"), 409)["detail"]
    search = body(api.post(f"{path}/cancel"))
    assert (
        {trial["status"] for trial in search["leaderboard"]} == {search["status"]} == {"cancelled"}
    )
    assert {job["status"] for job in api.read("/jobs", search_id=search["id"])["items"]} == {
        "cancelled"
    }


@pytest.mark.one_database
def test_the_default_space_of_auto_starts_from_auto_and_then_the_default_network(api, dataset):
    job = {"model": {"type": "auto", "l2": "auto"}, "training": {"epochs": 3}, **ONCE}
    search = api.wait_for_search(api.search(dataset, "rent", job, budget={"trials": 4}))
    assert "training.epochs" not in search["space"]
    trials = sorted(search["leaderboard"], key=lambda trial: trial["number"])
    models = [api.job({"id": trial["job_id"]})["config"]["model"] for trial in trials]
    assert [(m["type"], m["members"]) for m in models] == [("linear", None)] + [("mlp", 8)] * 3
    assert api.model(search)["type"] == "linear"


@pytest.mark.one_database
def test_a_small_default_space_is_tried_once_over_a_few_years(api):
    dataset = api.upload(homes().assign(year=[2020, 2021, 2022, 2023, 2024] * 40))
    job = {"model": {"l2": 0.1}, "validation": {"time": "year"}}
    board = api.wait_for_search(api.search(dataset, "rent", job))["leaderboard"]
    tried = sorted(t["parameters"]["preprocessing.scaling"] for t in board if t["job_id"])
    assert tried == ["minmax", "robust", "standard"]


@pytest.mark.one_database
def test_a_poor_trial_is_pruned_and_a_broken_one_is_passed_over(api, dataset):
    rates = [0.1, 0.2, 0.15, 0.25, 0.12, 1e-9, 50]
    job = {"training": {"optimizer": "sgd", "epochs": 600, "batch_size": 2}, **ONCE}
    job["training"] |= {"early_stopping": {"patience": 3}}
    space = {"training.learning_rate": {"choices": rates}}
    search = api.wait_for_search(api.search(dataset, "rent", job, space=space, metric="r2"))
    by_rate = {t["parameters"]["training.learning_rate"]: t for t in search["leaderboard"]}
    assert sorted(by_rate) == sorted(rates)
    assert by_rate[1e-9]["status"] == "pruned"
    assert api.job({"id": by_rate[1e-9]["job_id"]})["progress"]["epoch"] < 600
    assert by_rate[50]["error"]["code"] == "diverged"
    assert search["leaderboard"][0]["score"] == max(t["score"] or 0 for t in by_rate.values())
    assert api.model(search)["config"]["training"]["early_stopping"] is False


@pytest.mark.one_database
def test_a_budget_in_seconds_drops_the_trials_that_run_past_it(api, dataset):
    space = {"training.epochs": {"choices": [5, 10**6]}}
    job = {"training": {"optimizer": "sgd", "batch_size": 8}}
    search = api.wait_for_search(
        api.search(dataset, "rent", job, space=space, budget={"seconds": 0.5})
    )
    assert [trial["status"] for trial in search["leaderboard"]] == ["succeeded", "cancelled"]


@pytest.mark.one_database
def test_a_search_with_no_good_trial_fails_with_the_cause(api, dataset):
    job = {"training": {"optimizer": "lbfgs"}}
    space = {"model.l1": {"low": 1, "high": 2}}
    search = api.wait_for_search(api.search(dataset, "rent", job, space=space), "failed")
    assert search["error"]["code"] == "no_trial_succeeded"
    assert "smooth objective" in search["error"]["detail"]


@pytest.mark.one_database
def test_on_noise_the_leaderboard_is_optimistic_and_the_estimate_is_not(api):
    random = np.random.default_rng(0)
    leads = []
    for _ in range(4):
        noise = pd.DataFrame(random.normal(size=(100, 10))).add_prefix("x")
        space = {"features": {"choices": [[name] for name in noise]}}
        dataset = api.upload(noise.assign(y=random.random(100) < 0.5))
        search = api.wait_for_search(api.search(dataset, "y", ONCE, space=space, metric="roc_auc"))
        leads.append((search["leaderboard"][0]["score"], search["estimate"]["roc_auc"]))
    best, estimate = np.mean(leads, axis=0)
    assert best > 0.65
    assert estimate < 0.6


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"space": {"seed": {"choices": [1]}}}, "invalid_space", "cannot be searched"),
        ({"space": {"model.dropout": {"low": 0, "high": 2}}}, "invalid_space", "less than 1"),
        ({"space": {"model.l2": {"low": 0, "high": 1, "log": True}}}, "invalid_request", "above 0"),
        ({"space": {"training.shuffle": {"low": 0, "high": 1}}}, "invalid_space", "boolean"),
        ({"metric": "accuracy"}, "invalid_metric", "regression"),
        ({"budget": {"trials": 1001}}, "invalid_request", "budget.trials"),
        ({"job": {"features": ["aera"]}}, "unknown_column", "area"),
    ],
)
def test_a_search_is_checked_as_it_is_submitted(api, dataset, request_, code, words):
    assert words in problem(api.search(dataset, "rent", **request_), 422, code)["detail"]


def test_proposals_gather_where_the_scores_are_good():
    space = {
        "training.epochs": Range(low=1, high=1000),
        "model.hidden": Choices(choices=[[1], [2]]),
    }
    trials = []
    for _ in range(30):
        point = sampler.propose(space, "r2", trials, seed=0)
        score = -abs(point["training.epochs"] - 700) - 300 * point["model.hidden"][0]
        trials.append(Trial(parameters=point, status="succeeded", score=score))
    late = [trial.parameters for trial in trials[-10:]]
    assert all(isinstance(point["training.epochs"], int) for point in late)
    assert np.median([abs(point["training.epochs"] - 700) for point in late]) < 120
    assert np.mean([point["model.hidden"] == [1] for point in late]) > 0.6
