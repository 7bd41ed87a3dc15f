"""Deformable sampling on a GPU as one kernel each way, in place of some forty small ones.

Maps are (B, H, W, C), offsets (B, H, W, 18) and masks (B, H, W, 9); all are contiguous.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_ELEMENTS_A_PROGRAM = 2048


@triton.jit
def _positions(
    offsets: tl.tensor, taps: tl.tensor, live: tl.tensor, height: int, width: int
) -> tuple:
    """For each tap: its photo's first cell, its top left corner, and how far it is past that."""
    cell, tap = taps // 9, taps % 9
    y = tl.load(offsets + 2 * taps, live).to(tl.float32) + (cell // width % height + tap // 3 - 1)
    x = tl.load(offsets + 2 * taps + 1, live).to(tl.float32) + (cell % width + tap % 3 - 1)
    return (
        cell - cell % (height * width),
        tl.floor(y),
        tl.floor(x),
        y - tl.floor(y),
        x - tl.floor(x),
    )


@triton.jit
def _corner(first: tl.tensor, y: tl.tensor, x: tl.tensor, height: int, width: int) -> tuple:
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return (first + y.to(tl.int32) * width + x.to(tl.int32)).to(tl.int64), inside


@triton.jit
def _sample(
    maps: tl.tensor,
    offsets: tl.tensor,
    masks: tl.tensor,
    columns: tl.tensor,
    map_gradients: tl.tensor,
    tap_gradients: tl.tensor,
    count: int,
    height: int,
    width: int,
    channels: tl.constexpr,
    block: tl.constexpr,
    lanes: tl.constexpr,
    backward: tl.constexpr,
) -> None:
    """Writes `columns`; or, going `backward`, reads their gradient there and writes the others."""
    taps, lane = tl.program_id(0) * block + tl.arange(0, block), tl.arange(0, lanes)[None, :]
    live = taps < count
    first, top, left, down, across = _positions(offsets, taps, live, height, width)
    mask = tl.load(masks + taps, live).to(tl.float32)
    column = columns + taps.to(tl.int64)[:, None] * channels + lane
    in_use = live[:, None] & (lane < channels)
    if backward:
        total = tl.load(column, in_use, 0.0).to(tl.float32)
    else:
        total = tl.zeros((block, lanes), tl.float32)
    by_y, by_x, by_mask = tl.zeros_like(mask), tl.zeros_like(mask), tl.zeros_like(mask)
    for lower in tl.static_range(2):
        for right in tl.static_range(2):
            row, inside = _corner(first, top + lower, left + right, height, width)
            place, present = row[:, None] * channels + lane, inside[:, None] & in_use
            values = tl.load(maps + place, present, 0.0).to(tl.float32)
            y_share, x_share = down if lower else 1 - down, across if right else 1 - across
            share = (y_share * x_share * mask)[:, None]
            if backward:
                tl.atomic_add(map_gradients + place, share * total, present, sem="relaxed")
                effect = tl.sum(values * total, 1)
                by_y += (2 * lower - 1) * x_share * mask * effect
                by_x += (2 * right - 1) * y_share * mask * effect
                by_mask += y_share * x_share * effect
            else:
                total += share * values
    if backward:
        tl.store(tap_gradients + 3 * taps, by_y, live)
        tl.store(tap_gradients + 3 * taps + 1, by_x, live)
        tl.store(tap_gradients + 3 * taps + 2, by_mask, live)
    else:
        tl.store(column, total, in_use)


def _launch(maps: Tensor, offsets: Tensor, masks: Tensor, *outputs: Tensor | None) -> None:
    lanes = triton.next_power_of_2(maps.shape[3])
    block = max(1, _ELEMENTS_A_PROGRAM // lanes)
    with torch.cuda.device_of(maps):
        _sample[(triton.cdiv(masks.numel(), block),)](
            *(maps, offsets, masks, *outputs, masks.numel(), *maps.shape[1:]),
            *(block, lanes, outputs[1] is not None),
        )


class SampleColumns(torch.autograd.Function):
    """(B, H, W, 9 * C) in the maps' own precision. Positions and sums are in fp32."""

    @staticmethod
    def forward(context: Any, maps: Tensor, offsets: Tensor, masks: Tensor) -> Tensor:
        context.save_for_backward(maps, offsets, masks)
        columns = maps.new_empty(*maps.shape[:3], 9 * maps.shape[3])
        _launch(maps, offsets, masks, columns, None, None)
        return columns

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        maps, offsets, masks = context.saved_tensors
        by_maps = torch.zeros_like(maps, dtype=torch.float32)
        by_taps = by_maps.new_empty(*masks.shape, 3)
        _launch(maps, offsets, masks, gradients[0].contiguous(), by_maps, by_taps)
        return by_maps, by_taps[..., :2].flatten(3), by_taps[..., 2]
