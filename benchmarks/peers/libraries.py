"""The peers that fit in process. Each imports only what it needs, so its memory is its own."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

Work = Callable[[], object]

SGD_EPOCHS, SGD_RATE = 100, 0.01
MLP_EPOCHS, ADAM_RATE, HIDDEN, BATCH = 5, 0.001, [128, 128], 256


@cache
def _arrays(folder: str, dtype: type = np.float64, order: str = "C") -> list[np.ndarray]:
    with np.load(f"{folder}/arrays.npz") as arrays:
        return [arrays[name].astype(dtype, order, copy=False) for name in "xy"]


def _coefficients(model: Any, folder: str, order: str) -> Work:
    x, y = _arrays(folder, order=order)
    return lambda: model.fit(x, y).coef_.ravel().tolist()


def ridge(folder: str) -> Work:
    from sklearn.linear_model import Ridge

    return _coefficients(Ridge(alpha=0, solver="cholesky", copy_X=False), folder, "C")


def newton_cholesky(folder: str) -> Work:
    from sklearn.linear_model import LogisticRegression

    return _coefficients(LogisticRegression(solver="newton-cholesky", tol=1e-5), folder, "C")


def lbfgs(folder: str) -> Work:
    from sklearn.linear_model import LogisticRegression

    return _coefficients(LogisticRegression(tol=1e-5), folder, "F")


def glum_least_squares(folder: str) -> Work:
    from glum import GeneralizedLinearRegressor

    return _coefficients(GeneralizedLinearRegressor(alpha=0), folder, "F")


def glum_logistic(folder: str) -> Work:
    from glum import GeneralizedLinearRegressor

    alpha = 1 / len(_arrays(folder, order="F")[1])
    model = GeneralizedLinearRegressor(family="binomial", alpha=alpha, gradient_tol=1e-5)
    return _coefficients(model, folder, "F")


def torch_descent(folder: str) -> Work:
    import torch

    x, y = _tensors(folder)
    model = torch.nn.Linear(x.shape[1], 1)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.parameters(), SGD_RATE)
    return lambda: [_epoch(model, optimizer, [(x, y)]) for _ in range(SGD_EPOCHS)]


def scikit_learn_mlp(folder: str) -> Work:
    import warnings

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = _arrays(folder, np.float32)
    model = MLPRegressor(
        hidden_layer_sizes=HIDDEN,
        alpha=0,
        batch_size=BATCH,
        learning_rate_init=ADAM_RATE,
        max_iter=MLP_EPOCHS,
    )
    # Its loss is half the mean squared error.
    return lambda: 2 * float(model.fit(x, y).loss_)


def skorch_mlp(folder: str) -> Work:
    import torch
    from skorch import NeuralNetRegressor

    x, y = _tensors(folder)
    model = NeuralNetRegressor(
        _network(x.shape[1]),
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        lr=ADAM_RATE,
        max_epochs=MLP_EPOCHS,
        batch_size=BATCH,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
    )
    return lambda: model.fit(x, y).history[-1, "train_loss"]


def torch_mlp(folder: str) -> Work:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x, y = _tensors(folder)
    model, loader = _network(x.shape[1]), DataLoader(TensorDataset(x, y), BATCH, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), ADAM_RATE)
    return lambda: [_epoch(model, optimizer, loader) for _ in range(MLP_EPOCHS)][-1]


def tuned_torch_mlp(folder: str) -> Work:
    import torch

    x, y = _tensors(folder)
    model = _network(x.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), ADAM_RATE, fused=True)

    def batches() -> Iterable[Any]:
        order = torch.randperm(len(x))
        return zip(x[order].split(BATCH), y[order].split(BATCH), strict=True)

    return lambda: [_epoch(model, optimizer, batches()) for _ in range(MLP_EPOCHS)][-1]


def _tensors(folder: str) -> tuple[Any, Any]:
    import torch

    x, y = map(torch.from_numpy, _arrays(folder, np.float32))
    return x, y[:, None]


def _network(features: int) -> Any:
    from torch import nn

    first, second = HIDDEN
    layers = nn.Linear(features, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(second, 1))


def _epoch(model: Any, optimizer: Any, batches: Iterable[Any]) -> float:
    from torch.nn.functional import mse_loss

    total, rows = 0.0, 0
    for x, y in batches:
        optimizer.zero_grad()
        loss = mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        total, rows = total + loss.item() * len(x), rows + len(x)
    return total / rows
