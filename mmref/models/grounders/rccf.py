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
from mmref.models.boxes import target_boxes
from mmref.models.necks.align import AlignLevels
from mmref.models.text.base import TextEncoder
from mmref.structures.geometry import Frame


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
    """One stage: the text becomes a filter, and the candidates are the cells of its response."""

    def __init__(self, backbone: dict, head: dict, neck: dict | None = None, **base: Any) -> None:
        super().__init__(**base)
        self.backbone, self.neck, self.align, self.head = build_parts(
            backbone, neck, head, self.text_encoder, self.frame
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

    def eligible(self, photo: Features, scores: Tensor) -> Tensor:
        return self.head.peaks(photo, scores)

    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        return self.head.loss(photos, texts, list(map(target_boxes, samples)))

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        heat = self.score(photo, texts).float().sigmoid().unflatten(1, photo["inside"].shape)
        canvas = heat.new_tensor([0, 0, self.frame.size, self.frame.size])
        return {"heat": heat, "heat_box": canvas.expand(picks.shape[0], 4)}
