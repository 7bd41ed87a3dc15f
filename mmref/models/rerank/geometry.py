"""Boxes, and pairs of boxes, as numbers for the head. Boxes are in fractions of the photo."""

import torch
from torch import Tensor

from mmref.models.boxes import centres_of, overlaps, sizes_of

BOX_CHANNELS = 11
PAIR_CHANNELS = 11


def describe_boxes(boxes: Tensor) -> Tensor:
    sizes, centres = sizes_of(boxes), centres_of(boxes)
    off_centre = (centres - 0.5).norm(dim=-1, keepdim=True)
    return torch.cat(
        [4 * boxes - 2, 4 * centres - 2, 4 * sizes - 1, sizes.log() + 1.5, 4 * off_centre - 1], -1
    )


def describe_pairs(boxes: Tensor) -> Tensor:
    """(Q, k, k, channels): box j as seen from box i."""
    own, other = boxes[:, :, None], boxes[:, None]
    step = centres_of(other) - centres_of(own)
    iou, inside = overlaps(own, other)
    ratios = sizes_of(boxes).log()[:, None] - sizes_of(boxes).log()[:, :, None]
    singles = [4 * step.norm(dim=-1) - 1, 2 * iou, 2 * inside, 2 * inside.mT]
    lower = 4 * (other[..., 3:] - own[..., 3:])  # What is nearer to the camera ends lower.
    return torch.cat([3 * step, torch.tanh(25 * step), ratios, lower, torch.stack(singles, -1)], -1)


def lie_towards(boxes: Tensor) -> Tensor:
    """(Q, k, 4, k): from 0 to 1, whether box j is right of, below, left of and above box i."""
    step = (centres_of(boxes)[:, None] - centres_of(boxes)[:, :, None]).mT
    return (40 * torch.cat([step, -step], 2)).clamp(0, 1)
