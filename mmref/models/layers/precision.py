"""Matrix products in bf16, where the hardware has them."""

import copy

import torch
from torch import nn


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Where it is emulated, fp32 is faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def quick_copy(tower: nn.Module, device: torch.device) -> nn.Module:
    """A frozen transformer for training, most of whose time it takes on a CPU.

    Only the products of its `network.encoder` are in bf16. The residual stream stays in fp32.
    """
    if device.type != "cpu" or not has_fast_bfloat16(device):
        return tower
    tower = copy.deepcopy(tower)
    for layer in tower.get_submodule("network.encoder").modules():
        if isinstance(layer, nn.Linear):
            layer.bfloat16().register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    return tower
