"""Callbacks: how a training run talks to whoever started it."""

from collections.abc import Callable

from torch import Tensor

from models.training.history import FitStage, HistoryRecord

# A checkpoint, or a part of one.
StateDict = dict[str, Tensor]


class Callback:
    """The hooks that a job calls. This base class ignores them all."""

    resume_from: StateDict | None = None
    """A checkpoint of the recorded fit, from which it goes on."""

    def check_interrupt(self) -> None:
        """Called before every step of every fit. Raise to cancel the job."""

    def on_fit_begin(self, stage: FitStage) -> None:
        """Called before each of a job's fits. Only one of them, the recorded fit, has a history."""

    def on_record(self, record: HistoryRecord) -> None:
        """Called with each entry of the history."""

    def on_epoch_end(self, epoch: int, checkpoint: Callable[[], StateDict]) -> None:
        """Called between epochs, after their records. Calling `checkpoint` captures the run."""


class UnrecordedFit(Callback):
    """The callback of a fit that has no history or checkpoints, but can still be cancelled."""

    def __init__(self, job_callback: Callback) -> None:
        self._job_callback = job_callback

    def check_interrupt(self) -> None:
        self._job_callback.check_interrupt()


class HistoryBuffer(UnrecordedFit):
    """The callback of a fit whose history is kept in memory, in case its model is served."""

    def __init__(self, job_callback: Callback) -> None:
        super().__init__(job_callback)
        self.records: list[HistoryRecord] = []

    def on_record(self, record: HistoryRecord) -> None:
        self.records.append(record)
