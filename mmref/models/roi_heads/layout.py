"""Where regions lie: in their photo, and among each other."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmref.models.boxes import centres_of, sizes_of

NEIGHBOURS = 5
BOX_NUMBERS = 5
_FARTHER_THAN_ANY = 4.0  # Distances are in diagonals of the photo.


class Neighbours(NamedTuple):
    """Nearest first, with the empty slots last."""

    rows: Tensor  # (K, 5): which regions they are; 0 in an empty slot.
    present: Tensor  # (K, 5)
    offsets: Tensor  # (K, 5, 5): `relative_boxes` from the region's centre; 0 in an empty slot.


def relative_boxes(boxes: Tensor, origins: Tensor, units: Tensor) -> Tensor:
    """(..., 5): corners from `origins` and area, in `units` of width and height."""
    width, height = (sizes_of(boxes, 1) / units).unbind(-1)
    corners = [(corner - origins) / units for corner in boxes.split(2, -1)]
    return torch.cat([*corners, (width * height)[..., None]], -1)


class Layout:
    """K regions, of one photo or of several.

    Args:
        windows: (4,) the part of the canvas that is photo, or (K, 4) for each region's.
        owners: (K,) which photo each region is in, if there are several.
    """

    def __init__(
        self, boxes: Tensor, labels: Tensor, windows: Tensor, owners: Tensor | None = None
    ) -> None:
        self.boxes = boxes
        self.in_photo = relative_boxes(boxes, windows[..., :2], sizes_of(windows, 1))
        centres, diagonals = centres_of(boxes), sizes_of(windows, 1).norm(dim=-1, keepdim=True)
        self._distances = (centres[:, None] - centres).norm(dim=-1) / diagonals
        self._alike = labels[:, None] == labels
        rows = torch.arange(boxes.shape[0], device=boxes.device)
        self._others = rows[:, None] != rows
        if owners is not None:
            self._others &= owners[:, None] == owners

    def nearest_alike(self) -> Neighbours:
        return self._first(self._distances, self._others & self._alike)

    def nearest_unlike_first(self) -> Neighbours:
        return self._first(self._distances + _FARTHER_THAN_ANY * self._alike, self._others)

    def _first(self, ranks: Tensor, allowed: Tensor) -> Neighbours:
        ranks = F.pad(ranks.masked_fill(~allowed, torch.inf), (0, NEIGHBOURS), value=torch.inf)
        ranks, rows = ranks.topk(NEIGHBOURS, largest=False)
        present = ranks < torch.inf
        rows, own = rows * present, self.boxes[:, None]
        offsets = relative_boxes(self.boxes[rows], centres_of(own), sizes_of(own, 1))
        return Neighbours(rows, present, offsets * present[..., None])
