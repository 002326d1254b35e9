"""What a user is told by default: the positive class, refusals, a search's winner, and plots."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from models.data.positive_class import default_positive_class
from models.data.schema import Column
from models.evaluation.metrics import Metrics, RegressionScores, SplitScores
from service.searches.selection import TrialResult, choose_winner
from tests.support.api import body, problem
from tests.support.tables import homes

pytestmark = pytest.mark.one_database

UNPENALISED = {"type": "linear", "l2": 0}


def payments(rare="fraud", common="legit", rows=400):
    """A table in which the rare class grows likelier with the amount."""
    random = np.random.default_rng(0)
    amount = random.normal(size=rows).round(3)
    is_rare = 2 * amount + random.logistic(size=rows) > 3
    return pd.DataFrame({"amount": amount, "y": np.where(is_rare, rare, common)})


@pytest.fixture(scope="module")
def fraud(api):
    return api.upload(payments())


@pytest.fixture(scope="module")
def fraud_job(api, fraud):
    return api.train(fraud, "y", model=UNPENALISED)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        (True, False),
        (1, 0),
        (1, -1),
        ("+1", "-1"),
        ("Positive", "Negative"),
        ("pos", "neg"),
        ("tested_positive", "tested_negative"),
        ("HIV-positive", "HIV-negative"),
        ("ja", "nee"),
        ("Sí", "No"),
        ("да", "нет"),
        ("+", "-"),
        ("yes", "unknown"),
    ],
)
def test_a_label_that_says_yes_is_positive_however_common(yes, no):
    column = Column(name="y", type="category")
    assert default_positive_class({yes: 90, no: 10}, column) == yes
    assert default_positive_class({yes: 10, no: 90}, column) == yes


@pytest.mark.parametrize(
    "labels", [("fraud", "legit"), (1, 2), ("F", "M"), ("X", "Y"), ("N", "S"), ("on time", "late")]
)
def test_of_labels_that_say_nothing_the_rarer_is_positive(labels):
    column = Column(name="y", type="category")
    for rare, common in (labels, labels[::-1]):
        assert default_positive_class({rare: 10, common: 90}, column) == rare


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        ("nein", "ja", "ja"),
        ("FALSE", "TRUE", True),
        ("N", "Y", "Y"),
        (-1, 1, 1),
        (0, 1, 1),
        (1, 2, 1),
    ],
)
def test_the_positive_class_is_shown_from_the_submission_on(api, rare, common, positive):
    job = api.submit(api.upload(payments(rare, common)), "y")
    ended = api.wait(job)
    model = api.model(ended)
    assert job["config"]["positive_class"] == ended["config"]["positive_class"] == positive
    assert model["positive_class"] == ended["metrics"]["validation"]["positive_class"] == positive
    assert model["classes"] == sorted(model["classes"])


def test_metrics_are_of_the_positive_class(api, fraud, fraud_job):
    path = f"/models/{fraud_job['model_id']}/evaluate"
    evaluated = body(api.post(path, json={"dataset_id": fraud["id"]}))
    for scores in (fraud_job["metrics"]["validation"], evaluated["metrics"]):
        of_fraud, of_legit = scores["per_class"]
        assert scores["positive_class"] == of_fraud["label"] == "fraud"
        for name in ("precision", "recall", "f1"):
            assert scores[name] == pytest.approx(of_fraud[name])
        assert scores["recall"] < of_legit["recall"]
    assert evaluated["baseline"]["recall"] == 0


def test_folds_that_never_predict_a_rare_class_do_not_drag_its_precision_down(api, fraud):
    metrics = api.train(fraud, "y", validation={"folds": 40})["metrics"]
    mean_of_folds = np.mean([fold["precision"] for fold in metrics["folds"]])
    assert mean_of_folds < metrics["validation"]["precision"] - 0.05
    (caught, _), (false_alarms, _) = metrics["validation"]["confusion_matrix"]
    assert metrics["validation"]["precision"] == pytest.approx(caught / (caught + false_alarms))


@pytest.mark.parametrize("family", ["linear", "mlp"])
def test_thresholds_and_explanations_are_of_the_positive_class(api, fraud, family):
    job = api.train(fraud, "y", model={"type": family})
    answer = api.predict_file(job, {"amount": np.linspace(-2, 2, 41)}, threshold=0.2, explain=True)
    assert answer["classes"] == ["fraud", "legit"]
    of_fraud = np.array(answer["probabilities"])[:, 0]
    assert ((of_fraud > 0.2) & (of_fraud < 0.5)).any()
    assert answer["predictions"] == np.where(of_fraud >= 0.2, "fraud", "legit").tolist()
    contributions = [row["amount"] for row in answer["contributions"]]
    assert np.add(answer["base_values"], contributions) == pytest.approx(logit(of_fraud), abs=1e-3)


def test_the_equation_and_the_plots_are_of_the_positive_class(api, fraud, fraud_job):
    model = api.model(fraud_job)
    (amount,) = model["coefficients"]
    low, high = amount["confidence_interval"]
    assert 0 < low < amount["value"] < high
    of_fraud = api.predict(fraud_job, [{"amount": 1}])["probabilities"][0][0]
    assert model["intercept"] + amount["value"] == pytest.approx(logit(of_fraud))

    table = payments()
    landscape = api.read(f"/models/{model['id']}/loss-landscape", start=0.5, stop=1, points=2)
    logits = model["intercept"] + table["amount"]
    losses = np.logaddexp(0, np.where(table["y"] == "fraud", -logits, logits))
    assert landscape["losses"][1] == pytest.approx(losses.mean())
    assert "fraud: AUC" in api.get(f"/models/{model['id']}/plots/roc.svg").text
    assert "Recall of fraud" in api.get(f"/ui/jobs/{fraud_job['id']}").text


def test_a_job_may_name_the_positive_class_and_a_warm_start_keeps_it(api, fraud, fraud_job):
    job = api.train(fraud, "y", model=UNPENALISED, positive_class="Legit")
    assert job["metrics"]["train"]["positive_class"] == "legit"
    assert api.coefficients(job)["amount"] == -api.coefficients(fraud_job)["amount"]

    mostly_fraud = api.upload(payments("legit", "fraud"))
    start = fraud_job["model_id"]
    continued = api.train(mostly_fraud, "y", family=None, warm_start=start)
    assert api.model(continued)["positive_class"] == "fraud"
    changed = api.request_job(fraud, "y", family=None, warm_start=start, positive_class="legit")
    problem(changed, 422, "conflicting_settings")


def test_a_positive_class_must_be_one_of_two(api, fraud):
    unknown = problem(api.request_job(fraud, "y", positive_class="scam"), 422, "unknown_class")
    assert "'fraud'" in unknown["detail"]
    dataset = api.upload(homes())
    for target, label in (("rent", 1), ("district", "north")):
        problem(api.request_job(dataset, target, positive_class=label), 422, "conflicting_settings")
    assert api.train(dataset, "district")["metrics"]["train"]["positive_class"] is None


def test_every_route_of_the_api_refuses_an_unknown_query_parameter(api):
    paths = api.read("/openapi.json")["paths"]
    assert len(paths) > 40
    for template, operations in paths.items():
        path = re.sub(r"\{\w+\}", "x", template.replace("{format}", "svg"))
        for method in operations:
            refused = problem(api.request(method, path, params={"colour": ""}), 422)
            assert "'colour' is not a known query parameter" in refused["detail"], (method, path)


def test_a_parameter_has_one_value_unless_it_is_repeatable(api, fraud_job):
    path = f"/jobs/{fraud_job['id']}"
    assert "wait" in problem(api.get(f"{path}?wait=1&wait=2"), 422)["detail"]
    assert body(api.get(f"{path}?wait=1&wait=1&")) == fraud_job
    answer = api.predict_file(fraud_job, "amount\n1\nnil\nvoid\n", missing=["nil", "void"])
    assert len(answer["predictions"]) == 3


@pytest.mark.parametrize(
    "path", ["/?utm_source=mail", "/docs?x=1", "/openapi.json?v=2", "/ui/static/dashboard.css?v=2"]
)
def test_pages_and_static_files_take_any_query(api, path):
    assert api.get(path).status_code == 200


@pytest.mark.parametrize("values", [{"rows": [{"amount": 1}]}, {"columns": {"amount": [1]}}])
def test_a_query_and_a_json_body_must_agree(api, fraud_job, values):
    model = fraud_job["model_id"]

    def predict(query, **fields):
        return api.post("/predict", params={"model": model, **query}, json=values | fields)

    assert "'other' in the body" in problem(predict({}, model="other"), 422)["detail"]
    assert "threshold" in problem(predict({"threshold": 0.1}, threshold=0.9), 422)["detail"]
    assert body(predict({}))["predictions"] == ["legit"]
    assert body(predict({}, model=model, threshold=0.01))["predictions"] == ["fraud"]
    assert body(predict({"threshold": 0.01}, model=model))["predictions"] == ["fraud"]


@pytest.mark.parametrize(
    "content",
    [
        '[{"model": "Civic", "amount": 1}]',
        '{"model": "Civic", "rows": 2, "amount": 1}',
        '{"model": ["Civic"], "rows": [2], "amount": [1]}',
        '{"rows": [{"model": "Civic", "amount": 1}]}',
    ],
)
def test_a_json_file_may_have_a_column_named_model(api, fraud_job, content):
    assert api.predict_file(fraud_job, content)["predictions"] == ["legit"]


def winner_among(*rmse_by_fold, rows, trials=None):
    """The number of the trial that wins, where the first has the defaults."""
    results = []
    for number, folds in enumerate(rmse_by_fold, start=1):
        scores = RegressionScores(rmse=np.mean(folds), mse=None, mae=None, r2=None, loss=None)
        metrics = Metrics(
            train=scores,
            validation=scores,
            baseline=SplitScores(train=scores),
            folds=[{"rmse": rmse} for rmse in folds],
        )
        results.append(TrialResult(number, scores.rmse, metrics, rows))
    ranked = sorted(results, key=lambda result: result.score)
    return choose_winner(ranked, results[0], "rmse", trials or len(results)).trial


def test_a_lead_counts_by_its_rows_its_folds_and_the_number_of_trials():
    default = np.array([10, 11, 9, 10])
    steady, erratic = 0.95 * default, np.array([11, 12, 5, 9])
    assert winner_among(default, steady, rows=100) == 1
    assert winner_among(default, steady, rows=500) == 2
    assert winner_among(default, steady, rows=500, trials=100) == 1
    assert winner_among(default, erratic, rows=10_000) == 1
    assert winner_among(default, erratic, steady, rows=10_000) == 3
    assert winner_among([10], [9.5], rows=10_000) == 2


def test_a_lucky_trial_does_not_displace_the_defaults(api):
    random = np.random.default_rng(2)
    table = homes().assign(**{f"noise{number}": random.normal(size=200) for number in range(8)})
    space = {
        "features": {"choices": [["area", "district", "rooms"], list(table.drop(columns="rent"))]}
    }
    search = api.wait_for_search(api.search(api.upload(table), "rent", space=space))
    assert [trial["number"] for trial in search["leaderboard"]] == [2, 1]
    assert search["winner"]["trial"] == 1
    assert "Trial 2 was ahead by" in search["winner"]["reason"]
    assert len(api.model(search)["inputs"]) == 11
    assert "Trial 1 won" in api.get(f"/ui/searches/{search['id']}").text


def test_a_clearly_better_trial_displaces_the_defaults(api, fraud):
    space = {"class_weight": {"choices": ["balanced", None]}}
    search = api.wait_for_search(api.search(fraud, "y", space=space, metric="recall"))
    assert (search["positive_class"], search["winner"]["trial"]) == ("fraud", 2)
    assert api.model(search)["config"]["class_weight"] == "balanced"


def test_in_a_space_without_the_defaults_the_best_trial_wins(api, fraud):
    space = {"model.l2": {"choices": [0.101, 0.1]}}
    search = api.wait_for_search(api.search(fraud, "y", space=space))
    assert search["winner"]["trial"] == search["leaderboard"][0]["number"] == 2


def test_a_search_that_the_defaults_of_auto_win_serves_what_no_search_would(api):
    table = homes(60)
    dataset = api.upload(pd.concat([table] * 3))
    job = {"family": None, "training": {"epochs": 2}}
    search = api.wait_for_search(api.search(dataset, "rent", job, budget={"trials": 1}))
    for each in api.read("/jobs", search_id=search["id"])["items"]:
        assert "repeated rows kept together" in each["outcome"]["validation_summary"]
    plain = api.train(dataset, "rent", **job)
    assert (
        api.predict_file(search, table)["predictions"]
        == api.predict_file(plain, table)["predictions"]
    )


def words_of(response):
    """The text of a page or of an SVG, without its markup."""
    assert response.status_code == 200, response.text
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def test_pages_show_how_a_job_was_validated_and_how_new_entities_fare(api):
    random = np.random.default_rng(0)
    customers = pd.DataFrame(
        {"customer_id": [f"c{n}" for n in range(40)], "y": random.normal(size=40)}
    )
    table = pd.concat([customers] * 5).assign(x=random.normal(size=200))
    dataset = api.upload(table.assign(y=table["y"] + random.normal(0, 0.05, 200)))
    job = api.train(dataset, "y")
    other = api.train(dataset, "y", validation={"fraction": 0.2})
    search = api.wait_for_search(api.search(dataset, "y", budget={"trials": 1}))
    metrics = job["metrics"]
    assert metrics["new_groups"]["rmse"] > 3 * metrics["validation"]["rmse"]

    pages = [
        f"/ui/jobs/{job['id']}",
        f"/ui/models/{job['model_id']}",
        f"/ui/searches/{search['id']}",
    ]
    pages.append(f"/ui/compare?job_id={job['id']}&job_id={other['id']}")
    for path in [*pages, "/ui/jobs", "/ui/searches"]:
        words = words_of(api.get(path))
        assert f"{metrics['new_groups']['rmse']:.4g}" in words, path
        assert "customer_id" in words
        if path in pages:
            assert job["outcome"]["validation_summary"] in words, path


def test_the_verdict_follows_the_warning_and_not_the_accuracy(api):
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    # So rare a class is never the likelier one, though its risk is well predicted.
    risk = api.upload({"x": x, "y": random.random(4000) < np.where(x > 0, 0.1, 0.005)})
    noise = api.upload({"x": x[:500], "y": random.normal(size=500)})
    skilled, unskilled = api.train(risk, "y"), api.train(noise, "y")
    assert skilled["metrics"]["validation"]["recall"] == 0
    assert "better than a guess" not in words_of(api.get(f"/ui/jobs/{skilled['id']}"))
    assert "it is no better than a guess" in words_of(api.get(f"/ui/jobs/{unskilled['id']}"))


def test_plots_show_held_out_predictions_even_without_the_dataset(api):
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(100, 40))).add_prefix("x")
    dataset = api.upload(noise.assign(y=random.random(100) < 0.5), name="noise.csv")
    job = api.train(dataset, "y")
    on_held_out = job["metrics"]["validation"]["roc_auc"]
    assert on_held_out < 0.75 < job["metrics"]["train"]["roc_auc"]
    bundle = api.get(f"/models/{job['model_id']}/export").content
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
    imported = body(api.post("/models", content=bundle), 201)
    for model_id in (job["model_id"], imported["id"]):
        words = words_of(api.get(f"/models/{model_id}/plots/roc.svg"))
        assert f"AUC {on_held_out:.3f}" in words
        assert "20 held-out rows of noise.csv" in words
        assert "plots/roc.svg" in api.get(f"/ui/models/{model_id}").text


def test_a_plot_of_a_model_that_held_nothing_out_says_so(api):
    job = api.train(api.upload(homes(30)), "rent")
    words = words_of(api.get(f"/models/{job['model_id']}/plots/residuals.svg"))
    assert "The model trained on them" in words
