"""Layers whose weights are laid out once for the processor, not again at every call.

For inference. They also run on oneDNN, which on AMD's processors is twice as fast as MKL.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mmref.deploy.layers.replacing import is_plain_3x3, replace_layers

_USUAL_ROWS = 32
_MIN_WEIGHTS = 1 << 17
_PLAIN_BLOCKS = (
    "timm.models.vision_transformer.Block",
    "transformers.models.owlvit.modeling_owlvit.OwlViTEncoderLayer",
)


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _USUAL_ROWS)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


class PackedConv(nn.Module):
    """For 3x3 filters on channels-last maps; any other input goes to `conv` itself."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.settings = conv, (conv.padding, conv.stride, conv.dilation, conv.groups)

    @cached_property
    def packed(self) -> Tensor:
        usual = [1, self.conv.in_channels, 16, 16]
        return torch.ops.mkldnn._reorder_convolution_weight(self.conv.weight, *self.settings, usual)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_contiguous() or not maps.numel():
            return self.conv(maps)
        return torch.ops.mkldnn._convolution_pointwise(
            maps, self.packed, self.conv.bias, *self.settings, "none", [], ""
        )


def pack_linear_layers(network: nn.Module) -> None:
    replace_layers(network, lambda x: PackedLinear(x) if _gains(x, nn.Linear) else x)


def pack_transformer_blocks(network: nn.Module) -> None:
    """Only plain ones: others, such as EVA's, read their layers' weights themselves."""
    for part in list(network.modules()):
        if f"{type(part).__module__}.{type(part).__name__}" in _PLAIN_BLOCKS:
            pack_linear_layers(part)


def pack_convolutions(network: nn.Module) -> None:
    def packed(layer: Any) -> nn.Module:
        fits = _gains(layer, nn.Conv2d) and is_plain_3x3(layer)
        return PackedConv(layer) if fits else layer

    replace_layers(network, packed)


def _gains(layer: Any, kind: Any) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and type(layer) is kind and layer.weight.numel() >= _MIN_WEIGHTS):
        return False
    return layer.weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
