"""What the re-ranking head learns from."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor

from mmref.models.base import Features
from mmref.models.boxes import overlaps, sizes_of
from mmref.structures.records import Record
from mmref.structures.thresholds import HIT_IOU

_NEAR_IOU = 0.35


def choice_losses(
    logits: Tensor, boxes: Tensor, truth: Tensor, ious: Tensor
) -> tuple[Tensor, Tensor]:
    """(Q,) each: for the ranking of the listed `boxes`, and for the edges of those that hit.

    The better a box overlaps, the more it should be chosen; with no hit, "none" should.
    """
    wanted = torch.where(ious >= HIT_IOU, ious**4, 0.0)
    errors = _box_errors(boxes, truth.nan_to_num(0.0)[:, None])
    misplacement = (errors * F.normalize(wanted, 1)).sum(1)
    wanted = torch.cat([wanted, wanted.sum(1, keepdim=True) == 0], 1)
    ranking = F.cross_entropy(F.pad(logits, (0, 1)), F.normalize(wanted, 1), reduction="none")
    return ranking, misplacement


def proposal_loss(
    photos: list[Features], samples: Sequence[DetDataSample], count: int, has_every_object: bool
) -> Tensor:
    """Every annotated object, mentioned or not, teaches those near it of the `count` best boxes."""
    losses = []
    for photo, sample in zip(photos, samples, strict=True):
        boxes, fit = photo["boxes"][:count], photo["fit"][:count]
        objects = sample.gt_instances.bboxes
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
