"""A training step on CUDA, recorded once as a graph and then replayed.

A step is up to some hundreds of tiny kernels, and launching them one by one takes far longer than
running them.
"""

import gc
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from models.rows import Rows
from models.training.step import Outcome, Step


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Rows
    outcome: Outcome


class Replayed:
    """A step whose outcome holds until its next call. It may not read anything back to the host."""

    def __init__(self, step: Step, weights: Tensor) -> None:
        self._step, self._rate = step, weights.new_zeros(())
        self._stream = _side_stream(weights.device)
        self._rehearsed: set[int] = set()
        self._recordings: dict[int, _Recording] = {}

    def __call__(self, batch: Rows, rate: float) -> Outcome:
        self._rate.fill_(rate)
        if (size := len(batch)) not in self._rehearsed:
            self._rehearsed.add(size)
            return self._rehearse(batch)
        if size not in self._recordings:
            self._recordings[size] = self._record(batch.map(torch.clone))
        graph, inputs, outcome = self._recordings[size]
        for own, given in zip(inputs.tensors, batch.tensors, strict=True):
            own.copy_(given)
        graph.replay()
        return outcome

    def _rehearse(self, batch: Rows) -> Outcome:
        """A real step, in which the libraries set up for the stream what a graph cannot hold."""
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            outcome = self._step(batch, self._rate)
        usual.wait_stream(self._stream)
        return outcome

    def _record(self, batch: Rows) -> _Recording:
        gc.collect()  # a failed job's graph, if it were freed meanwhile, would spoil the recording
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
            return _Recording(graph, batch, self._step(batch, self._rate))


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
