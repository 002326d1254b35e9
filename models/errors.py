"""Errors and warnings, as users see them."""

from collections.abc import Sequence
from itertools import islice

from pydantic import BaseModel

# The most warnings, or faulty cells, that one answer lists.
MAX_REPORTED = 20


class GradfitWarning(BaseModel, frozen=True):
    """A warning: the work went ahead, and the user should know how."""

    code: str
    message: str


class CellError(BaseModel, frozen=True):
    """The place of a fault in an input table. `row` counts data rows from 0."""

    row: int | None = None
    column: str | None = None
    value: str | None = None
    message: str


class GradfitError(Exception):
    """A failure with a stable `code`, and a `detail` that names the cause and the remedy."""

    def __init__(self, code: str, detail: str, errors: Sequence[CellError] = ()) -> None:
        self.code = code
        self.detail = detail
        self.errors = list(errors[:MAX_REPORTED])
        # Passing every argument on lets the error be pickled from a child process.
        super().__init__(code, detail, self.errors)

    def __str__(self) -> str:
        return self.detail


class InvalidInputError(GradfitError):
    """An input that was understood, and cannot be used."""


class UnsupportedFormatError(GradfitError):
    """An input of a kind that gradfit does not read."""


class TooLargeError(GradfitError):
    """An input past a stated limit."""


class TrainingError(GradfitError):
    """A training run that ended without a model."""


def quote_names(names: Sequence[object], limit: int = 8) -> str:
    """List users' names or values in a message of bounded length."""
    shown = ", ".join(repr(name)[:80] for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def conflict(detail: str) -> InvalidInputError:
    """The error for settings that contradict each other."""
    return InvalidInputError("conflicting_settings", detail)
