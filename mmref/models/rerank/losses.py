"""What the re-ranking head learns from."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor

from mmref.models.base import Features
from mmref.models.boxes import overlaps, sizes_of, target_overlaps
from mmref.structures.records import Record
from mmref.structures.thresholds import HIT_IOU

_NEAR_IOU = 0.35


def compare_with_targets(boxes: Tensor, sample: DetDataSample) -> Features:
    """For each expression's listed `boxes` (Q, k, 4). Rows past the sample's own have no target.

    Returns:
        hits: (Q, k) whether a box is right for some target.
        wanted: (Q, k) its share of the choice. Targets share alike, and better boxes get more.
        misplacement: (Q,) how far the edges of those that hit are off, by those shares.
        is_own: (Q,) whether the expression is the sample's own.
    """
    count = len(sample.expressions)
    ious = F.pad(target_overlaps(boxes[:count], sample), (0, 0, 0, 0, 0, len(boxes) - count))
    shares = F.normalize(torch.where(ious >= HIT_IOU, ious**4, 0.0), 1, 1)
    shares = shares / shares.sum((1, 2), keepdim=True).clamp(min=1)
    errors = _box_errors(boxes[:, :, None], sample.gt_instances.bboxes)
    return {
        "hits": (ious >= HIT_IOU).any(2),
        "wanted": shares.sum(2),
        "misplacement": (errors * shares).sum((1, 2)),
        "is_own": torch.arange(len(boxes), device=boxes.device) < count,
    }


def ranking_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """(Q,): a softmax over the shortlist and "none of them", which is wanted if no box hits."""
    wanted = torch.cat([wanted, wanted.sum(1, keepdim=True) == 0], 1)
    return F.cross_entropy(F.pad(logits, (0, 1)), wanted, reduction="none")


def proposal_loss(
    photos: list[Features], samples: Sequence[DetDataSample], count: int, has_every_object: bool
) -> Tensor:
    """Every annotated object, mentioned or not, teaches those near it of the `count` best boxes."""
    losses = []
    for photo, sample in zip(photos, samples, strict=True):
        boxes, fit = photo["boxes"][:count], photo["fit"][:count]
        objects = F.pad(sample.gt_instances.bboxes, (0, 0, 0, 1))  # A photo may have none.
        ious, nearest = overlaps(boxes.detach()[:, None], objects)[0].max(1)
        shares = F.normalize(ious * (ious > _NEAR_IOU), 1, 0)
        loss = (_box_errors(boxes, objects[nearest]) * shares).sum()
        is_known = ((ious > _NEAR_IOU) | has_every_object).float()
        wanted = (2 * ious - 0.6).clamp(0, 1)
        loss = loss + F.binary_cross_entropy_with_logits(fit, wanted, is_known)
        losses.append(loss * len(sample.expressions))
    return torch.stack(losses).sum()


def _box_errors(boxes: Tensor, truth: Tensor) -> Tensor:
    """How far the four edges are from the true ones, in sizes of the true box."""
    sizes = sizes_of(truth, 1)
    return ((boxes - truth) / torch.cat([sizes, sizes], -1)).abs().sum(-1)


def absent_rows(records: Sequence[Record], count: int) -> list[list[int]]:
    """For each photo, up to `count` of the batch's expressions about a category that it lacks."""
    wanted = [record.categories[target] for record in records for target in record.first_targets]
    order = torch.randperm(len(wanted)).tolist()
    chosen = []
    for number, record in enumerate(records):
        start, present = number * len(order) // len(records), {"", *record.categories}
        rows = [row for row in order[start:] + order[:start] if wanted[row] not in present]
        chosen.append(rows[:count] if all(record.categories) else [])
    return chosen
