"""The plain reference: RCCF written the obvious way, for benchmarks and tests to compare with.

It is eager fp32 with channels first, torchvision's deformable convolution and dense heads.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmref.apis.predictor import Predictor
from mmref.checkpoint.model_folder import build_model
from mmref.deploy.torch_backend import EagerBackend
from mmref.models import RCCF, CorrelationHead, Grounder
from mmref.models.base import Features
from mmref.models.layers.deform import DeformConv3x3, torchvision_deform_conv3x3
from mmref.utils.errors import MMRefError


class DenseHead(CorrelationHead):
    def encode_photos(self, levels: Sequence[Tensor], windows: Tensor) -> list[Features]:
        photos = super().encode_photos(levels, windows)
        if not self.language_guided:
            maps = zip(photos, self.size(levels[0]), self.offset(levels[0]), strict=True)
            for photo, size, offset in maps:
                photo.update(size=size, offset=offset)
        return photos

    def regress(
        self, photos: Sequence[Features], texts: Sequence[Features], picks: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        by_photo = map(self._look_up, photos, texts, picks)
        return [torch.cat(parts) for parts in zip(*by_photo, strict=True)]

    def _look_up(self, photo: Features, texts: Features, picks: Tensor) -> tuple[Tensor, Tensor]:
        if self.language_guided:
            correlations = self.correlate(photo, texts).unflatten(2, photo["inside"].shape)
            size, offset = self.size(correlations), self.offset(correlations)
        else:
            size, offset = (photo[key].expand(len(picks), -1, -1, -1) for key in ("size", "offset"))
        rows = torch.arange(len(picks), device=picks.device)[:, None]
        return size.flatten(2)[rows, :, picks], offset.flatten(2)[rows, :, picks]


class PlainRCCF(RCCF):
    def __init__(self, head: dict, **parts: Any) -> None:
        super().__init__(head={**head, "type": DenseHead}, **parts)
        self.to(memory_format=torch.contiguous_format)
        for module in self.modules():
            if isinstance(module, DeformConv3x3):
                module.kernel = torchvision_deform_conv3x3

    def normalise(self, canvases: Sequence[Tensor]) -> Tensor:
        return super().normalise(canvases).contiguous()


def plain_config(config: dict) -> dict:
    """The model config of the reference. Other kinds of model are their own, run eagerly."""
    is_rccf = config["type"] == "RCCF" and config["head"]["type"] == "CorrelationHead"
    return {**config, "type": PlainRCCF} if is_rccf else config


def plain_predictor(model: Grounder, device: torch.device) -> Predictor:
    return Predictor(EagerBackend(model, device))


@torch.no_grad()
def random_model(config: dict, plain: bool = False) -> Grounder:
    """An untrained model that costs what a trained one does, with the same weights every time.

    Left as they start, offsets are zero, which is kinder to caches than real ones, and
    normalisation statistics are one, which lets activations fade away.
    """
    torch.manual_seed(0)
    model = build_model(config)
    if not isinstance(model, Grounder):
        raise MMRefError(f"A {type(model).__name__} reads no text, so it has no answers to time.")
    if model.takes_candidates:
        raise MMRefError(
            "An untrained detector finds no objects to time. Name a trained model folder, or run "
            "benchmarks/mutatt_speed.py."
        )
    for module in model.eval().modules():
        if isinstance(module, DeformConv3x3):  # Offsets of about a cell.
            nn.init.normal_(module.conv_offset_mask.weight, std=0.5 / module.in_channels**0.5)
        elif isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    side = model.frame.size
    canvases = torch.randint(256, (2, side, side, 3), dtype=torch.uint8)
    model.encode_photos(list(canvases), torch.tensor([[0.0, 0, side, side]] * 2))
    if plain:
        weights, model = model.state_dict(), build_model(plain_config(config))
        model.load_state_dict(weights)
    return model.eval()
