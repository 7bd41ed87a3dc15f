"""Hourglass-104 as a single-level trunk (RCCF's Table 4, row 9)."""

from typing import Any

from mmdet.models.backbones import HourglassNet
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class HourglassTrunk(HourglassNet):
    """MMDetection's hourglass, giving only the output of its last stack."""

    def __init__(self, feat_channel: int = 256, **options: Any) -> None:
        super().__init__(feat_channel=feat_channel, **options)
        self.channels, self.strides = [feat_channel], [4]
        self.coarsest_stride = 4 << self.hourglass_modules[0].depth

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (super().forward(pixels)[-1],)
