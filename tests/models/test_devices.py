import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from models.data.batch import batch_from_table
from models.errors import InvalidInputError
from models.export import artifact
from models.pipeline.plan import choose_device
from models.spec.job import JobSpec
from models.training import devices
from tests.models.fake_gpu import DEVICE, FakeGpu, FakeGpuTensor
from tests.models.fitting import Fitted, correlated
from tests.support.requirements import needs_cuda

SGD = {"optimizer": "sgd", "epochs": 3, "momentum": 0.5, "early_stopping": True}
JOBS = [
    {},
    {"model": {"l2": 0}, "sample_weight": "w"},
    {"model": {"loss": "huber", "l1": 0.01, "l2": 0.1}},
    {"model": {"loss": "quantile", "l2": 0.1}, "training": {"epochs": 5}},
    {"target": "won", "model": {"l2": 0}, "class_weight": "balanced"},
    {"target": "grade"},
    {"training": SGD | {"clip_gradient": 1}, "model": {"l1": 0.1}},
    {"training": SGD | {"batch_size": 64, "normalize_gradient": True}},
    {"training": {"optimizer": "lbfgs", "epochs": 3}, "target": "won"},
    {"model": {"type": "mlp", "hidden": [8]}, "training": {"optimizer": "adam", "epochs": 2}},
    {"model": {"type": "mlp"}, "training": {"epochs": 2}},
    {"model": {"type": "mlp"}, "training": {"epochs": 2}, "target": "grade"},
]


def fit(job, device):
    x, signal, random = correlated(200, 2)
    y = signal + random.normal(size=200)
    frame = x.assign(
        kind=random.choice(["a", "b", "c"], 200),
        w=random.uniform(1, 2, 200),
        y=y,
        won=y > 0,
        grade=np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])],
    )
    return Fitted(frame, device=device, features=["x0", "x1", "kind"], **job)


def assert_serves_as_on_the_cpu(job, fitted, stored):
    on_cpu = fit(job, "cpu")
    batch = batch_from_table(on_cpu.table, on_cpu.predictor.manifest.preprocessor.inputs)
    assert_allclose(
        artifact.load(stored).predict(batch).y_pred.squeeze(), on_cpu.predict(), atol=2e-3
    )
    assert fitted.history[-1].train_loss == pytest.approx(on_cpu.history[-1].train_loss, rel=1e-3)


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
@pytest.mark.parametrize("job", JOBS, ids=str)
def test_no_step_mixes_devices(job, resident, monkeypatch):
    if not resident:
        monkeypatch.setattr(devices, "move_if_room", lambda rows: rows)
    with FakeGpu():
        fitted = fit(job, DEVICE)
        assert isinstance(next(fitted.predictor.network.parameters()), FakeGpuTensor)
        stored = artifact.dump(fitted.predictor)
    assert_serves_as_on_the_cpu(job, fitted, stored)


def test_the_stand_in_notices_a_mismatch():
    with FakeGpu(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=DEVICE) + torch.ones(2)


@needs_cuda
@pytest.mark.parametrize("job", JOBS, ids=str)
def test_cuda_trains_the_model_that_the_cpu_does(job):
    with devices.open_device("cuda:0") as device:
        fitted, again = fit(job, device), fit(job, device)
    assert again.history == fitted.history
    if not fitted.spec.model.is_ensemble:  # whose noise comes from the device's own generator
        assert_serves_as_on_the_cpu(job, fitted, artifact.dump(fitted.predictor))


@pytest.mark.parametrize("job", JOBS[:6], ids=str)
def test_linear_models_converge_in_float32_as_they_must_on_mps(job, monkeypatch):
    exact = fit(job, "cpu")
    monkeypatch.setattr(devices, "widest_float", lambda _: torch.float32)
    single = fit(job, "cpu")
    assert single.predictor.network.dtype == torch.float32
    assert_allclose(single.predict(), exact.predict(), atol=5e-3)
    assert single.warnings.keys() == exact.warnings.keys()


@pytest.mark.parametrize(
    ("kind", "rows", "gpus", "expected"),
    [
        ("linear", 10**7, {"cuda"}, "cuda"),
        ("linear", 100, {"cuda"}, "cpu"),
        ("linear", 10**7, {"mps"}, "cpu"),
        ("mlp", 10**5, {"mps"}, "mps"),
        ("mlp", 10**7, set(), "cpu"),
    ],
)
def test_automatic_placement(kind, rows, gpus, expected):
    spec = JobSpec(target="y", features=["x"], model={"type": kind})
    assert choose_device(spec, rows, gpus) == expected


def test_a_device_that_no_worker_has_is_refused():
    with pytest.raises(InvalidInputError, match="No running worker has a cuda device"):
        choose_device(JobSpec(target="y", training={"device": "cuda"}), 10, {"mps"})
