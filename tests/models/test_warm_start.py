"""A linear warm start, in which the earlier rows still count."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from models.data.batch import batch_from_table
from models.export import artifact
from models.export.onnx import export_onnx
from models.families.linear import hessian, network
from models.families.planning import EarlierModel
from models.pipeline.plan import plan_job
from models.pipeline.train import train
from models.pipeline.warm_start import continue_from
from models.spec.job import JobSpec
from models.training.callbacks import Callback
from tests.models.fitting import ALL_ROWS, Fitted, load


def table(rows, slope=3, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    other = 50 + 10 * random.normal(size=rows)
    kind = np.resize(["a", "b", "c"], rows)
    y = slope * x + other / 10 + 2 * (kind == "b") + random.normal(0, 0.5, rows)
    return pd.DataFrame({"x": x, "other": other, "kind": kind, "y": y})


OLD, CONTRARY, MORE = table(400), table(3, slope=-10, seed=1), table(200, slope=5, seed=2)


class Lineage:
    """A model that is stored and continued as the service would, on tables that have names."""

    def __init__(self, frame, **settings):
        self.predictor = Fitted(frame, validation=ALL_ROWS, **settings).predictor
        self.rows, self.datasets = len(frame), ["first"]

    def resume(self, frame, name, **settings):
        start = artifact.load_untrusted(artifact.dump(self.predictor))
        cells, columns = load(frame)
        earlier = EarlierModel(start.manifest.spec, self.rows, self.datasets)
        requested = JobSpec(target="y", warm_start="earlier", **settings)
        spec = plan_job(
            continue_from(requested, earlier, name, len(frame)).spec, columns, len(frame)
        ).spec
        self.trained = train(
            cells, columns, spec, torch.device("cpu"), Callback(), warm_start=start
        )
        self.predictor = self.trained.predictor
        self.rows, self.datasets = len(frame), [name, *self.datasets]
        return self

    def predict(self):
        inputs = self.predictor.manifest.preprocessor.inputs
        return self.predictor.predict(batch_from_table(load(OLD)[0], inputs)).y_pred


@pytest.mark.parametrize("model", [{"l2": 0}, {"l2": 0.1}, {"l1": 0.3, "l2": 0.01}], ids=str)
def test_least_squares_continues_to_the_fit_of_all_rows(model):
    settings = {"model": model, "preprocessing": {"scaling": "none"}}
    lineage = Lineage(OLD, **settings).resume(CONTRARY, "second").resume(MORE, "third")
    pooled = Lineage(pd.concat([OLD, CONTRARY, MORE]), **settings)
    assert_allclose(lineage.predict(), pooled.predict(), atol=1e-4)
    assert lineage.trained.warnings == []


@pytest.mark.parametrize("form", ["dense", "compact", "matrix-free", "format 1"])
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "poisson", "two", "three"])
def test_three_rows_change_little_and_many_change_more(loss, form, monkeypatch):
    if form in ("compact", "matrix-free"):
        monkeypatch.setattr(network, "MAX_STORED_HESSIAN_CELLS", 0)
    if form == "matrix-free":
        monkeypatch.setattr(hessian, "MAX_MATRIX_CELLS", 0)

    def labelled(frame):
        noisy = frame.y + np.random.default_rng(3).normal(0, 2, len(frame))
        by_loss = {
            "poisson": np.exp(frame.y / 8),
            "two": noisy > 5,
            "three": pd.cut(noisy, [-99, 4, 7, 99], labels=["low", "mid", "top"]).astype(str),
        }
        return frame.assign(y=by_loss.get(loss, frame.y))

    def change(new_rows):
        model = {"l2": 0.002} if loss in ("two", "three") else {"loss": loss, "l2": 0.002}
        lineage = Lineage(labelled(OLD), model=model)
        if form == "format 1":
            lineage.predictor.network.summary = None
        before = lineage.predict()
        after = lineage.resume(labelled(new_rows), "second").predict()
        assert "not_converged" not in [warning.code for warning in lineage.trained.warnings]
        return np.abs(after - before).mean() / before.std()

    assert change(CONTRARY) < 0.1
    # A robust loss takes rows that contradict the model for outliers, and yields less to them.
    min_change = 0.2 if loss in ("huber", "quantile") else 0.4
    assert change(table(800, slope=-3, seed=4)) > min_change


@pytest.mark.parametrize(
    "training",
    [{"optimizer": "sgd", "learning_rate": 0.1}, {"optimizer": "adam"}, {"optimizer": "lbfgs"}],
    ids=str,
)
def test_descent_continues_to_the_same_model_as_newtons_method(training):
    exact = Lineage(OLD, model={"l2": 0.01}).resume(CONTRARY, "second")
    descended = Lineage(OLD, model={"l2": 0.01}).resume(CONTRARY, "second", training=training)
    assert_allclose(descended.predict(), exact.predict(), atol=0.02)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("batch_size", [8, "full"])
def test_a_warm_start_from_the_optimum_has_not_diverged(optimizer, batch_size):
    noise = OLD.assign(y=np.random.default_rng(5).normal(size=len(OLD)))
    training = {"optimizer": optimizer, "batch_size": batch_size, "epochs": 12}
    lineage = Lineage(noise, model={"l2": 0.01}).resume(noise, "first", training=training)
    assert lineage.trained.metrics.train.r2 == pytest.approx(0, abs=0.1)


def test_the_rows_of_one_dataset_count_once():
    once = Lineage(OLD).resume(MORE, "second")
    again = Lineage(OLD).resume(OLD, "first").resume(MORE, "second").resume(MORE, "second")
    again.resume(OLD, "first")
    assert_allclose(again.predict(), once.predict(), atol=1e-8)
    assert float(again.predictor.network.summary.rows) == len(OLD) + len(MORE)
    assert again.trained.metrics.validation is None


def test_the_earlier_rows_can_be_forgotten():
    forgetful = Lineage(OLD, model={"l2": 0}).resume(MORE, "second", model={"prior_rows": 0})
    assert_allclose(forgetful.predict(), Lineage(MORE, model={"l2": 0}).predict())


def test_the_summary_is_no_part_of_serving():
    predictor = Lineage(OLD).predictor
    assert predictor.size == 6
    exported = onnx.load_from_string(export_onnx(predictor))
    assert not [tensor.name for tensor in exported.graph.initializer if "summary" in tensor.name]
