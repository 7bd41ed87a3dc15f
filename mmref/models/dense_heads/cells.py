"""A light detector on a coarse grid, in which every cell gives a box, its worth and its name.

Boxes and points are in fractions of the canvas. Cells are flattened, so S * S is one axis.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from mmref.models.base import Features
from mmref.models.boxes import centres_of, overlaps, sizes_of
from mmref.models.dense_heads.centre_targets import may_be_unlabelled

_SPREAD = 0.25  # Of an object's weight among its cells, in sizes of its box.
_FULL_AREA = 0.03  # Smaller objects count for less: the grid is too coarse for them.
_USUAL_REACH = 0.25
_PRIOR_LOGIT = -3.0


class _Block(nn.Sequential):
    """As in ConvNeXt (Liu et al. 2022)."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(channels, channels, 7, padding=3, groups=channels),
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, 2 * channels, 1),
            nn.GELU(),
            nn.Conv2d(2 * channels, channels, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def assign_cells(points: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell: its object, how central it is there (0 outside), and its share of the loss.

    Where objects overlap, the smaller has a slight advantage.
    """
    sizes = sizes_of(objects)
    offsets, areas = ((points[:, None] - centres_of(objects)) / sizes).abs(), sizes.prod(1)
    closeness = torch.exp(-offsets.square().sum(2) / (2 * _SPREAD**2)) * (offsets.amax(2) < 0.5)
    owners = (closeness / areas**0.25).argmax(1)
    owned = closeness * F.one_hot(owners, len(objects))
    shares = owned / owned.sum(0).clamp(min=0.3) * (areas / _FULL_AREA).clamp(max=1)
    return owners, owned.sum(1), shares.sum(1)


class CellDetector(nn.Module):
    def __init__(
        self, in_channels: int, channels: int, depth: int, side: int, names: int, dropout: float
    ) -> None:
        super().__init__()
        along = (torch.arange(side) + 0.5) / side
        self.points = nn.Buffer(torch.cartesian_prod(along, along).flip(1), persistent=False)
        self.project = nn.Sequential(nn.Dropout(dropout), nn.Conv2d(in_channels, channels, 1))
        self.blocks = nn.Sequential(*(_Block(channels) for _ in range(depth)))
        self.box = nn.Linear(channels, 5)
        self.box.weight.data *= 0.1
        self.names = nn.Embedding(names, channels)  # As a table, it can grow in fine-tuning.
        nn.init.normal_(self.names.weight, std=0.01)

    def forward(self, maps: Tensor) -> Features:
        """From (B, C, S, S): `cell_boxes`, and the logits `cell_worth` and `cell_names`."""
        cells = self.blocks(self.project(maps)).flatten(2).mT
        before, after, worth = self.box(cells).float().split([2, 2, 1], 2)
        corners = (
            self.points - _USUAL_REACH * F.softplus(before),
            self.points + _USUAL_REACH * F.softplus(after),
        )
        return {
            "cell_boxes": torch.cat(corners, 2),
            "cell_worth": worth[..., 0] + _PRIOR_LOGIT,
            "cell_names": F.linear(cells, self.names.weight).float(),
        }

    def loss(
        self, photo: Features, objects: Tensor, labels: Tensor, has_every_object: bool = True
    ) -> Features:
        """Means over one photo's objects. A label of -1 teaches no name."""
        owners, closeness, shares = assign_cells(self.points, objects)
        boxes, worth, truth = photo["cell_boxes"], photo["cell_worth"], objects[owners]
        # The quality focal loss (Li et al. 2020): a cell's worth should foretell its IoU.
        wanted = overlaps(boxes.detach(), truth)[0] * closeness.sqrt()
        surprise = F.binary_cross_entropy_with_logits(worth, wanted, reduction="none")
        if not has_every_object:
            surprise = surprise * ~may_be_unlabelled(worth, closeness == 0)
        naming = F.cross_entropy(
            photo["cell_names"], labels[owners], ignore_index=-1, reduction="none"
        )
        losses = {
            "loss_cell_boxes": 2 * generalized_box_iou_loss(boxes, truth) * shares,
            "loss_cell_worth": surprise * (worth.sigmoid() - wanted).square(),
            "loss_cell_names": 0.5 * naming * shares,
        }
        return {name: x.sum() / shares.sum().clamp(min=1) for name, x in losses.items()}
