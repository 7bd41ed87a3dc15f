"""A stock C4 Faster R-CNN's detections, in two steps on tensors alone, so that they export.

MMDetection's own post-processing gives the same boxes, but branches on their number in Python.
`size` is the canvas's (width, height).
"""

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.task_modules.coders import DeltaXYWHBBoxCoder
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from torch import Tensor
from torchvision.ops import batched_nms, nms

from mmref.models.roi_heads.regions import last_stage
from mmref.structures.thresholds import lowered_threshold


def _decode(coder: DeltaXYWHBBoxCoder, priors: Tensor, deltas: Tensor, size: Tensor) -> Tensor:
    boxes = delta2bbox(priors, deltas.float(), coder.means, coder.stds).reshape(-1, 4)
    return boxes.clamp(min=0).minimum(size.repeat(2))


def propose(detector: TwoStageDetector, feature_map: Tensor, size: Tensor) -> Tensor:
    """The region proposal network's boxes (P, 4), best first."""
    rpn, settings = detector.rpn_head, detector.test_cfg.rpn
    logits, deltas = (maps[0].permute(0, 2, 3, 1) for maps in rpn([feature_map]))
    anchors = rpn.prior_generator.single_level_grid_priors(
        feature_map.shape[2:], 0, device=feature_map.device
    )
    scores = logits.flatten().float().sigmoid()
    scores, best = scores.topk(torch.sym_min(settings.nms_pre, scores.shape[0]))
    boxes = _decode(rpn.bbox_coder, anchors[best], deltas.reshape(-1, 4)[best], size)
    is_large = (boxes[:, 2:] - boxes[:, :2] > settings.min_bbox_size).all(1)
    boxes, scores = boxes[is_large], scores[is_large]
    return boxes[nms(boxes, scores, settings.nms.iou_threshold)[: settings.max_per_img]]


def classify(
    detector: TwoStageDetector, feature_map: Tensor, proposals: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (K, 4), labels (K,) and scores (K,), best first, from at least one proposal."""
    head, settings = detector.roi_head.bbox_head, detector.test_cfg.rcnn
    outputs = map(head, last_stage(detector.roi_head, feature_map, proposals))
    logits, deltas = map(torch.cat, zip(*outputs, strict=True))
    scores = logits.float().softmax(1)[:, :-1]
    boxes = _decode(head.bbox_coder, proposals, deltas, size).unflatten(0, (scores.shape[0], -1))
    threshold = lowered_threshold(settings.score_thr, scores.amax((0, 1)))
    rows, labels = (scores > threshold).nonzero().unbind(1)
    boxes, scores = boxes.expand(*scores.shape, 4)[rows, labels], scores[rows, labels]
    if torch.compiler.is_exporting():  # Set apart, classes do not suppress each other.
        apart = boxes + labels[:, None] * (size.amax(0) + 1)
        kept = nms(apart, scores, settings.nms.iou_threshold)
    else:  # Where every score is low, all boxes pass, and a class at a time is far faster.
        kept = batched_nms(boxes, scores, labels, settings.nms.iou_threshold)
    kept = kept[: settings.max_per_img]
    return boxes[kept], labels[kept], scores[kept]
