"""MAttNet's three views of a region. Each gives elements (K, N, C), and which exist (K, N)."""

import torch
from torch import Tensor, nn

from mmref.models.roi_heads.guidance import unit
from mmref.models.roi_heads.layout import BOX_NUMBERS, NEIGHBOURS, Layout


def _all_present(elements: Tensor) -> tuple[Tensor, Tensor]:
    return elements, torch.ones_like(elements[..., 0], dtype=torch.bool)


def _tamed(offsets: Tensor) -> Tensor:
    """From a small region, offsets run into the thousands; asinh keeps their order and sign."""
    return offsets.asinh()


class NormaliseScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return unit(features) * self.scale


class SubjectEncoder(nn.Module):
    """A cell is its deep feature, then an attribute feature that is `channels` wide."""

    def __init__(self, crop_channels: int, deep_channels: int, channels: int) -> None:
        super().__init__()
        self.out_channels = deep_channels + channels
        self.crop_scale = NormaliseScale(crop_channels)
        self.deep_scale = NormaliseScale(deep_channels)
        self.attribute = nn.Linear(crop_channels + deep_channels, channels)

    def forward(self, crops: Tensor, deep: Tensor) -> tuple[Tensor, Tensor]:
        crops, deep = self.crop_scale(crops), self.deep_scale(deep)
        attributes = self.attribute(torch.cat([crops, deep], -1))
        return _all_present(torch.cat([deep, attributes], -1))


class LocationEncoder(nn.Module):
    """The region's place in the photo, and the places of the nearest regions of its category."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(BOX_NUMBERS * (1 + NEIGHBOURS), channels)

    def forward(self, layout: Layout) -> tuple[Tensor, Tensor]:
        place = 4 * layout.in_photo - 2  # About as spread out as the offsets.
        numbers = torch.cat([place, _tamed(layout.nearest_alike().offsets).flatten(1)], -1)
        return _all_present(self.project(numbers)[:, None])


class RelationEncoder(nn.Module):
    """What the regions around it look like, and where they are."""

    def __init__(self, deep_channels: int, channels: int) -> None:
        super().__init__()
        self.scale = NormaliseScale(deep_channels)
        self.appearance = nn.Linear(deep_channels, channels)
        self.offset = nn.Linear(BOX_NUMBERS, channels, bias=False)

    def forward(self, deep: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        rows, present, offsets = layout.nearest_unlike_first()
        appearances = self.appearance(self.scale(deep.mean(1)))
        return appearances[rows] + self.offset(_tamed(offsets)), present
