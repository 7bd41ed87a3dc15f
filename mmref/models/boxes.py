"""Arithmetic on boxes (..., 4) that every model shares."""

from mmdet.structures import DetDataSample
from torch import Tensor


def centres_of(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes_of(boxes: Tensor, least: float = 1e-3) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=least)


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """For boxes that broadcast: their IoU, and the share of `second` that is inside `first`."""
    sides = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
    areas = [size[..., 0] * size[..., 1] for size in (sizes_of(first), sizes_of(second))]
    return shared / (areas[0] + areas[1] - shared), shared / areas[1]


def target_rows(sample: DetDataSample) -> Tensor:
    """(Q,): each expression's row of `gt_instances`, where each has one target."""
    return sample.expressions.targets.byte().argmax(1)


def target_boxes(sample: DetDataSample) -> Tensor:
    """(Q, 4): each expression's box, where each has one target."""
    return sample.gt_instances.bboxes[target_rows(sample)]


def target_overlaps(boxes: Tensor, sample: DetDataSample) -> Tensor:
    """(Q, k, N): IoUs of each expression's `boxes` (Q, k, 4) with its targets; 0 with the rest."""
    ious = overlaps(boxes.detach()[:, :, None], sample.gt_instances.bboxes)[0]
    return ious * sample.expressions.targets[:, None]
