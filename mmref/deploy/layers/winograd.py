"""Wide 3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray 2016.

For fp32 inference on a CPU, where torch's own kernel is already at the hardware's peak rate.
"""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmref.deploy.layers.replacing import is_plain_3x3, replace_layers

_MIN_CHANNELS = 128  # Under this, the transforms cost more than they save.
_MIN_TILES = 16  # With fewer, reading the larger transformed weights does.
_TILES_AT_ONCE = 256


def _on_both_axes(rows: list[list[float]]) -> Tensor:
    return torch.kron(torch.tensor(rows), torch.tensor(rows)).float()


# Evaluation at 0, 1, -1, 2, -2 and infinity, and interpolation back.
_POINTS = [0.0, 1.0, -1.0, 2.0, -2.0]
_SCALES = [1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24]
_WEIGHT_TRANSFORM = _on_both_axes(
    [[scale, scale * x, scale * x * x] for x, scale in zip(_POINTS, _SCALES, strict=True)]
    + [[0, 0, 1]]
)
_OUTPUT_TRANSFORM = _on_both_axes(
    [[*(x**power for x in _POINTS), power == 3] for power in range(4)]
)
_INPUT_TRANSFORM = _on_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)


class WinogradConv(nn.Module):
    """Stands in for a trained `conv`, to about 1e-5 of its output's scale."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.direct, self.weight = conv, conv.weight
        self.bias = conv.bias if conv.bias is not None else torch.zeros(conv.out_channels)

    @cached_property
    def transformed(self) -> Tensor:
        taps = self.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        return (_WEIGHT_TRANSFORM @ taps).view(36, self.weight.shape[1], -1)

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        down, across = -(-height // 4), -(-width // 4)
        if batch * down * across < _MIN_TILES:
            return self.direct(features)
        output = features.new_empty(batch, down, 4, across, 4, len(self.weight))
        block = max(1, _TILES_AT_ONCE // (down * across))
        for maps, place in zip(features.split(block), output.split(block), strict=True):
            border = (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height)
            tiles = F.pad(maps.permute(0, 2, 3, 1), border).unfold(1, 6, 4).unfold(2, 6, 4)
            spectra = _INPUT_TRANSFORM @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
            products = torch.bmm(spectra.view(36, -1, channels), self.transformed)
            cells = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(
                4, 4, len(maps), down, across, -1
            )
            torch.add(cells.permute(2, 3, 0, 4, 1, 5), self.bias, out=place)
        whole = output.view(batch, 4 * down, 4 * across, -1)
        return whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def use_winograd(model: nn.Module) -> None:
    """Replace each convolution of `model` that gains by it."""

    def faster(conv: Any) -> nn.Module:
        fits = is_plain_3x3(conv) and conv.stride == (1, 1)
        return WinogradConv(conv) if fits and min(conv.weight.shape[:2]) >= _MIN_CHANNELS else conv

    replace_layers(model, faster)
