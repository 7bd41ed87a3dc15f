"""RCCF: Liao et al., "A Real-Time Cross-modality Correlation Filtering Method", CVPR 2020."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmref.core.errors import MMRefError
from mmref.models.base import Features, Grounder


@MODELS.register_module()
class RCCF(Grounder):
    """One stage: the text becomes a filter, and the candidates are the cells of its response.

    Each part is told the `channels` and `strides` of the one before it.
    """

    has_fixed_shapes = True

    def __init__(self, backbone: dict, head: dict, neck: dict | None = None, **base: Any) -> None:
        super().__init__(**base)
        self.backbone = MODELS.build(backbone)
        coarsest = getattr(self.backbone, "coarsest_stride", max(self.backbone.strides))
        if self.frame.longest or self.frame.size % coarsest:
            raise MMRefError(f"RCCF needs a square input whose side is a multiple of {coarsest}.")
        self.neck: Any = neck and MODELS.build({"in_channels": self.backbone.channels, **neck})
        levels = (self.neck or self.backbone).channels
        self.head = MODELS.build(
            {
                "channels": levels[0],
                "levels": len(levels),
                "stride": self.backbone.strides[0],
                "text_channels": self.text_encoder.sentence_channels,
                **head,
            }
        )
        self.to(memory_format=torch.channels_last)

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
        truth = [sample.gt_instances.bboxes[sample.expressions.targets] for sample in samples]
        return self.head.loss(photos, texts, truth)

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        heat = self.score(photo, texts).float().sigmoid().unflatten(1, photo["inside"].shape)
        canvas = heat.new_tensor([0, 0, self.frame.size, self.frame.size])
        return {"heat": heat, "heat_box": canvas.expand(picks.shape[0], 4)}
