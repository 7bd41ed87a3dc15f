"""Between MutAtt and a stock MMDetection detector: its config, starting weights and loss."""

from collections.abc import Sequence
from pathlib import Path

from mmdet.models.detectors import TwoStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor

from mmref.models.backbones.timm_trunk import TimmTrunk
from mmref.utils.errors import MMRefError
from mmref.utils.nested import nested_dicts


def check_is_c4(config: ConfigDict) -> None:
    parts = [config.get(name) for name in ("data_preprocessor", "rpn_head", "test_cfg")]
    if config.get("neck") or not all([*parts, config.get("roi_head", {}).get("shared_head")]):
        raise MMRefError(
            "MutAtt's detector must be a C4 Faster R-CNN: one with a data_preprocessor, an "
            "rpn_head, a roi_head.shared_head and a test_cfg, and no neck. Start from the one in "
            "mutatt_r101_refcoco."
        )
    for settings in (config.test_cfg.rpn.nms, config.test_cfg.rcnn.nms):
        if settings.get("type", "nms") != "nms" or settings.get("class_agnostic"):
            raise MMRefError(f"MutAtt's detector uses plain NMS within each class, not {settings}.")


def reads_rgb(config: ConfigDict) -> bool:
    """MMDetection reads photos as BGR, and some of its networks keep them so."""
    return any(config.data_preprocessor.get(swap) for swap in ("bgr_to_rgb", "rgb_to_bgr"))


def pixel_statistics(config: ConfigDict) -> dict:
    """The detector's own, in RGB order."""
    order, pixels = 1 if reads_rgb(config) else -1, config.data_preprocessor
    return {
        "pixel_mean": (pixels.get("mean") or [0, 0, 0])[::order],
        "pixel_std": (pixels.get("std") or [1, 1, 1])[::order],
    }


def feature_settings(config: ConfigDict) -> dict:
    """All but the weights that the features of a region depend on."""
    roi_head = config.roi_head.to_dict()
    settings = {key: config[key].to_dict() for key in ("data_preprocessor", "backbone")}
    settings |= {key: roi_head[key] for key in ("bbox_roi_extractor", "shared_head")}
    for _, part in nested_dicts(settings):
        part.pop("init_cfg", None)
    return settings


def check_fits(detector: TwoStageDetector, weights: dict[str, Tensor], source: Path) -> None:
    """A frozen detector must load whole. A deeper ResNet's weights would fit it, and be wrong."""
    wanted = dict(detector.named_parameters(prefix="detector"))
    misfits = [
        key for key, x in wanted.items() if key not in weights or weights[key].shape != x.shape
    ]
    misfits += [
        key
        for key in weights
        if key.startswith("detector.backbone.") and key.endswith(".weight") and key not in wanted
    ]
    if misfits:
        raise MMRefError(
            f"The detector in {source} does not fit this config's: {len(misfits)} tensors, such as "
            f"{misfits[0]}, are missing, extra or of another shape. Set model.detector to the "
            "config that it was trained with."
        )


def load_imagenet_weights(detector: TwoStageDetector, pretrained: str) -> None:
    """timm's ResNets name their weights as MMDetection's do, the last stage included."""
    backbone = detector.backbone
    if getattr(backbone, "style", None) != "pytorch":
        raise MMRefError(
            f"{pretrained} fits a ResNet of style 'pytorch' only. Start from the config "
            "mutatt_r50_imagenet_refcoco, or load a whole detector with --init."
        )
    trunk = TimmTrunk(f"resnet{backbone.depth}", pretrained)
    trunk.init_weights()
    weights = trunk.network.state_dict()
    for part in (backbone, detector.roi_head.shared_head):
        try:
            part.load_state_dict({key: weights[key] for key in part.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise MMRefError(
                f"{pretrained} does not fit the detector's ResNet. Give its backbone and its "
                "shared_head the same depth and the usual widths, or unset model.pretrained."
            ) from error


def detection_loss(
    detector: TwoStageDetector, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
) -> dict:
    """The detector's own losses on all annotated objects, fed as MMDetection would feed it."""
    batch = {
        "inputs": [canvas.flip(2).permute(2, 0, 1) for canvas in canvases],
        "data_samples": [
            DetDataSample(metainfo={"img_shape": canvas.shape[:2]}, gt_instances=x.gt_instances)
            for canvas, x in zip(canvases, samples, strict=True)
        ],
    }
    return detector(**detector.data_preprocessor(batch, training=True), mode="loss")
