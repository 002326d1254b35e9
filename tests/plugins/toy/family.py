"""k-nearest neighbours: a family that shares nothing with the built-in ones."""

import torch
from torch import nn

from models.families.base import ModelFamily
from models.families.fitting import FitResult
from models.network import Network
from models.predictor import Predictor


class NeighboursNetwork(Network):
    def __init__(self, points, targets, neighbours):
        super().__init__()
        self.points = nn.Parameter(points)
        self.targets = nn.Parameter(targets)
        self.neighbours = neighbours

    def forward(self, numbers, codes):
        nearest = torch.cdist(numbers, self.points).topk(self.neighbours, largest=False).indices
        return self.targets[nearest].mean(1)


class NeighboursFamily(ModelFamily):
    title = "Nearest neighbours"

    def fill_defaults(self, planner):
        super().fill_defaults(planner)
        planner.default("model", neighbours=3)

    def fit(self, task):
        training, validation = task.encode()
        neighbours = task.manifest.spec.model.neighbours
        network = NeighboursNetwork(training.numbers, training.target, neighbours)
        return FitResult(Predictor(task.manifest, network), training, validation)

    def build(self, manifest, tensors):
        neighbours = manifest.spec.model.neighbours
        return NeighboursNetwork(tensors["points"], tensors["targets"], neighbours)
