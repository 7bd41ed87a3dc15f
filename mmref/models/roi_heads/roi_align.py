"""RoIAlign for CPUs, as one weighted sum of channels-last rows for each bin.

torchvision's kernel walks a channel at a time on one thread, and takes far longer.
"""

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from torch import Tensor


def _axis(starts: Tensor, ends: Tensor, bins: int, sampling: int, cells: int) -> Tensor:
    """(K, bins, cells): how much of each cell goes into each bin, along one axis."""
    width = ((ends - starts) / bins)[:, None, None]
    counts = torch.full_like(width, sampling) if sampling > 0 else width.ceil().clamp(min=0)
    samples = torch.arange(max(1, int(counts.max())))
    within = torch.arange(bins)[:, None] + (samples + 0.5) / counts.clamp(min=1)
    places = starts[:, None, None] + within * width
    shares = ((samples < counts) & (places >= -1) & (places <= cells)) / counts.clamp(min=1)
    nearness = 1 - (places.clamp(0, cells - 1)[..., None] - torch.arange(cells)).abs()
    return (nearness.clamp(min=0) * shares[..., None]).sum(2)


def _spans(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The few cells that each bin touches, and their weights."""
    weights, cells = weights.topk(max(1, int(weights.count_nonzero(-1).max())))
    return cells, weights


def suits(layer: object, feature_map: Tensor, boxes: Tensor) -> bool:
    """Whether `align` can stand in for `layer`. Elsewhere, the layer's own kernel is the better."""
    return (
        not torch.compiler.is_compiling()
        and feature_map.device.type == "cpu"
        and boxes.shape[0] > 0
        and isinstance(layer, RoIAlign)
        and layer.aligned
        and layer.pool_mode == "avg"
    )


def align(layer: RoIAlign, feature_map: Tensor, boxes: Tensor, step: int = 1) -> Tensor:
    """(K, C, h, w): every `step`th bin of what `layer` gives for one map (1, C, H, W)."""
    height, width = feature_map.shape[2:]
    left, top, right, bottom = (boxes.float() * layer.spatial_scale - 0.5).unbind(1)
    down = _axis(top, bottom, layer.output_size[0], layer.sampling_ratio, height)[:, ::step]
    across = _axis(left, right, layer.output_size[1], layer.sampling_ratio, width)[:, ::step]
    (rows, row_weights), (columns, column_weights) = _spans(down), _spans(across)
    cells = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    used = weights > 0
    sizes = used.sum((3, 4))
    bins = F.embedding_bag(
        cells[used],
        feature_map[0].permute(1, 2, 0).flatten(0, 1).float().contiguous(),
        sizes.flatten().cumsum(0) - sizes.flatten(),
        mode="sum",
        per_sample_weights=weights[used],
    )
    return bins.to(feature_map.dtype).unflatten(0, sizes.shape).permute(0, 3, 1, 2)
