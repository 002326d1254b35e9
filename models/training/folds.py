"""Training an ensemble whose members each hold out a different fold of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.linear.problem import best_constant, to_device
from models.memory import Matrix
from models.networks.ensemble import Ensemble
from models.rows import Rows
from models.splits import assign_folds
from models.training.objectives import Learner, Objective, RowsObjective

# Input noise starts here and shrinks with the unexplained share of the loss, so that noisy tables
# are regularised and exact ones are not.
NOISE = 0.5
NOISE_MEMORY = 0.9
SAMPLE_ROWS = 50_000


class Folds:
    def __init__(self, learner: Learner, rows: Rows, seed: int, is_new: bool) -> None:
        """Rows that come with their folds keep them."""
        network, loss = learner.network, learner.loss
        assert isinstance(network, Ensemble)
        self._learner, self._network, self._loss, members = learner, network, loss, network.members
        if rows.fold is None:
            dealt = assign_folds(len(rows), members, seed, rows.target[:, 0].cpu().numpy())
            rows = replace(rows, fold=torch.from_numpy(dealt)[:, None].to(rows.target.device))
        assert rows.fold is not None
        self.rows, fold = rows, rows.fold[:, 0].cpu().numpy()
        self._members = torch.arange(members, device=rows.device).view(-1, 1, 1)
        # (members, rows of the longest fold), a shorter one repeating its first rows.
        own = [np.flatnonzero(fold == member) for member in range(members)]
        longest = max(map(len, own))
        self._held = torch.from_numpy(np.stack([np.resize(rows, longest) for rows in own]))

        constant = to_device(best_constant(rows, loss), rows)
        sample = rows.sample(SAMPLE_ROWS).on_device()
        spread = sample.weigh(loss.value(constant.expand(len(sample), -1), sample.target)).mean()
        self._constant_loss = spread + 1e-12
        if is_new:
            network.biases[-1].detach().copy_(constant)
            network.noise.fill_(NOISE)

    def objective(self, batch: Rows) -> Objective:
        """All members see the batch, and each gives no weight to its own fold."""
        members = self._network.members
        assert batch.fold is not None
        trains = batch.fold.ne(self._members) * (members / (members - 1))
        masked = RowsObjective(self._learner, replace(batch, weight=batch.weigh(trains)))
        return _SteeringNoise(masked, self._network.noise, self._constant_loss)

    def _held_out(self) -> Iterator[tuple[Tensor, Rows, Tensor]]:
        """Blocks of each member's own fold: their indexes, the rows and the member's outputs."""
        size = self.rows.block_size(self._network.block_rows) // len(self._held) + 1
        for indexes in torch.split(self._held, size, dim=1):
            flat = self.rows.take(indexes.flatten()).on_device()
            block = flat.map(partial(torch.unflatten, dim=0, sizes=indexes.shape))
            with torch.no_grad():
                outputs = self._network(block.numbers, block.codes)
            yield indexes, block, outputs

    def losses(self) -> Tensor:
        """Each member's mean loss on its own fold."""
        total = self._network.noise.new_zeros(len(self._held))
        for _, block, outputs in self._held_out():
            total += block.weigh(self._loss.value(outputs, block.target)).sum((1, 2))
        return total / self._held.shape[1]

    def outputs(self) -> Tensor:
        """For each row, the outputs of the member that did not train on it."""
        # Filled out of order, and so mapped at once.
        gathered = Matrix(len(self.rows), self._loss.outputs, np.float32).finish()
        for indexes, _, outputs in self._held_out():
            gathered[indexes.numpy()] = outputs.cpu().numpy()
        return torch.from_numpy(gathered)


@dataclass(frozen=True)
class _SteeringNoise:
    objective: Objective
    noise: Tensor
    constant_loss: Tensor

    def value(self) -> Tensor:
        return self.objective.value()

    def differentiate(self, scale: float = 1.0) -> tuple[Tensor | float, Tensor]:
        loss, gradient = self.objective.differentiate(scale)
        unexplained = (loss / (scale * self.constant_loss)).clamp(max=1)
        self.noise.lerp_(NOISE * unexplained, 1 - NOISE_MEMORY)
        return loss, gradient
