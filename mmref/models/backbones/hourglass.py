"""Hourglass-104 as a single-level trunk (RCCF's Table 4, row 9)."""

from mmdet.models.backbones import HourglassNet
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class HourglassTrunk(HourglassNet):
    """MMDetection's hourglass, giving only the output of its last stack."""

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (super().forward(pixels)[-1],)
