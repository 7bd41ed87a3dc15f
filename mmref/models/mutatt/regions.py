"""What a stock C4 Faster R-CNN sees in boxes: its detections, and the features of regions."""

import torch.nn.functional as F
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.layers import multiclass_nms
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures.bbox import bbox2roi
from torch import Tensor

from mmref.models.mutatt import roi_align

SCORE_STEP = 0.1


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


def lowered_threshold(threshold: float, best: Tensor) -> Tensor:
    """MAttNet's rule: lower the threshold a step at a time until the `best` score reaches it."""
    slack = 1e-6  # A score that equals the threshold must not fall to rounding.
    steps = ((threshold - slack - best) / SCORE_STEP).ceil().clamp(min=0)
    return threshold - 2 * slack - steps * SCORE_STEP


def detect(
    detector: TwoStageDetector, feature_map: Tensor, size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (K, 4), labels (K,) and scores (K,), best first, on a canvas of (height, width)."""
    roi_head, settings, photos = detector.roi_head, detector.test_cfg.rcnn, [{"img_shape": size}]
    rpn_outputs = [[x.float() for x in levels] for levels in detector.rpn_head([feature_map])]
    proposals = detector.rpn_head.predict_by_feat(*rpn_outputs, batch_img_metas=photos)[0].bboxes
    if not proposals.shape[0]:
        return proposals, proposals[:, 0].long(), proposals[:, 0]
    logits, deltas = roi_head.bbox_head(
        roi_head.shared_head(crop(roi_head, feature_map, proposals))
    )
    (found,) = roi_head.bbox_head.predict_by_feat(
        [bbox2roi([proposals])], [logits.float()], [deltas.float()], photos
    )
    threshold = lowered_threshold(settings.score_thr, found.scores[:, :-1].max())
    kept, labels = multiclass_nms(
        found.bboxes, found.scores, threshold, settings.nms, settings.max_per_img
    )
    return kept[:, :4], labels, kept[:, 4]
