"""A trunk small enough to train on a CPU in minutes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


def _block(in_channels: int, out_channels: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(
        in_channels, out_channels, kernel, stride, (kernel - stride + 1) // 2, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


@MODELS.register_module()
class SmallTrunk(nn.Module):
    """A stem to stride 4, then stages that each halve the resolution and give one map.

    Cells are told their position, which a network this shallow is slow to infer from the borders.
    """

    def __init__(
        self, stem_channels: int = 24, channels: Sequence[int] = (48, 64, 96, 128)
    ) -> None:
        super().__init__()
        self.stem = _block(3, stem_channels, 4, 4)
        self.position = nn.Linear(2, stem_channels, bias=False)
        widths = pairwise([stem_channels, *channels])
        self.reducers = nn.ModuleList(_block(fine, coarse, 3, 2) for fine, coarse in widths)
        self.mixers = nn.ModuleList(_block(width, width, 3, 1) for width in channels)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features = self.stem(pixels)
        axes = [torch.linspace(-1, 1, side, device=pixels.device) for side in features.shape[2:]]
        grid = torch.stack(torch.meshgrid(axes, indexing="ij"), -1)
        features = features + self.position(grid.to(pixels.dtype)).permute(2, 0, 1)
        pyramid = []
        for reduce, mix in zip(self.reducers, self.mixers, strict=True):
            features = reduce(features)
            features = features + mix(features)
            pyramid.append(features)
        return tuple(pyramid)
