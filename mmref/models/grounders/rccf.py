"""RCCF: Liao et al., "A Real-Time Cross-modality Correlation Filtering Method", CVPR 2020."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmref.models.backbones.probing import as_levels, build_backbone
from mmref.models.base import Features, Grounder
from mmref.models.boxes import target_boxes, target_overlaps
from mmref.models.necks.align import AlignLevels
from mmref.models.sets import calibrated, learn_finds_sets, set_calibration_loss
from mmref.models.text.base import TextEncoder
from mmref.structures.geometry import Frame
from mmref.structures.thresholds import HIT_IOU
from mmref.utils.errors import MMRefError

_CALIBRATED_PEAKS = 8


def build_parts(
    backbone: dict, neck: dict | None, head: dict, text_encoder: TextEncoder, frame: Frame
) -> tuple[Any, Any, AlignLevels, Any]:
    """A backbone, its neck, what aligns their maps, and a head that is told their shape."""
    trunk, merger, shapes = build_backbone(backbone, neck, frame)
    align = AlignLevels(shapes)
    given = {
        "channels": align.channels,
        "levels": len(align),
        "stride": align.stride,
        "text_channels": text_encoder.sentence_channels,
    }
    built = MODELS.build({**given, **head}).to(memory_format=torch.channels_last)
    return trunk, merger, align, built


@MODELS.register_module()
class RCCF(Grounder):
    """One stage: the text becomes a filter, and the candidates are the cells of its response.

    Args:
        finds_sets: Learned from the data. Each high peak is then an object, and has a calibrated
            score.
    """

    silent_parts = set_parts = ("calibration",)
    learned_fields = ("finds_sets",)
    learn = staticmethod(learn_finds_sets)

    def __init__(
        self,
        backbone: dict,
        head: dict,
        neck: dict | None = None,
        finds_sets: bool = False,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        self.finds_sets = finds_sets
        if finds_sets:
            self.calibration = nn.Parameter(torch.zeros(2))
        self.backbone, self.neck, self.align, self.head = build_parts(
            backbone, neck, head, self.text_encoder, self.frame
        )
        if finds_sets and not hasattr(self.head, "set_loss"):
            raise MMRefError(
                f"Some texts mean no object or several, and {type(self.head).__name__} has no "
                "`set_loss` to learn them with. Add one, or leave such texts out."
            )

    def image_network(self) -> list[nn.Module]:
        return [self.backbone, self.neck] if self.with_neck else [self.backbone]

    def encode_photos(
        self,
        canvases: Sequence[Tensor],
        windows: Tensor,
        candidates: Sequence[InstanceData] | None = None,
    ) -> list[Features]:
        levels = self.backbone(self.normalise(canvases))
        levels = self.neck(as_levels(levels)) if self.with_neck else levels
        return self.head.encode_photos(self.align(levels), windows)

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        return self.head.encode_texts(self.text_encoder(tokens, mask))

    def score(self, photo: Features, texts: Features) -> Tensor:
        return self.head.score(photo, texts)

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        return self.head.boxes(photo, texts, picks)

    def confidence(self, photo: Features, scores: Tensor) -> Tensor:
        return (calibrated(scores, self.calibration) if self.finds_sets else scores).sigmoid()

    def eligible(self, photo: Features, scores: Tensor) -> Tensor:
        return self.head.peaks(photo, scores)

    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        if not self.finds_sets:
            return self.head.loss(photos, texts, list(map(target_boxes, samples)))
        surprise = torch.cat(list(map(self._calibration_loss, photos, texts, samples)))
        return {**self.head.set_loss(photos, texts, samples), "loss_calibration": surprise.sum()}

    def _calibration_loss(self, photo: Features, texts: Features, sample: DetDataSample) -> Tensor:
        """The focal loss leaves true peaks well under 1."""
        with torch.no_grad():
            peaks = self.eligible(photo, self.score(photo, texts).float())
            logits, picks = peaks.topk(min(_CALIBRATED_PEAKS, peaks.shape[1]))
            boxes = self.boxes(photo, texts, picks)
        hits = (target_overlaps(boxes, sample) >= HIT_IOU).any(2)
        return set_calibration_loss(logits, boxes, hits, self.calibration)

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        heat = self.score(photo, texts).float().sigmoid().unflatten(1, photo["inside"].shape)
        canvas = heat.new_tensor([0, 0, self.frame.size, self.frame.size])
        return {"heat": heat, "heat_box": canvas.expand(picks.shape[0], 4)}
