"""Steps of a data pipeline. None drops or reorders an object, so expressions keep their targets.

After `LoadPhoto`, a sample has `photo` (PIL), `boxes` (N, 4) in its pixels, and `texts`.
"""

from dataclasses import replace

import numpy as np
import torch
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image

from mmref.datasets.transforms.mirroring import mirror_text
from mmref.structures.geometry import Frame, Placement
from mmref.structures.records import read_record_photo


@TRANSFORMS.register_module()
class LoadPhoto:
    def __call__(self, sample: dict) -> dict:
        record = sample["record"]
        photo = read_record_photo(record)
        return {**sample, "photo": photo, "boxes": record.boxes, "texts": list(record.texts)}


@TRANSFORMS.register_module()
class FlipPhoto:
    """Mirrors the photo and swaps side words, unless that might make an expression false."""

    def __init__(self, probability: float = 0.5) -> None:
        self.probability = probability

    def __call__(self, sample: dict) -> dict:
        if np.random.random() >= self.probability:
            return sample
        texts = [mirror_text(text) for text in sample["texts"]]
        if None in texts:
            return sample
        photo = sample["photo"].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = sample["boxes"].copy()
        boxes[:, [0, 2]] = photo.width - boxes[:, [2, 0]]
        return {**sample, "photo": photo, "boxes": boxes, "texts": texts}


@TRANSFORMS.register_module()
class FitPhoto:
    """Places the photo on the canvas as prediction does. The runner supplies `frame`."""

    def __init__(self, frame: dict) -> None:
        self.frame = Frame(**frame)

    def place(self, sample: dict) -> Placement:
        return self.frame.place(sample["photo"].size)

    def __call__(self, sample: dict) -> dict:
        return {**sample, "placement": self.place(sample)}


@TRANSFORMS.register_module()
class PlaceLayout(FitPhoto):
    """In place of loading and fitting, for a model that learns from boxes alone."""

    def __call__(self, sample: dict) -> dict:
        record = sample["record"]
        size = record.size or tuple(record.boxes[:, 2:].max(0).round().astype(int).clip(1))
        placed = {
            "boxes": record.boxes,
            "texts": list(record.texts),
            "placement": self.frame.place(size),
        }
        return {**sample, **placed}


@TRANSFORMS.register_module()
class ShiftAndScale(FitPhoto):
    """Places the photo at a random scale and position, with every target wholly in view."""

    def __init__(self, frame: dict, scale: tuple[float, float] = (0.6, 1.4)) -> None:
        super().__init__(frame)
        self.scale = scale

    def place(self, sample: dict) -> Placement:
        targets = sample["boxes"][sample["record"].is_mentioned]
        needed = np.concatenate([targets[:, :2].min(0), targets[:, 2:].max(0)])
        fitted = super().place(sample)
        start, end = fitted.to_canvas(needed).reshape(2, 2)
        most = float((fitted.canvas_size / np.maximum(end - start, 1)).min())
        zoom = np.random.uniform(min(self.scale[0], most), min(self.scale[1], most))

        centred = self.frame.place(sample["photo"].size, zoom)
        corner, far_corner = np.array(centred.window).reshape(2, 2)
        start, end = centred.to_canvas(needed).reshape(2, 2) - corner
        size = far_corner - corner
        slack = centred.canvas_size - size  # Negative where the photo overhangs.
        lowest = np.maximum(np.minimum(slack, 0), -start)
        highest = np.minimum(np.maximum(slack, 0), centred.canvas_size - end)
        corner = np.round(lowest + np.random.random(2) * (highest - lowest)).astype(int)
        return replace(centred, window=(*corner.tolist(), *(corner + size).tolist()))


@TRANSFORMS.register_module()
class PackExpressions:
    """Makes the canvas and the `DetDataSample`, which holds two tables.

    `gt_instances` has all annotated objects: `bboxes` on the canvas, and `labels`.
    `expressions` has `texts` and `targets`, a (Q, N) table of the objects that each means.
    """

    def __call__(self, sample: dict) -> dict:
        record, placement = sample["record"], sample["placement"]
        packed = DetDataSample(
            metainfo={"img_path": record.image, "record": record, "placement": placement}
        )
        packed.gt_instances = InstanceData(
            bboxes=torch.from_numpy(placement.to_canvas(sample["boxes"])),
            labels=torch.tensor(sample["labels"]),
        )
        packed.expressions = InstanceData(
            texts=sample["texts"], targets=torch.tensor(record.targets)
        )
        canvas = (
            placement.render(sample["photo"])
            if "photo" in sample
            else np.zeros((0, 0, 3), np.uint8)
        )
        return {"inputs": torch.from_numpy(canvas), "data_samples": packed}
