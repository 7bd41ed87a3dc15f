"""RCCF: Liao et al., "A Real-Time Cross-modality Correlation Filtering Method", CVPR 2020."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmref.models.base import Features, Grounder
from mmref.models.boxes import target_boxes
from mmref.models.layers.narrow import guard_narrow_layers
from mmref.models.text.base import TextEncoder
from mmref.structures.geometry import Frame
from mmref.utils.errors import MMRefError


def build_parts(
    backbone: dict, neck: dict | None, head: dict, text_encoder: TextEncoder, frame: Frame
) -> tuple[Any, Any, Any]:
    """Channels-last modules, each told the `channels` and `strides` of the one before it."""
    trunk = MODELS.build(backbone)
    coarsest = getattr(trunk, "coarsest_stride", max(trunk.strides))
    if frame.longest or frame.size % coarsest:
        raise MMRefError(f"RCCF needs a square input whose side is a multiple of {coarsest}.")
    merger = MODELS.build({"in_channels": trunk.channels, **neck}) if neck else None
    levels = (merger or trunk).channels
    given = {
        "channels": levels[0],
        "levels": len(levels),
        "stride": trunk.strides[0],
        "text_channels": text_encoder.sentence_channels,
    }
    parts = trunk, merger, MODELS.build({**given, **head})
    for part in filter(None, parts):
        part.to(memory_format=torch.channels_last)
        guard_narrow_layers(part)
    return parts


@MODELS.register_module()
class RCCF(Grounder):
    """One stage: the text becomes a filter, and the candidates are the cells of its response."""

    def __init__(self, backbone: dict, head: dict, neck: dict | None = None, **base: Any) -> None:
        super().__init__(**base)
        self.backbone, self.neck, self.head = build_parts(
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
        return self.head.encode_photos(self.neck(levels) if self.with_neck else levels, windows)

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
