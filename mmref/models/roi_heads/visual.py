"""MAttNet's three views of a region."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmref.models.roi_heads.layout import BOX_NUMBERS, NEIGHBOURS, Layout
from mmref.models.roi_heads.norms import NormaliseScale, RowNorm

LOCATION_NUMBERS = BOX_NUMBERS * (1 + NEIGHBOURS)


class View(NamedTuple):
    elements: Tensor  # (K, N, C)
    present: Tensor  # (K, N): which of them exist.
    guide: Tensor | None = None  # (K, C): what reweights the words, if not the elements' mean.


def _all_present(elements: Tensor) -> View:
    return View(elements, torch.ones_like(elements[..., 0], dtype=torch.bool))


def _tamed(offsets: Tensor) -> Tensor:
    """From a small region, offsets run into the thousands; asinh keeps their order and sign."""
    return offsets.asinh()


class SubjectEncoder(nn.Module):
    """A cell is its deep feature, then an attribute feature that is `channels` wide."""

    def __init__(
        self, crop_channels: int, deep_channels: int, channels: int, released: bool
    ) -> None:
        super().__init__()
        self.out_channels = deep_channels + channels
        self.crop_scale = NormaliseScale(crop_channels)
        self.deep_scale = NormaliseScale(deep_channels)
        self.attribute = nn.Linear(crop_channels + deep_channels, channels)
        self.attribute_norm = RowNorm(channels) if released else nn.Identity()
        self.attribute_scale = NormaliseScale(channels) if released else nn.Identity()

    def forward(self, crops: Tensor, deep: Tensor) -> tuple[View, Tensor]:
        """Also each region's mean attribute feature (K, channels)."""
        crops, deep = self.crop_scale(crops), self.deep_scale(deep)
        attributes = self.attribute_norm(self.attribute(torch.cat([crops, deep], -1)))
        cells = torch.cat([deep, self.attribute_scale(attributes)], -1)
        return _all_present(cells), attributes.mean(1)


class LocationEncoder(nn.Module):
    """The region's place in the photo, and the places of the nearest regions of its category."""

    def __init__(self, channels: int, released: bool) -> None:
        super().__init__()
        self.released, self.project = released, nn.Linear(LOCATION_NUMBERS, channels)
        if released:
            self.place_scale = NormaliseScale(BOX_NUMBERS)
            self.offset_scale = NormaliseScale(BOX_NUMBERS * NEIGHBOURS)

    def forward(self, layout: Layout) -> View:
        place, offsets = layout.in_photo, layout.nearest_alike().offsets.flatten(1)
        if self.released:
            numbers = torch.cat([self.place_scale(place), self.offset_scale(offsets)], -1)
            return _all_present(self.project(numbers)[:, None])._replace(guide=numbers)
        numbers = torch.cat([4 * place - 2, _tamed(offsets)], -1)  # About equally spread out.
        return _all_present(self.project(numbers)[:, None])


class RelationEncoder(nn.Module):
    """What the regions around it look like, and where they are."""

    def __init__(self, deep_channels: int, channels: int) -> None:
        super().__init__()
        self.scale = NormaliseScale(deep_channels)
        self.appearance = nn.Linear(deep_channels, channels)
        self.offset = nn.Linear(BOX_NUMBERS, channels, bias=False)

    def forward(self, deep: Tensor, layout: Layout) -> View:
        rows, present, offsets = layout.nearest_unlike_first()
        appearances = self.appearance(self.scale(deep.mean(1)))
        return View(appearances[rows] + self.offset(_tamed(offsets)), present)
