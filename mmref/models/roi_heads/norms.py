"""The ways in which MutAtt normalises its features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1, eps=1e-6)


class NormaliseScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return unit(features) * self.scale


class RowNorm(nn.BatchNorm1d):
    """BatchNorm and a ReLU over (..., C). A lone row takes the running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        rows = features.flatten(0, -2)
        is_batch = self.training and len(rows) > 1
        statistics = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(rows, *statistics, is_batch).relu().view_as(features)
