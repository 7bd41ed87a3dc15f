"""Modulated deformable convolution (Zhu et al. 2019) on plain tensor operations."""

import importlib.util
import shutil
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import deform_conv2d

TAPS = 9
_BORDER = 2  # With two rings of zeros, a position that is clamped has four corners of zeros.
_BLOCK_ELEMENTS = 1 << 17  # The columns of so much of a map stay in the processor's cache.


def deform_conv3x3(
    features: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """What `torchvision.ops.deform_conv2d` gives for a 3x3 kernel with padding 1.

    Each tap is a weighted sum of four rows of the channels-last map, which is what
    `embedding_bag` computes; a matrix product then mixes the taps.

    Args:
        features: (B, C, H, W).
        offsets: (B, 18, H, W), a (y, x) pair for each tap.
        masks: (B, 9, H, W).
        weight: (D, C, 3, 3).
    """
    if features.is_cuda and features.dtype != torch.float64 and _has_triton(features.device):
        return fused_deform_conv3x3(features, offsets, masks, weight, bias)
    batch, channels, height, width = features.shape
    if torch.is_grad_enabled():  # A row's gradient is a sum of many small terms.
        features = _widened(features)
    rows = F.pad(features.permute(0, 2, 3, 1), (0, 0, *[_BORDER] * 4)).flatten(0, 2)
    corners, shares = _corners(offsets, masks)
    mixer = weight.permute(0, 2, 3, 1).flatten(1)
    # Blocks would each cost a gradient as large as `rows`, and a GPU gains nothing from them.
    in_blocks = features.is_cpu and not torch.is_grad_enabled()
    block = TAPS * (_BLOCK_ELEMENTS // channels) if in_blocks else len(corners)
    outputs = []
    for indices, weights in zip(corners.split(block), shares.split(block), strict=True):
        taps = F.embedding_bag(indices, rows, mode="sum", per_sample_weights=weights.to(rows.dtype))
        outputs.append(F.linear(taps.view(-1, TAPS * channels), mixer, bias))
    output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return output.view(batch, height, width, -1).permute(0, 3, 1, 2)


@cache
def _has_triton(device: torch.device) -> bool:
    """It comes with torch on Linux, and builds its launcher with a C compiler."""
    tools = importlib.util.find_spec("triton"), shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return all(tools) and headers.exists() and torch.cuda.get_device_capability(device)[0] >= 8


def fused_deform_conv3x3(
    features: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """The same on our own GPU kernel."""
    from mmref.models.layers.deform_triton import SampleColumns

    inputs = (maps.permute(0, 2, 3, 1).contiguous() for maps in (features, offsets, masks))
    mixer = weight.permute(0, 2, 3, 1).flatten(1)
    return F.linear(SampleColumns.apply(*inputs), mixer, bias).permute(0, 3, 1, 2)


def torchvision_deform_conv3x3(
    features: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """The same on torchvision's kernel, which computes positions in its input's precision."""
    maps, offsets, masks, weight, bias = map(_widened, (features, offsets, masks, weight, bias))
    return deform_conv2d(maps, offsets, weight, bias, padding=1, mask=masks).to(features.dtype)


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _corners(offsets: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of the padded map around every tap, and their bilinear shares: (B * H * W * 9, 4)."""
    batch, _, height, width = masks.shape
    device, pitch = masks.device, width + 2 * _BORDER
    # Positions stay in fp32: in half precision, a position past 256 has no fraction left.
    offsets, masks = (maps.permute(0, 2, 3, 1) for maps in (offsets, masks))
    y, x, masks = (
        _widened(part).contiguous() for part in (offsets[..., 0::2], offsets[..., 1::2], masks)
    )
    tap = torch.arange(TAPS, device=device)
    y = (
        y
        + (tap // 3 - 1).repeat(width, 1).to(y.dtype)
        + torch.arange(height, device=device, dtype=y.dtype)[:, None, None]
    )
    x = x + (torch.arange(width, device=device)[:, None] + tap % 3 - 1).to(x.dtype)
    top, left = y.detach().floor(), x.detach().floor()
    lower, rightward = (y - top) * masks, x - left
    upper = masks - lower
    upper_right, lower_right = upper * rightward, lower * rightward
    shares = _side_by_side(upper - upper_right, upper_right, lower - lower_right, lower_right)

    # Clamping the integers keeps even a NaN from a diverged run inside the map.
    first = top.int().clamp_(-_BORDER, height).mul_(pitch).add_(left.int().clamp_(-_BORDER, width))
    photo = torch.arange(batch, device=device, dtype=torch.int32).view(-1, 1, 1, 1)
    first += photo * ((height + 2 * _BORDER) * pitch) + (_BORDER * pitch + _BORDER)
    corners = first, first + 1, first + pitch, first + (pitch + 1)
    # Only their bits are moved, which is quickest as floats.
    return _side_by_side(*(x.view(torch.float32) for x in corners)).view(torch.int32), shares


def _side_by_side(*columns: Tensor) -> Tensor:
    """As `torch.stack` on a last axis, which on a CPU is several times slower."""
    channels = torch.stack(columns).view(1, 1, 1, -1).permute(0, 3, 1, 2)
    return F.channel_shuffle(channels, len(columns)).reshape(-1, len(columns))


class DeformConv3x3(nn.Conv2d):
    """A 3x3 convolution that predicts where to sample and how much each tap counts."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.conv_offset_mask = nn.Conv2d(in_channels, 3 * TAPS, 3, padding=1)
        for parameter in self.conv_offset_mask.parameters():
            nn.init.zeros_(parameter)
        self.kernel: Callable[..., Tensor] = deform_conv3x3

    def forward(self, features: Tensor) -> Tensor:
        offsets, masks = self.conv_offset_mask(features).split([2 * TAPS, TAPS], dim=1)
        assert self.bias is not None
        masks = masks.clone().sigmoid_()  # Only a dense copy is vectorised.
        output = self.kernel(features, offsets, masks, self.weight, self.bias)
        # Like torch's own layers, keep the input's layout: MMDetection's heads rely on it.
        return output.contiguous() if features.is_contiguous() else output
