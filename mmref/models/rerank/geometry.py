"""Boxes, and pairs of boxes, as numbers for the head. Boxes are in fractions of the photo."""

import torch
from torch import Tensor

BOX_CHANNELS = 11
PAIR_CHANNELS = 11


def _sizes(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """For boxes that broadcast: their IoU, and the share of `second` that is inside `first`."""
    sides = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
    areas = [size[..., 0] * size[..., 1] for size in (_sizes(first), _sizes(second))]
    return shared / (areas[0] + areas[1] - shared), shared / areas[1]


def describe_boxes(boxes: Tensor) -> Tensor:
    sizes, centres = _sizes(boxes), _centres(boxes)
    off_centre = (centres - 0.5).norm(dim=-1, keepdim=True)
    return torch.cat(
        [4 * boxes - 2, 4 * centres - 2, 4 * sizes - 1, sizes.log() + 1.5, 4 * off_centre - 1], -1
    )


def describe_pairs(boxes: Tensor) -> Tensor:
    """(Q, k, k, channels): box j as seen from box i."""
    own, other = boxes[:, :, None], boxes[:, None]
    step = _centres(other) - _centres(own)
    iou, inside = overlaps(own, other)
    ratios = _sizes(boxes).log()[:, None] - _sizes(boxes).log()[:, :, None]
    singles = [4 * step.norm(dim=-1) - 1, 2 * iou, 2 * inside, 2 * inside.mT]
    lower = 4 * (other[..., 3:] - own[..., 3:])  # What is nearer to the camera ends lower.
    return torch.cat([3 * step, torch.tanh(25 * step), ratios, lower, torch.stack(singles, -1)], -1)
