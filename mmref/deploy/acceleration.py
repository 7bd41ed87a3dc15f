"""The fast path: what is changed in a trained model so that it answers sooner."""

from functools import partial

import torch
from torch import nn

from mmref.deploy.layers.folding import fold_batch_norms
from mmref.deploy.layers.packed import (
    pack_convolutions,
    pack_linear_layers,
    pack_transformer_blocks,
)
from mmref.deploy.layers.winograd import use_winograd
from mmref.models.base import Grounder, cast_floats
from mmref.models.layers.precision import has_fast_bfloat16
from mmref.models.layers.tower import Tower
from mmref.models.masks import Masker


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":  # Tensor cores came with compute capability 7.
        return torch.float16 if torch.cuda.get_device_capability(device)[0] >= 7 else torch.float32
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def accelerate(model: Grounder, device: torch.device, dtype: torch.dtype) -> Grounder:
    """Change `model` in place, for inference alone. Only its `image_network` leaves fp32."""
    fold_batch_norms(model.eval().requires_grad_(False)).to(device)
    if dtype != torch.float32:
        for part in model.image_network():
            _compute_in(part, dtype)
    elif device.type == "cpu":
        use_winograd(model)
    if device.type == "cpu":
        for part in model.image_network():
            pack_convolutions(part)
            pack_transformer_blocks(part)
        for part in model.text_encoder.children():
            if isinstance(part, Tower):
                pack_linear_layers(part)
    return model


def accelerate_masker(masker: Masker, device: torch.device, dtype: torch.dtype) -> Masker:
    """The same for a mask model, of which only the `costly_parts` change."""
    for part in masker.eval().requires_grad_(False).to(device).costly_parts():
        if dtype != torch.float32:
            _compute_in(part, dtype)
        elif device.type == "cpu":
            pack_linear_layers(part)
    return masker


def _compute_in(part: nn.Module, dtype: torch.dtype) -> None:
    """Convert the weights once; autocast would convert them again on every call."""
    for module in part.modules():
        if _is_faster_in_fp32(module):
            _cast_around(module, torch.float32, dtype)
        elif not isinstance(module, nn.BatchNorm2d):  # It takes half-precision input as it is.
            module._apply(partial(cast_floats, dtype), recurse=False)
    _cast_around(part, dtype, torch.float32)


def _is_faster_in_fp32(module: nn.Module) -> bool:
    """oneDNN has a kernel for depthwise transposed convolutions in fp32 alone."""
    return type(module) is nn.ConvTranspose2d and module.groups > 1 and module.weight.is_cpu


def _cast_around(module: nn.Module, inside: torch.dtype, outside: torch.dtype) -> None:
    module.register_forward_pre_hook(lambda module, inputs: cast_floats(inside, inputs))
    module.register_forward_hook(lambda module, inputs, outputs: cast_floats(outside, outputs))
