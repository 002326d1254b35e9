"""Choosing between regression and classification."""

import numpy as np
import pytest

from models.errors import InvalidInputError
from models.pipeline.plan import plan_job
from models.spec.job import JobSpec
from tests.models.fitting import load


def task_of(y, **settings):
    _, columns = load({"x": np.sin(np.arange(len(y))), "y": y})
    return plan_job(JobSpec(target="y", **settings), columns, len(y)).spec.task


@pytest.mark.parametrize(
    "codes", [[1, 2, 3, 5, 6, 7], [200, 404, 500], [-1, 0, 1], [0, 1, 9], [101, 102, 103]], ids=str
)
def test_a_few_repeated_whole_numbers_could_be_codes(codes):
    with pytest.raises(InvalidInputError, match=", ".join(map(str, codes))) as raised:
        task_of(codes * 20)
    assert raised.value.code == "ambiguous_task"
    assert task_of(codes * 20, task="classification") == "classification"


@pytest.mark.parametrize(
    "y",
    [
        [*range(3, 10)] * 20,
        [3, 4, 5, 6, 7, 9] * 20,
        [*range(11)] * 20,
        [0.5, 1, 1.5] * 20,
        [2, 4, 6],
        [100, 100, 250, 300, 300],
    ],
    ids=["ratings", "ratings without an 8", "counts", "halves", "the line", "a tiny table"],
)
def test_amounts_are_regressed(y):
    assert task_of(y) == "regression"


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (np.arange(60) % 44 * 3500, {"model": {"loss": "log"}}),
        (np.arange(2000) * 10, {"model": {"loss": "log"}}),
        (np.arange(400) % 30 + 0.99, {"model": {"loss": "log"}}),
        (np.arange(60) * 7, {"task": "classification"}),
    ],
)
def test_amounts_are_not_classified(y, settings):
    with pytest.raises(InvalidInputError, match="take the logarithm of the target"):
        task_of(y, **settings)


def test_many_classes_with_a_few_rows_each_are_classified():
    assert task_of([*range(30)] * 3, model={"loss": "log"}) == "classification"
    assert task_of(["a", "b", "c"]) == "classification"
