"""What a stock C4 Faster R-CNN sees in boxes."""

from collections.abc import Iterator
from typing import Any

import torch.nn.functional as F
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures.bbox import bbox2roi
from torch import Tensor, nn

from mmref.models.roi_heads import roi_align

_BOXES_AT_ONCE = 64


def crop(roi_head: StandardRoIHead, feature_map: Tensor, boxes: Tensor) -> Tensor:
    layer = roi_head.bbox_roi_extractor.roi_layers[0]
    if roi_align.suits(layer, feature_map, boxes):
        return roi_align.align(layer, feature_map, boxes)
    return layer(feature_map.float(), bbox2roi([boxes])).to(feature_map.dtype)


def pool_regions(
    roi_head: StandardRoIHead, feature_map: Tensor, boxes: Tensor
) -> tuple[Tensor, Tensor]:
    """The cells (K, N, C) of each box, before and after the last stage, on the same grid."""
    crops = crop(roi_head, feature_map, boxes)
    deep = roi_head.shared_head(crops)
    crops = F.adaptive_avg_pool2d(crops, (deep.shape[2], deep.shape[3]))
    return crops.flatten(2).mT, deep.flatten(2).mT


def last_stage(roi_head: StandardRoIHead, feature_map: Tensor, boxes: Tensor) -> Iterator[Tensor]:
    """The detector's last stage on many boxes, a block of them at a time.

    It opens with two 1x1 convolutions. They and RoIAlign are linear, so they can run once on the
    map instead of once a box, and the bins that their stride skips need never be sampled.
    """
    layer, shared_head = roi_head.bbox_roi_extractor.roi_layers[0], roi_head.shared_head
    first, *others = next(shared_head.children())
    if not (roi_align.suits(layer, feature_map, boxes) and _opens_with_1x1(first)):
        yield shared_head(crop(roi_head, feature_map, boxes))
        return
    openers = first.conv1, first.downsample[0]
    maps = [F.conv2d(feature_map.to(conv.weight.dtype), conv.weight) for conv in openers]
    for block in boxes.split(_BOXES_AT_ONCE):
        main, shortcut = (
            roi_align.align(layer, projected, block, conv.stride[0])
            for conv, projected in zip(openers, maps, strict=True)
        )
        for conv, crops in zip(openers, (main, shortcut), strict=True):
            if conv.bias is not None:
                crops += conv.bias[:, None, None]
        main = first.norm2(first.conv2(first.norm1(main).relu_())).relu_()
        deep = first.norm3(first.conv3(main)).add_(first.downsample[1](shortcut)).relu_()
        for later in others:
            deep = later(deep)
        yield deep.to(feature_map.dtype)


def _opens_with_1x1(block: Any) -> bool:
    return (
        type(block) is Bottleneck
        and not block.with_plugins
        and type(block.conv1) is type(block.downsample[0]) is nn.Conv2d
    )
