"""Bringing any pyramid to the one size and width that a correlation head filters."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from mmref.models.backbones.probing import Shapes, as_levels


class AlignLevels(nn.ModuleList):
    """Gives the maps finest first, each like the finest. Maps that are so already are untouched."""

    def __init__(self, shapes: Shapes) -> None:
        self.order = sorted(range(len(shapes.strides)), key=shapes.strides.__getitem__)
        self.channels, self.stride = shapes.channels[self.order[0]], shapes.strides[self.order[0]]
        widths = (shapes.channels[level] for level in self.order)
        super().__init__(
            nn.Identity() if x == self.channels else nn.Conv2d(x, self.channels, 1) for x in widths
        )

    def forward(self, maps: Tensor | Sequence[Tensor]) -> list[Tensor]:
        levels = [project(as_levels(maps)[x]) for project, x in zip(self, self.order, strict=True)]
        return [resized_like(level, levels[0]) for level in levels]


def resized_like(maps: Tensor, other: Tensor) -> Tensor:
    fits = maps.shape[2:] == other.shape[2:]
    return maps if fits else F.interpolate(maps, other.shape[2:], mode="bilinear")
