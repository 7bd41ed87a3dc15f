"""The dict that goes through a pipeline, with MMDetection's keys.

Beside those it has `record`; `texts`, as written; `gt_instances_ids`, each box's row in the record;
and `window`, the part of the image that the photo fills. Between mmref's own steps the pixels are a
PIL `photo`, since turning a large one into `img` and back takes longer than all the rest.
"""

from typing import Any

import cv2
import numpy as np
from mmdet.structures.mask import BitmapMasks
from PIL import Image

from mmref.utils.errors import MMRefError

NO_PHOTO = "needs a photo. Start the pipeline with LoadPhoto or LoadImageFromFile."


def loaded(sample: dict, size: tuple[int, int]) -> dict:
    """The sample with the annotations of its record, for a photo of that width and height."""
    record = sample["record"]
    return {
        **sample,
        "texts": list(record.texts),
        "gt_bboxes": record.boxes,
        "gt_instances_ids": np.arange(len(record.boxes)),
        "img_shape": size[::-1],
        "ori_shape": size[::-1],
        "scale_factor": (1.0, 1.0),
        "homography_matrix": np.eye(3),
        "window": (0, 0, *size),
    }


def size_of(sample: dict, step: object) -> tuple[int, int]:
    """The image's width and height."""
    if "window" not in sample:
        raise MMRefError(f"{type(step).__name__} {NO_PHOTO}")
    return sample["img_shape"][::-1]


def rgb_pixels(img: np.ndarray) -> np.ndarray:
    """`img` as uint8 RGB. Stock colour steps leave floats, which may be out of range."""
    if img.dtype != np.uint8:
        img = img.clip(0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(img[..., ::-1])


def pop_photo(sample: dict) -> Image.Image:
    if "img" in sample:
        return Image.fromarray(rgb_pixels(sample.pop("img")))
    return sample.pop("photo")


def with_stock_keys(sample: dict) -> dict:
    """The sample with the keys that only MMDetection's steps read."""
    sample = dict(sample)
    if "photo" in sample:
        sample["img"] = cv2.cvtColor(np.asarray(sample.pop("photo")), cv2.COLOR_RGB2BGR)
    elif "img" in sample:
        sample["img"] = np.ascontiguousarray(sample["img"])
    if "instances" not in sample:
        record = sample["record"]
        masks = record.masks or [None] * len(record.boxes)
        rows = zip(record.boxes.tolist(), sample["gt_bboxes_labels"], masks, strict=True)
        sample["instances"] = [
            {"bbox": box, "bbox_label": label, "mask": mask or [], "ignore_flag": 0}
            for box, label, mask in rows
        ]
    sample["gt_ignore_flags"] = np.zeros(len(sample["gt_bboxes_labels"]), bool)
    return sample


def moved(sample: dict, matrix: np.ndarray, size: tuple[int, int]) -> dict:
    """The sample's geometry and masks, once `matrix` has taken its image to one of `size`."""
    whole = matrix @ sample["homography_matrix"]
    sample = {**sample, "homography_matrix": whole, "img_shape": size[::-1]}
    if "gt_masks" in sample:
        sample["gt_masks"] = warp_masks(sample["gt_masks"], matrix, size)
    return sample


def warp_masks(masks: Any, matrix: np.ndarray, size: tuple[int, int]) -> BitmapMasks:
    # OpenCV counts from the centres of pixels, and boxes from their corners.
    centred = np.column_stack([matrix[:2, :2], matrix[:2] @ (0.5, 0.5, 1) - 0.5])
    warped = [cv2.warpAffine(x, centred, size, flags=cv2.INTER_NEAREST) for x in masks.to_ndarray()]
    return BitmapMasks(warped, size[1], size[0])
