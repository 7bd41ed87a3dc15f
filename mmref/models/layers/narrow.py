"""Keeping narrow networks clear of a fault in torch's CPU convolutions.

oneDNN writes outside its buffer as it takes the weight gradient of a strided 1x1 convolution whose
input or weight is channels-last, and which has fewer input channels than a vector register holds:
16 with AVX-512, 8 with AVX2. The process then aborts, at once or later.
"""

import torch
from torch import Tensor, nn

_FEWEST_SAFE_CHANNELS = 16


def is_at_risk(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.kernel_size == (1, 1)
        and layer.stride != (1, 1)
        and layer.in_channels // layer.groups < _FEWEST_SAFE_CHANNELS
    )


def guard_narrow_layers(network: nn.Module) -> None:
    """Make the layers at risk train channels-first on a CPU. No other layer changes."""
    for layer in filter(is_at_risk, network.modules()):
        if _channels_first not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_channels_first)


def _channels_first(layer: nn.Conv2d, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
    (maps,) = inputs
    if not (maps.is_cpu and torch.is_grad_enabled() and layer.weight.requires_grad):
        return None
    # Not `contiguous`: it ignores the strides of axes of length 1, by which torch picks the kernel.
    layer.weight.data = layer.weight.data.flatten().view(layer.weight.shape)
    return (maps.clone(memory_format=torch.contiguous_format),)
