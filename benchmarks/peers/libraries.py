"""The peers that train in process.

Each public function prepares its arrays, untimed, and returns the work to time. It imports only the
library that it needs, so that the others do not count towards its memory.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

Work = Callable[[], object]

VALIDATION_FRACTION = 0.2
SGD_EPOCHS = 100
SGD_LEARNING_RATE = 0.01
MLP_EPOCHS = 5
ADAM_LEARNING_RATE = 0.001
HIDDEN_WIDTHS = [128, 128]
BATCH_SIZE = 256


def ridge(folder: str) -> Work:
    from sklearn.linear_model import Ridge

    model = Ridge(alpha=0, solver="cholesky")
    return _linear_job(folder, "C", model, _regression_scores)


def newton_cholesky(folder: str) -> Work:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky", tol=1e-5)
    return _linear_job(folder, "C", model, _classification_scores)


def lbfgs(folder: str) -> Work:
    from sklearn.linear_model import LogisticRegression

    return _linear_job(folder, "F", LogisticRegression(tol=1e-5), _classification_scores)


def glum_least_squares(folder: str) -> Work:
    from glum import GeneralizedLinearRegressor

    return _linear_job(folder, "F", GeneralizedLinearRegressor(alpha=0), _regression_scores)


def glum_logistic(folder: str) -> Work:
    from glum import GeneralizedLinearRegressor

    _, y = _arrays(folder, np.float64, "F")
    # This penalty is the default of both gradfit and scikit-learn.
    model = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), gradient_tol=1e-5)
    return _linear_job(folder, "F", model, _classification_scores)


def _linear_job(folder: str, order: str, model: Any, score: Callable[..., object]) -> Work:
    """What a linear job does: scale, fit and score with rows held out, and then on all rows.

    `order` is the memory layout in which the model fits fastest. The answer is the coefficients.
    """
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    x, y = _arrays(folder, np.float64, order)

    def work() -> list[float]:
        x_train, x_validation, y_train, y_validation = train_test_split(
            x, y, test_size=VALIDATION_FRACTION
        )
        scaler = StandardScaler(copy=False)  # the split has copied the rows already
        model.fit(scaler.fit_transform(x_train), y_train)
        score(model, scaler.transform(x_validation), y_validation)

        scaler = StandardScaler()
        x_scaled = scaler.fit_transform(x)
        model.fit(x_scaled, y)
        score(model, x_scaled, y)
        return (model.coef_.ravel() / scaler.scale_).tolist()

    return work


def _regression_scores(model: Any, x: np.ndarray, y_true: np.ndarray) -> list[float]:
    from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

    y_pred = model.predict(x)
    metrics = (root_mean_squared_error, mean_absolute_error, r2_score)
    return [metric(y_true, y_pred) for metric in metrics]


def _classification_scores(model: Any, x: np.ndarray, y_true: np.ndarray) -> list[float]:
    from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

    # glum has no `predict_proba`, since its predictions are the probabilities.
    has_proba = hasattr(model, "predict_proba")
    probabilities = model.predict_proba(x)[:, 1] if has_proba else model.predict(x)
    return [
        accuracy_score(y_true, probabilities > 0.5),
        log_loss(y_true, probabilities),
        roc_auc_score(y_true, probabilities),
    ]


def torch_descent(folder: str) -> Work:
    import torch

    x, y = _tensors(folder)
    model = torch.nn.Linear(x.shape[1], 1)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.parameters(), SGD_LEARNING_RATE)
    return lambda: [_epoch(model, optimizer, [(x, y)]) for _ in range(SGD_EPOCHS)]


def scikit_learn_mlp(folder: str) -> Work:
    import warnings

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = _arrays(folder, np.float32, "C")
    model = MLPRegressor(
        hidden_layer_sizes=HIDDEN_WIDTHS,
        alpha=0,
        batch_size=BATCH_SIZE,
        learning_rate_init=ADAM_LEARNING_RATE,
        max_iter=MLP_EPOCHS,
    )
    # scikit-learn's loss is half the mean squared error.
    return lambda: 2 * float(model.fit(x, y).loss_)


def skorch_mlp(folder: str) -> Work:
    import torch
    from skorch import NeuralNetRegressor

    x, y = _tensors(folder)
    model = NeuralNetRegressor(
        _network(x.shape[1]),
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        lr=ADAM_LEARNING_RATE,
        max_epochs=MLP_EPOCHS,
        batch_size=BATCH_SIZE,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
    )
    return lambda: model.fit(x, y).history[-1, "train_loss"]


def torch_mlp(folder: str) -> Work:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x, y = _tensors(folder)
    model = _network(x.shape[1])
    loader = DataLoader(TensorDataset(x, y), BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), ADAM_LEARNING_RATE)
    return lambda: [_epoch(model, optimizer, loader) for _ in range(MLP_EPOCHS)][-1]


def tuned_torch_mlp(folder: str) -> Work:
    import torch

    x, y = _tensors(folder)
    model = _network(x.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), ADAM_LEARNING_RATE, fused=True)

    def batches() -> Iterable[Any]:
        order = torch.randperm(len(x))
        return zip(x[order].split(BATCH_SIZE), y[order].split(BATCH_SIZE), strict=True)

    return lambda: [_epoch(model, optimizer, batches()) for _ in range(MLP_EPOCHS)][-1]


@cache
def _arrays(folder: str, dtype: type, order: str) -> list[np.ndarray]:
    """The features and the target that the benchmark saved."""
    with np.load(f"{folder}/arrays.npz") as arrays:
        return [arrays[name].astype(dtype, order, copy=False) for name in ("x", "y")]


def _tensors(folder: str) -> tuple[Any, Any]:
    import torch

    x, y = map(torch.from_numpy, _arrays(folder, np.float32, "C"))
    return x, y[:, None]


def _network(features: int) -> Any:
    from torch import nn

    first, second = HIDDEN_WIDTHS
    return nn.Sequential(
        nn.Linear(features, first),
        nn.ReLU(),
        nn.Linear(first, second),
        nn.ReLU(),
        nn.Linear(second, 1),
    )


def _epoch(model: Any, optimizer: Any, batches: Iterable[Any]) -> float:
    """Train for one epoch, and return its mean loss."""
    from torch.nn.functional import mse_loss

    total = 0.0
    rows = 0
    for x, y in batches:
        optimizer.zero_grad()
        loss = mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(x)
        rows += len(x)
    return total / rows
