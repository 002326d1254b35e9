"""Optimizers with a learning rate against a plain torch loop, and the loop's own behaviour."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from models.data import tensors
from models.data.tensors import EncodedRows
from models.errors import TrainingError
from models.plugins import LOSSES
from models.spec.sections import ModelSettings
from tests.models.fitting import ALL_ROWS, Fitted, HistoryLog, correlated, standardised

UNSCALED = {"scaling": "none"}


@pytest.fixture
def table():
    x, signal, random = correlated(203, 4)
    return standardised(x).assign(y=3 + signal + 0.3 * random.normal(size=203))


def plain_loop(table, training, l2):
    x, y = (torch.tensor(table[names].to_numpy()) for names in (table.columns[:-1], ["y"]))
    torch.manual_seed(0)
    layer = torch.nn.Linear(x.shape[1], 1).double()
    rate, summed = training["learning_rate"], training.get("reduction") == "sum"
    if training["optimizer"] == "adam":
        optimizer = torch.optim.Adam(layer.parameters(), rate)
    else:
        optimizer = torch.optim.SGD(layer.parameters(), rate, momentum=training.get("momentum", 0))
    batches = torch.arange(len(y)).split(training.get("batch_size", len(y)))
    steps = training["epochs"] * len(batches)
    schedule = {
        "constant": lambda: torch.optim.lr_scheduler.ConstantLR(optimizer, 1),
        "linear": lambda: torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps),
        "cosine": lambda: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
        "exponential": lambda: torch.optim.lr_scheduler.ExponentialLR(
            optimizer, 0.01 ** (1 / steps)
        ),
    }[training.get("schedule", "constant")]()
    losses, norms = [], []
    for _ in range(training["epochs"]):
        seen = []
        for batch in batches:
            optimizer.zero_grad()
            errors = (layer(x[batch]) - y[batch]).square()
            loss = errors.sum() if summed else errors.mean()
            (loss + l2 / 2 * layer.weight.square().sum()).backward()
            norm = torch.nn.utils.clip_grad_norm_(
                layer.parameters(), training.get("clip_gradient", 1e99)
            )
            optimizer.step()
            schedule.step()
            seen.append(loss.item())
        losses.append(np.average(seen, weights=None if summed else list(map(len, batches))))
        norms.append(norm.item())
    return losses, norms, [layer.bias.item(), *layer.weight[0].tolist()]


@pytest.mark.parametrize("l2", [0, 0.2])
@pytest.mark.parametrize(
    "training",
    [
        {},
        {"batch_size": 32},
        {"batch_size": 101, "reduction": "sum", "learning_rate": 1e-3},
        {"momentum": 0.9},
        {"momentum": 0.5, "batch_size": 50, "schedule": "cosine"},
        {"schedule": "linear", "clip_gradient": 0.5},
        {"optimizer": "adam", "schedule": "exponential"},
        {"optimizer": "adam", "batch_size": 64},
    ],
    ids=str,
)
def test_every_epoch_is_that_of_a_plain_torch_loop(table, training, l2):
    training = {"optimizer": "sgd", "learning_rate": 0.05, "epochs": 25, **training}
    fitted = Fitted(
        table,
        model={"init": "random", "l2": l2},
        training={**training, "shuffle": False},
        preprocessing=UNSCALED,
        validation=ALL_ROWS,
    )
    losses, norms, weights = plain_loop(table, training, l2)
    assert_allclose([epoch.train_loss for epoch in fitted.history], losses, rtol=1e-9)
    assert_allclose([epoch.gradient_norm for epoch in fitted.history], norms, rtol=1e-8)
    assert_allclose(fitted.weights, weights, rtol=1e-9)


def test_the_gram_shortcut_keeps_its_digits_near_a_perfect_fit(table):
    table["y"] = 1e4 * (table.x0 - table.x1) + 5e4
    training = {"optimizer": "sgd", "learning_rate": 0.2, "epochs": 600}
    fitted = Fitted(
        table,
        model={"init": "random"},
        training=training,
        preprocessing=UNSCALED,
        validation=ALL_ROWS,
    )
    losses = [epoch.train_loss for epoch in fitted.history]
    expected = [loss for loss in plain_loop(table, training, 0)[0] if loss > 1e-9]
    assert expected[-1] < 1e-17 * expected[0]
    assert_allclose(losses[: len(expected)], expected, rtol=1e-5)
    assert min(losses) >= 0


@pytest.mark.parametrize(
    "training",
    [
        {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 400},
        {"optimizer": "sgd", "learning_rate": 0.05, "momentum": 0.8, "epochs": 400},
        {"optimizer": "adam", "learning_rate": 0.05, "schedule": "linear", "epochs": 1000},
    ],
    ids=str,
)
def test_l1_gives_exact_zeros_with_a_learning_rate_too(table, training):
    same = {"model": {"l1": 0.5, "l2": 0}, "validation": ALL_ROWS}
    fitted, optimum = Fitted(table, training=training, **same), Fitted(table, **same)
    assert_allclose(fitted.weights, optimum.weights, atol=1e-4)
    assert list(fitted.weights == 0) == list(optimum.weights == 0)
    assert (fitted.weights == 0).any()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e7])
def test_lbfgs_reaches_the_optimum_in_any_units(table, unit):
    table["y"] *= unit
    fitted = Fitted(table, training={"optimizer": "lbfgs"}, validation=ALL_ROWS)
    assert_allclose(fitted.weights, Fitted(table, validation=ALL_ROWS).weights, rtol=1e-5)
    assert len(fitted.history) < 60
    assert fitted.warnings == {}


def test_early_stopping_restores_the_best_epoch():
    x, signal, random = correlated(80, 45)
    fitted = Fitted(
        x.assign(y=signal + random.normal(size=80)),
        training={
            "optimizer": "sgd",
            "learning_rate": 0.02,
            "epochs": 5000,
            "early_stopping": {"patience": 7},
        },
    )
    losses = [epoch.validation_loss for epoch in fitted.history]
    assert fitted.trained.best_epoch == np.argmin(losses) + 1 == len(losses) - 7
    assert fitted.metrics.validation.mse == pytest.approx(min(losses))


@pytest.mark.parametrize(
    "extra", [{}, {"momentum": 0.6}, {"reduction": "sum"}], ids=["plain", "momentum", "sum"]
)
def test_the_largest_stable_rate_is_the_edge_of_divergence(table, extra):
    def run(rate):
        training = {"optimizer": "sgd", "learning_rate": rate, "epochs": 600, **extra}
        return Fitted(table, training=training, validation=ALL_ROWS)

    with pytest.raises(TrainingError, match="diverged at epoch") as raised:
        run(50)
    edge = float(re.search(r"stable learning rate is about (\S+)\.$", str(raised.value))[1])
    assert run(0.98 * edge).warnings == {}
    with pytest.raises(TrainingError, match="diverged"):
        run(1.02 * edge)


def test_an_explosion_in_the_last_update_is_not_served(table):
    with pytest.raises(TrainingError, match="diverged at epoch 1"):
        Fitted(table, training={"optimizer": "sgd", "learning_rate": 100, "epochs": 1})


def test_a_network_that_diverges_says_why(table):
    with pytest.raises(TrainingError, match=r"'x0' is about .* stable learning rate"):
        Fitted(
            table.assign(x0=table.x0 * 1e4),
            model={"type": "mlp", "hidden": [16], "activation": "identity"},
            training={"optimizer": "sgd", "learning_rate": 0.1, "epochs": 50},
            preprocessing=UNSCALED,
        )


@pytest.mark.parametrize("model", [{}, {"type": "mlp", "hidden": [8]}], ids=["linear", "mlp"])
def test_a_crawl_is_reported_with_its_cause(table, model):
    fitted = Fitted(
        table.assign(x2=table.x2 * 1000),
        model=model,
        training={"optimizer": "sgd", "learning_rate": 1e-7, "epochs": 100},
        preprocessing=UNSCALED,
    )
    assert "very different scales: 'x2'" in fitted.warnings["not_converged"]


class Interrupted(HistoryLog):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def on_epoch_end(self, epoch, capture):
        if epoch == self.at:
            self.saved = capture()


@pytest.mark.parametrize(
    "settings",
    [
        {"training": {"optimizer": "sgd", "momentum": 0.9, "batch_size": 16, "epochs": 9}},
        {"training": {"optimizer": "adam", "schedule": "cosine", "epochs": 9}},
        {"training": {"epochs": 9}, "model": {"type": "mlp", "dropout": 0.3}},
        {"training": {"epochs": 9}, "model": {"type": "mlp"}},
    ],
    ids=str,
)
def test_a_run_resumed_from_a_checkpoint_is_the_uninterrupted_run(table, settings):
    first, second = Interrupted(at=4), HistoryLog()
    whole = Fitted(table, callback=first, **settings)
    second.resume_from = first.saved
    resumed = Fitted(table, callback=second, **settings)
    assert resumed.history == whole.history[4:]
    assert (resumed.predict() == whole.predict()).all()


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
def test_a_resumed_solver_reaches_the_same_optimum(table, optimizer):
    settings = {"training": {"optimizer": optimizer}, "validation": ALL_ROWS}
    table["y"] = table.y > 3
    first, second = Interrupted(at=3), HistoryLog()
    whole = Fitted(table, callback=first, **settings)
    second.resume_from = first.saved
    resumed = Fitted(table, callback=second, **settings)
    assert (resumed.history[0].epoch, resumed.history[0].train_loss) == (
        4,
        whole.history[3].train_loss,
    )
    assert_allclose(resumed.predict(), whole.predict(), atol=1e-5)


def test_shuffling_rows_on_disk_still_visits_each_once(monkeypatch):
    monkeypatch.setattr(tensors, "MAX_BYTES_IN_MEMORY", 20_000)
    values = torch.arange(9001.0)[:, None]
    rows = EncodedRows(values, values[:, :0].long(), values, None, 0, values.device)
    batches = [batch.target[:, 0] for batch in rows.batches(100, shuffle=True)]
    assert [len(batch) for batch in batches] == [100] * 90 + [1]
    assert torch.cat(batches).sort().values.equal(values[:, 0])
    assert not batches[0].equal(batches[0].sort().values)


def test_an_ensembles_validation_does_not_flatter_it_on_noise():
    def area(seed):
        x, _, random = correlated(60, 5, seed)
        return Fitted(
            x.assign(y=random.random(60) < 0.5), model={"type": "mlp"}
        ).metrics.validation.roc_auc

    assert np.mean([area(seed) for seed in range(6)]) < 0.56


def test_training_is_kept_when_no_validation_loss_is_finite():
    x = np.linspace(0, 2, 100)
    y = np.exp(x).round()
    x[np.random.RandomState(0).permutation(100)[0]] = 1e6
    fitted = Fitted(
        {"x": x, "y": y}, model={"loss": "poisson", "init": 0.1}, training={"optimizer": "adam"}
    )
    assert (fitted.trained.best_epoch, fitted.history[-1].validation_loss) == (None, None)
    assert fitted.metrics.train.r2 > 0.9


def test_a_sample_without_the_rare_targets_does_not_pass_for_divergence(monkeypatch, table):
    monkeypatch.setattr("models.training.diagnostics.DIVERGENCE_SAMPLE_ROWS", 3)
    table["y"] = np.where(table.index == 7, 100.0, 0)
    training = {"optimizer": "sgd", "learning_rate": 0.1}
    assert (
        Fitted(table, task="regression", training=training, validation=ALL_ROWS).metrics.train.r2
        > 0
    )


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_rows_of_no_weight_have_no_say(table, kind):
    table["w"] = np.minimum(table.index % 4, 1)
    settings = {"sample_weight": "w", "model": {"type": kind}, "training": {"epochs": 3}}
    plain = Fitted(table, **settings)
    spoilt = Fitted(table.assign(y=table.y.where(table.w > 0, 1000 * table.y)), **settings)
    assert spoilt.predictor.manifest.model_dump() == plain.predictor.manifest.model_dump()
    assert (spoilt.predict() == plain.predict()).all()


@pytest.mark.parametrize("rate", [1.001, 1.01, 3, 1000])
def test_early_stopping_does_not_hide_a_divergence(rate):
    x, log = np.linspace(1, 3, 100), HistoryLog()
    with pytest.raises(TrainingError, match=r"stable learning rate is about 1\.") as raised:
        Fitted(
            {"x": x, "y": 2 * x}, training={"optimizer": "sgd", "learning_rate": rate}, callback=log
        )
    last = log.epochs[-1]
    assert f"at epoch {last.epoch}: the loss reached {last.train_loss:.3g}." in str(raised.value)


def test_a_loss_that_falls_and_then_runs_away_has_diverged(table):
    table["x0"] *= 3.2
    table["y"] += 100
    training = {"optimizer": "sgd", "learning_rate": 0.1, "early_stopping": {"patience": 3}}
    log = HistoryLog()
    with pytest.raises(TrainingError, match="diverged"):
        Fitted(table, training=training, preprocessing=UNSCALED, callback=log)
    assert log.epochs[-1].train_loss < log.epochs[0].train_loss


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_noisy_run_has_not_diverged(optimizer, seed):
    x, _, random = correlated(100, 3, seed)
    training = {"optimizer": optimizer, "learning_rate": 0.08, "batch_size": 2}
    fitted = Fitted(x.assign(y=random.normal(size=100)), training=training)
    assert fitted.history[-1].train_loss > min(epoch.train_loss for epoch in fitted.history)


def test_a_checkpoint_of_another_version_starts_the_run_again(table):
    training = {"optimizer": "sgd", "epochs": 9}
    resumed = HistoryLog()
    resumed.resume_from = {"progress/progress": torch.tensor([4.0, 1.0])}
    assert (
        Fitted(table, callback=resumed, training=training).history
        == Fitted(table, training=training).history
    )


class Cancelling(HistoryLog):
    """Cancels the job at the second check of its last fit, which has no history."""

    checks_left = None

    def on_fit_begin(self, stage):
        if stage.fit == stage.fits:
            self.checks_left = 2

    def check_interrupt(self):
        if self.checks_left is not None:
            self.checks_left -= 1
            if not self.checks_left:
                raise InterruptedError


def test_a_job_can_be_cancelled_within_an_epoch_of_any_fit(table):
    training = {"optimizer": "sgd", "epochs": 1, "batch_size": 8}
    with pytest.raises(InterruptedError):
        Fitted(table, callback=Cancelling(), training=training, validation={"folds": 2})


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", LOSSES.names)
def test_the_gradients_that_newtons_method_uses_are_autograds(name, classes):
    loss = LOSSES.load(name).from_settings(ModelSettings(), classes, 1.0).smoothed(0.1)
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(50, loss.outputs, generator=generator).double().requires_grad_()
    target = torch.randint(classes, (50, 1), generator=generator).double()
    (expected,) = torch.autograd.grad(loss.value(outputs, target).sum(), outputs)
    torch.testing.assert_close(loss.gradient(outputs.detach(), target), expected)
