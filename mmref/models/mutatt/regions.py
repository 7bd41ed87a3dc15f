"""What a stock C4 Faster R-CNN sees in boxes: its detections, and the features of regions."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.layers import multiclass_nms
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures.bbox import bbox2roi
from torch import Tensor, nn

from mmref.core.thresholds import lowered_threshold
from mmref.models.mutatt import roi_align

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


def _opens_with_1x1(block: nn.Module) -> bool:
    return (
        type(block) is Bottleneck
        and not block.with_plugins
        and type(block.conv1) is type(block.downsample[0]) is nn.Conv2d
    )


def detect(
    detector: TwoStageDetector, feature_map: Tensor, size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (K, 4), labels (K,) and scores (K,), best first, on a canvas of (height, width)."""
    roi_head, settings, photos = detector.roi_head, detector.test_cfg.rcnn, [{"img_shape": size}]
    rpn_outputs = [[x.float() for x in levels] for levels in detector.rpn_head([feature_map])]
    proposals = detector.rpn_head.predict_by_feat(*rpn_outputs, batch_img_metas=photos)[0].bboxes
    if not proposals.shape[0]:
        return proposals, proposals[:, 0].long(), proposals[:, 0]
    outputs = map(roi_head.bbox_head, last_stage(roi_head, feature_map, proposals))
    logits, deltas = map(torch.cat, zip(*outputs, strict=True))
    (found,) = roi_head.bbox_head.predict_by_feat(
        [bbox2roi([proposals])], [logits.float()], [deltas.float()], photos
    )
    threshold = lowered_threshold(settings.score_thr, found.scores[:, :-1].max())
    kept, labels = multiclass_nms(
        found.bboxes, found.scores, threshold, settings.nms, settings.max_per_img
    )
    return kept[:, :4], labels, kept[:, 4]
