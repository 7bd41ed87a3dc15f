"""A model with no candidates, in the manner of TransVG (Deng et al., ICCV 2021)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor, nn

from mmref.models import Features, RegressionGrounder, build_backbone, target_boxes


@MODELS.register_module()
class BoxRegressor(RegressionGrounder):
    """One transformer reads the photo's cells and the words together, and gives a single box.

    TransVG reads the box from one extra token. Here the cells are pooled by attention, and the box
    starts at their mean position, which learns in far fewer steps.
    """

    def __init__(self, backbone: dict, channels: int = 64, layers: int = 2, **base: Any) -> None:
        super().__init__(**base)
        self.backbone, _, shapes = build_backbone(backbone, None, self.frame)
        side = round(self.frame.size / shapes.strides[-1])
        steps = (torch.arange(side) + 0.5) / side
        self.register_buffer("centres", torch.cartesian_prod(steps, steps).flip(1))
        self.from_cells = nn.Linear(shapes.channels[-1], channels)
        self.from_words = nn.Linear(self.text_encoder.state_channels, channels)
        self.from_centres = nn.Linear(2, channels)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                channels, 4, 2 * channels, 0.0, batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.to_weight, self.to_score = nn.Linear(channels, 1, bias=False), nn.Linear(channels, 1)
        self.to_size = nn.Linear(channels, 2)
        nn.init.constant_(self.to_size.bias, -1.5)  # About a fifth of the canvas.

    def image_network(self) -> list[nn.Module]:
        return [self.backbone]

    def encode_photos(
        self, canvases: Sequence[Tensor], windows: Tensor, candidates: None = None
    ) -> list[Features]:
        maps = self.backbone(self.normalise(canvases))[-1]
        cells = self.from_cells(maps.flatten(2).mT) + self.from_centres(self.centres)
        return [{"cells": own} for own in cells.unbind()]

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        return {"words": self.from_words(self.text_encoder(tokens, mask).states), "mask": mask}

    def regress(self, photo: Features, texts: Features) -> tuple[Tensor, Tensor]:
        cells, words = photo["cells"], texts["words"]
        tokens = torch.cat([cells.expand(words.shape[0], -1, -1), words], 1)
        padding = F.pad(~texts["mask"], (cells.shape[0], 0))
        for layer in self.layers:
            tokens = layer(tokens, src_key_padding_mask=padding)
        tokens = tokens[:, : cells.shape[0]]
        weights = self.to_weight(tokens).softmax(1).mT  # (Q, 1, cells)
        pooled = weights @ tokens
        box = torch.cat([weights @ self.centres, self.to_size(pooled).sigmoid()], -1)
        return bbox_cxcywh_to_xyxy(box) * self.frame.size, self.to_score(pooled.detach())[..., 0]

    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        outputs = zip(*map(self.regress, photos, texts), strict=True)
        boxes, logits = (torch.cat(parts)[:, 0].float() for parts in outputs)
        truth = torch.cat([target_boxes(sample) for sample in samples])
        # The score learns the chance that the box is right, which is what users take it for.
        is_hit = (bbox_overlaps(boxes, truth, is_aligned=True) >= 0.5).float()
        return {
            "loss_l1": (boxes - truth).abs().sum() / self.frame.size,
            "loss_giou": (1 - bbox_overlaps(boxes, truth, "giou", is_aligned=True)).sum(),
            "loss_score": F.binary_cross_entropy_with_logits(logits, is_hit, reduction="sum"),
        }
