"""K-fold bagging: each member of the ensemble holds out a different fold of the training rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.data.arrays import IndexArray, MatrixBuilder
from models.data.tensors import EncodedRows
from models.families.mlp.ensemble import EnsembleNetwork
from models.spec.job import JobSpec
from models.training.losses import Loss, constant_outputs
from models.training.objective import Objective
from models.validation.splitters import GroupSplitter, round_robin_folds

# Input noise starts here and shrinks with the unexplained share of the loss, so that noisy tables
# are regularised and exact ones are not.
MAX_NOISE = 0.5
NOISE_MOMENTUM = 0.9
SAMPLE_ROWS = 50_000
# How many rows are held out by two members.
MIN_PAIRED_ROWS = 100
MAX_PAIRED_ROWS = 2000
MAX_PAIRED_SHARE = 0.3


def with_folds(
    rows: EncodedRows, groups: IndexArray | None, spec: JobSpec, members: int
) -> EncodedRows:
    """The rows with their folds: for each, the two members that hold it out, usually the same.

    A few rows are held out by two different members, to measure what averaging members gains.
    """
    if groups is None or np.count_nonzero(np.bincount(groups)) < members:
        groups = np.arange(len(rows))
    _, firsts, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if spec.validation.group is not None and len(firsts) < len(rows):
        first = GroupSplitter(groups, spec.seed).folds(members)
    else:
        # Folds that were balanced by a numeric target would share its noise, and flatter the model.
        classes = rows.target[firsts, 0].cpu().numpy() if spec.task == "classification" else None
        first = round_robin_folds(len(firsts), members, spec.seed, classes)[group_of_row]

    second = first
    if spec.validation.is_unspecified and members > 2:
        random = np.random.default_rng(spec.seed)
        wanted = np.clip(len(rows) / members, MIN_PAIRED_ROWS, MAX_PAIRED_ROWS)
        is_paired = random.random(len(firsts)) < min(wanted / len(rows), MAX_PAIRED_SHARE)
        offset = random.integers(1, members, len(firsts)) * is_paired
        second = ((first + offset[group_of_row]) % members).astype(np.int8)
    fold = torch.from_numpy(np.column_stack([first, second]))
    return replace(rows, fold=fold.to(rows.target.device))


class BaggingObjective(Objective):
    """The sum of the members' losses, each on the rows outside its own fold.

    All members see the same batch, and give no weight to their own rows. So the batch is gathered
    and expanded once, rather than once for each member.
    """

    network: EnsembleNetwork

    def __init__(self, network: EnsembleNetwork, loss: Loss, rows: EncodedRows) -> None:
        super().__init__(network, loss)
        assert rows.fold is not None
        self._rows = rows
        self._members = torch.arange(network.members, device=rows.device).view(-1, 1, 1)
        fold = rows.fold[:, 0].cpu().numpy()
        by_member = [np.flatnonzero(fold == member) for member in range(network.members)]
        longest = max(map(len, by_member))
        # (members, rows of the longest fold). A shorter fold repeats its first rows.
        self._held_out = torch.from_numpy(np.stack([np.resize(i, longest) for i in by_member]))

        self._constant = rows.to_device(constant_outputs(loss, rows))
        sample = rows.sample(SAMPLE_ROWS).on_device()
        constant_losses = loss.value(self._constant.expand(len(sample), -1), sample.target)
        self._constant_loss = sample.weigh(constant_losses).mean() + 1e-12

    @torch.no_grad()
    def initialise_network(self) -> None:
        """Start a new network at the best constant prediction, with the most noise."""
        self.network.biases[-1].copy_(self._constant)
        self.network.noise.fill_(MAX_NOISE)

    def summed_loss(self, block: EncodedRows) -> Tensor:
        assert block.fold is not None
        members = self.network.members
        trains = block.fold.ne(self._members).all(-1, keepdim=True)
        weight = block.weigh(trains * (members / (members - 1)))
        outputs = self.network.member_outputs(block.numbers, block.codes)
        return (self.loss.value(outputs, block.target) * weight).sum()

    def backward(self, rows: EncodedRows, scale: float = 1.0) -> Tensor:
        """As `Objective.backward`, but it returns the members' mean loss, and adapts the noise."""
        loss = super().backward(rows, scale) / self.network.members
        unexplained = (loss / (scale * self._constant_loss)).clamp(max=1)
        self.network.noise.lerp_(MAX_NOISE * unexplained, 1 - NOISE_MOMENTUM)
        return loss

    def out_of_fold_losses(self) -> Tensor:
        """Each member's mean loss on its own fold."""
        total = self.network.noise.new_zeros(self.network.members)
        for _, block, outputs in self._out_of_fold_blocks():
            total += block.weigh(self.loss.value(outputs, block.target)).sum((1, 2))
        return total / self._held_out.shape[1]

    def out_of_fold_outputs(self) -> Tensor:
        """For each row, the outputs of the member that did not train on it."""
        outputs = MatrixBuilder(len(self._rows), self.loss.outputs, np.float32).finish()
        for indexes, _, block_outputs in self._out_of_fold_blocks():
            outputs[indexes.numpy()] = block_outputs.cpu().numpy()
        return torch.from_numpy(outputs)

    @torch.no_grad()
    def paired_outputs(self) -> tuple[IndexArray, Tensor]:
        """The rows that two members held out, and (2, rows, outputs) for those two members."""
        assert self._rows.fold is not None
        fold = self._rows.fold.cpu()
        indexes = (fold[:, 0] != fold[:, 1]).nonzero()[:, 0]
        outputs = []
        for block in self._rows.take(indexes).blocks(self.network.block_rows):
            assert block.fold is not None
            holders = block.fold.T.long()[..., None].expand(-1, -1, self.loss.outputs)
            outputs.append(
                self.network.member_outputs(block.numbers, block.codes).gather(0, holders)
            )
        return indexes.numpy(), torch.cat(outputs, 1)

    def _out_of_fold_blocks(self) -> Iterator[tuple[Tensor, EncodedRows, Tensor]]:
        """Blocks of every member's own fold: the rows' indexes, the rows and the outputs."""
        size = self._rows.block_size(self.network.block_rows) // self.network.members + 1
        for indexes in torch.split(self._held_out, size, dim=1):
            rows = self._rows.take(indexes.flatten()).on_device()
            by_member = rows.map(partial(torch.unflatten, dim=0, sizes=indexes.shape))
            with torch.no_grad():
                outputs = self.network.member_outputs(by_member.numbers, by_member.codes)
            yield indexes, by_member, outputs
