"""RCCF as a first stage, with one more kernel that finds every object whatever the text."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmref.models.backbones.probing import as_levels
from mmref.models.base import Features
from mmref.models.boxes import centres_of, target_boxes
from mmref.models.dense_heads.centre_targets import focal_loss, may_be_unlabelled
from mmref.models.grounders.rccf import build_parts
from mmref.models.rerank.stage import NO_OBJECT, Stage
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.structures.geometry import Frame


@MODELS.register_module()
class CorrelationStage(Stage):
    """Proposes the `pool` highest peaks of that kernel's response."""

    def __init__(
        self,
        text_encoder: TextEncoder,
        frame: Frame,
        backbone: dict,
        head: dict,
        neck: dict | None = None,
        pool: int = 8,
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.align, self.head = build_parts(
            backbone, neck, head, text_encoder, frame
        )
        self.pool = pool
        self.object_kernels = nn.Parameter(0.01 * torch.randn(1, *self.head.kernel_shape))
        self.appearance_channels = self.head.levels * self.head.kernel_shape[-1]

    def image_network(self) -> list[nn.Module]:
        return [part for part in (self.backbone, self.neck) if part is not None]

    def encode_photos(self, pixels: Tensor, windows: Tensor) -> list[Features]:
        maps: Any = pixels
        for part in self.image_network():
            maps = as_levels(part(maps))
        photos = self.head.encode_photos(self.align(maps), windows)
        return [photo | self._propose(photo) for photo in photos]

    def _propose(self, photo: Features) -> Features:
        objects = {"kernels": self.object_kernels}
        response = self.head.score(photo, objects)
        peaks = self.head.peaks(photo, response.detach())
        objectness, cells = peaks.topk(min(self.pool, peaks.shape[1]))
        levels = (photo[f"level{index}"].flatten(0, 1) for index in range(self.head.levels))
        with torch.no_grad():
            boxes = self.head.boxes(photo, objects, cells)[0]
        return {
            "response": response,
            "cells": cells[0],
            "boxes": boxes,
            "objectness": objectness[0].clamp(min=NO_OBJECT),
            "appearance": torch.cat([F.embedding(cells[0], level) for level in levels], 1),
        }

    def encode_texts(self, text: EncodedText) -> Features:
        return self.head.encode_texts(text)

    @torch.no_grad()
    def prior(self, photo: Features, texts: Features) -> Tensor:
        """The text's peak may be a cell away from the object's."""
        heat = self.head.score(photo, texts).reshape(-1, 1, *photo["inside"].shape)
        return F.max_pool2d(heat, 3, stride=1, padding=1).flatten(1)[:, photo["cells"]]

    def loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        if self.finds_sets:
            losses = self.head.set_loss(photos, texts, samples)
        else:
            losses = self.head.loss(photos, texts, list(map(target_boxes, samples)))
        found = []
        for photo, sample in zip(photos, samples, strict=True):
            boxes = sample.gt_instances.bboxes
            centres = centres_of(boxes)
            in_view = ((centres >= 0) & (centres <= sample.placement.canvas_size[0])).all(1)
            heat = self.head.targets(boxes[in_view], *photo["inside"].shape).heat
            weight = len(sample.expressions) / max(1, len(heat))
            response, heat = photo["response"], F.pad(heat, (0, 0, 0, 1)).amax(0, keepdim=True)
            if not self.has_every_object:
                response = response.masked_fill(may_be_unlabelled(response, heat == 0), NO_OBJECT)
            found.append(weight * focal_loss(response, heat))
        return {**losses, "loss_objects": torch.stack(found).sum()}
