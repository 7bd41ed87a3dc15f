"""What the models that give a set of objects, each with its own score, share."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from mmref.models.boxes import overlaps
from mmref.structures.answers import SAME_OBJECT_IOU
from mmref.structures.records import Record


def learn_finds_sets(config: dict, records: Sequence[Record]) -> dict:
    """A model gives sets once it has been trained on any text with no target or several."""
    has_sets = config.get("finds_sets") or any(record.has_sets for record in records)
    return {"finds_sets": True} if has_sets else {}


def calibrated(logits: Tensor, calibration: Tensor) -> Tensor:
    """`calibration` is the logarithm of a slope, and a bias."""
    return logits * calibration[0].exp() + calibration[1]


def set_calibration_loss(
    logits: Tensor, boxes: Tensor, hits: Tensor, calibration: Tensor
) -> Tensor:
    """(Q,), over those of the candidates (Q, k) that no better one covers, as users see them."""
    is_same = overlaps(boxes[:, :, None], boxes[:, None])[0] >= SAME_OBJECT_IOU
    is_shown = ~(is_same & (logits[:, None] > logits[..., None])).any(2) & logits.isfinite()
    scores = calibrated(logits.detach().nan_to_num(neginf=0), calibration)
    surprise = F.binary_cross_entropy_with_logits(scores, hits.float(), reduction="none")
    return (surprise * is_shown).sum(1)
