"""Textbook examples of gradient descent, which must give their known values."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.support.api import problem, warning, warning_codes

pytestmark = pytest.mark.one_database

UNSCALED = {"preprocessing": {"scaling": "none"}}
HOUSES = {
    "features": ["LotArea", "BsmtUnfSF", "GarageArea"],
    "validation": {"fraction": 0.4},
    "seed": 32,
}


def close(expected):
    return approx(expected, rel=1e-6, abs=0)


def losses(history):
    return [item["train_loss"] for item in history]


@pytest.fixture(scope="module")
def line(api):
    return api.upload("x,y\n1,2\n2,4\n3,6\n")


def descend_line(api, line, model, **training):
    training = {"optimizer": "sgd", "learning_rate": 0.01, **training}
    return api.train(
        line, "y", model=model, training=training, validation={"fraction": 0}, **UNSCALED
    )


def test_no_settings_at_all(api, line):
    job = api.train(line, "y")
    assert api.predict(job, [{"x": 4}])["predictions"] == approx([8], rel=1e-14)
    assert job["warnings"] == []


def test_batch_gradient_descent(api, line):
    job = descend_line(
        api, line, {"fit_intercept": False, "init": 1}, batch_size="full", epochs=100
    )
    history = api.history(job)
    assert [item["epoch"] for item in history] == list(range(1, 101))
    assert losses(history)[:2] == close([4.666666667, 3.836207407])
    assert history[-1]["train_loss"] == close(1.752432687e-08)
    assert history[0]["gradient"] == close([-28 / 3])
    assert history[-1]["weights"] == close([1.999944439655])
    assert api.coefficients(job) == close({"x": 1.999944439655})
    assert api.predict(job, [{"x": 4}])["predictions"] == close([7.999777758621])
    assert [item["step"] for item in api.history(job, per="step")] == list(range(1, 101))


def test_stochastic_descent(api, line):
    model = {"fit_intercept": False, "init": 1}
    job = descend_line(api, line, model, batch_size=1, shuffle=False, epochs=100)
    weights = [item["weights"][0] for item in api.history(job)]
    expected = [1.260688, 1.453417766656, 1.951215983466, 2.0]
    assert [weights[epoch - 1] for epoch in (1, 2, 10, 100)] == close(expected)
    steps = api.history(job, per="step", limit=120)
    assert [(item["step"], item["epoch"]) for item in steps] == [
        (i + 1, i // 3 + 1) for i in range(300)
    ]
    assert [item["gradient"][0] for item in steps[:3]] == close([-2, -7.84, -16.2288])
    assert np.mean(losses(steps[:3])) == close(api.history(job)[0]["train_loss"])


def test_linear_layer_with_summed_loss(api, line):
    job = descend_line(api, line, {"init": 0}, reduction="sum", batch_size="full", epochs=1000)
    history = losses(api.history(job))
    assert [*history[:2], history[-1]] == close([56, 25.056, 1.225921092e-07])
    assert api.coefficients(job) == close({"x": 1.999766910241})
    assert api.model(job)["intercept"] == close(0.000529867810)
    assert api.predict(job, [{"x": 4}])["predictions"] == close([7.999597508774])


def test_loss_landscape(api, line):
    job = api.train(line, "y", model={"fit_intercept": False}, **UNSCALED)
    query = {"feature": "x", "start": 0, "stop": 4, "points": 41}
    curve = api.read(f"/models/{job['model_id']}/loss-landscape", **query)
    assert curve["weights"] == approx(np.linspace(0, 4, 41))
    assert curve["losses"] == approx(14 / 3 * (np.linspace(0, 4, 41) - 2) ** 2, abs=1e-12)
    plot = api.get(f"/models/{job['model_id']}/plots/loss-landscape.svg", params=query)
    assert plot.headers["content-type"] == "image/svg+xml"
    assert "weight of x" in plot.text
    assert "fitted: 2<" in plot.text


@pytest.mark.parametrize("activation", ["identity", "relu", "tanh", "sigmoid"])
def test_layers_need_a_nonlinearity(api, activation):
    x = np.linspace(-3, 3, 300)
    model = {"type": "mlp", "hidden": [16, 16], "activation": activation}
    scores = api.train(api.upload({"x": x, "y": x**2}), "y", model=model)["metrics"]
    if activation == "identity":
        assert abs(scores["train"]["r2"]) < 0.05
    else:
        assert scores["validation"]["r2"] > 0.99


@pytest.fixture(scope="module")
def ames(api, public_data):
    return api.upload(public_data / "ames_train.csv")


def descend_houses(api, ames, scaling, **training):
    return api.submit(
        ames,
        "SalePrice",
        model={"init": 0},
        preprocessing={"scaling": scaling},
        training={"optimizer": "sgd", "batch_size": "full", "epochs": 1000, **training},
        **HOUSES,
    )


def assert_least_squares(api, job):
    assert job["metrics"]["train"]["rmse"] == close(60_550.33)
    assert job["metrics"]["validation"]["rmse"] == close(60_304.66)
    assert job["metrics"]["validation"]["r2"] == approx(0.4372, abs=5e-5)
    assert list(api.coefficients(job).values()) == close([1.168622, 29.610654, 205.310865])
    assert api.model(job)["intercept"] == close(55_149.28)
    assert (job["outcome"]["training_rows"], job["outcome"]["validation_rows"]) == (876, 584)
    assert "not_converged" not in warning_codes(job)


def test_house_prices_by_default(api, ames):
    job = api.train(ames, "SalePrice", **HOUSES)
    assert_least_squares(api, job)
    curve = api.read(f"/models/{job['model_id']}/loss-landscape", feature="GarageArea", points=3)
    assert curve["weights"] == approx([0, 205.310865, 410.62173], abs=1e-5)
    assert curve["losses"][1] == close(60_550.33**2)
    assert curve["losses"][0] == close(curve["losses"][2])


def test_house_prices_standardised(api, ames):
    job = api.wait(descend_houses(api, ames, "standard", learning_rate=0.1))
    assert_least_squares(api, job)
    history = api.history(job)
    assert losses([*history[:2], history[-1]]) == close(
        [3.936973843e10, 2.636870841e10, 3.666342581e9]
    )
    assert history[-1]["validation_loss"] == close(60_304.66**2)


def test_house_prices_explode_unscaled(api, ames):
    job = api.wait(descend_houses(api, ames, "none", learning_rate=0.01), "failed")
    history = losses(api.history(job))
    assert (job["error"]["code"], job["model_id"], job["metrics"]) == ("diverged", None, None)
    for words in (f"epoch {len(history)}", "scaling", "lower", "'LotArea'", "stable learning rate"):
        assert words in job["error"]["detail"]
    assert len(history) > 2
    assert history == sorted(history)
    assert history[0] == close(3.936973843e10)
    assert api.get(f"/jobs/{job['id']}/plots/loss.png").content.startswith(b"\x89PNG")
    problem(api.get(f"/jobs/{job['id']}/plots/descent.png"), 409, "no_model")


def test_house_prices_with_a_normalised_gradient(api, ames):
    job = api.wait(descend_houses(api, ames, "none", learning_rate=0.1, normalize_gradient=True))
    history = losses(api.history(job))
    assert history[:2] == close([3.936973843e10, 3.895258231e10])
    assert history[-1] == approx(8.64e9, rel=1e-3)
    assert job["metrics"]["validation"]["rmse"] == approx(98_800, rel=1e-3)
    assert "very different scales" in warning(job, "not_converged")
    path = api.get(f"/jobs/{job['id']}/plots/descent.svg", params={"y": "GarageArea"}).text
    assert ">LotArea<" in path
    assert ">GarageArea<" in path
