"""The faster detector steps give what stock MMDetection gives."""

import copy

import numpy as np
import pytest
import torch

import mmref.compat  # noqa: F401

# isort: split
from mmcv.ops import RoIAlign
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi

from mmref.deploy.acceleration import accelerate
from mmref.models.roi_heads.detection import classify, propose
from mmref.models.roi_heads.roi_align import align
from mmref.structures.thresholds import lowered_threshold

from .small_inputs import noise, random_boxes, small_model


@pytest.mark.parametrize("seed", range(12))
def test_align_equals_torchvision(seed):
    torch.manual_seed(seed)
    height, width, bins = torch.randint(1, 15, (3,)).tolist()
    layer = RoIAlign(bins, 1 / 8, sampling_ratio=seed % 3, use_torchvision=True)
    feature_map, step = torch.randn(1, 3, height, width), 1 + seed % 2
    corners = torch.rand(20, 2) * 140 - 30  # Some overhang the map, or miss it.
    boxes = torch.cat([corners, corners + torch.rand(20, 2) ** 2 * 150], 1)
    boxes[0, 2:] = boxes[0, :2]
    expected = layer(feature_map, bbox2roi([boxes]))[..., ::step, ::step]
    torch.testing.assert_close(align(layer, feature_map, boxes, step), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("best", "threshold"), [(1.0, 0.65), (0.65, 0.65), (0.649, 0.55), (0.35, 0.35), (0.01, -0.05)]
)
@pytest.mark.parametrize("number", [np.float64, torch.tensor])
def test_the_threshold_falls_until_a_box_passes(best, threshold, number):
    lowered = lowered_threshold(0.65, number(best))
    assert lowered < best and float(lowered) == pytest.approx(threshold, abs=1e-5)


def bottleneck_detector(style):
    resnet = {"depth": 50, "style": style}
    return {
        "data_preprocessor": {"bgr_to_rgb": style == "pytorch", "mean": [90, 110, 130]},
        "backbone": resnet,
        "rpn_head": {"in_channels": 256},
        "roi_head": {
            "bbox_roi_extractor": {"out_channels": 256},
            "shared_head": resnet,
            "bbox_head": {"in_channels": 512},
        },
        "test_cfg": {"rpn": {"nms_pre": 200, "max_per_img": 70}},
    }


@pytest.mark.parametrize("is_accelerated", [False, True])
@pytest.mark.parametrize("style", [None, "caffe", "pytorch"])
@torch.no_grad()
def test_detections_and_features_equal_the_stock_detector(style, is_accelerated):
    model = small_model(detector=bottleneck_detector(style) if style else {}, classes=["a", "b"])
    for name, weight in model.detector.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            weight += 0.1 * torch.randn_like(weight)
    stock, canvas = copy.deepcopy(model.detector), torch.from_numpy(noise(0, 70, 90))
    if is_accelerated:
        accelerate(model, torch.device("cpu"), torch.float32)

    feature_map = model.feature_map(canvas)
    size = torch.tensor([90.0, 70])
    proposals = propose(model.detector, feature_map, size)
    boxes, labels, scores = classify(model.detector, feature_map, proposals, size)

    samples = [DetDataSample(metainfo={"img_shape": (70, 90)})]
    inputs = {"inputs": [canvas.flip(2).permute(2, 0, 1)], "data_samples": samples}
    pixels = stock.data_preprocessor(inputs)["inputs"]
    for threshold in np.arange(0.65, -0.1, -0.1):
        stock.roi_head.test_cfg.score_thr = threshold
        if len(found := stock.predict(pixels, samples, rescale=False)[0].pred_instances):
            break
    assert labels.tolist() == found.labels.tolist()
    torch.testing.assert_close(boxes, found.bboxes, atol=1e-3, rtol=0)
    torch.testing.assert_close(scores, found.scores)

    boxes = random_boxes(3)
    crops = stock.roi_head.bbox_roi_extractor(stock.extract_feat(pixels), bbox2roi([boxes]))
    expected = torch.nn.functional.avg_pool2d(crops, 2), stock.roi_head.shared_head(crops)
    for ours, theirs in zip(model.pool_regions(feature_map, boxes), expected, strict=True):
        torch.testing.assert_close(ours, theirs.flatten(2).mT, atol=1e-4, rtol=1e-4)
