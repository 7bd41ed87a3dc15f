"""mmref's own pipeline steps. None drops or reorders an object."""

from dataclasses import replace

import numpy as np
import torch
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image

from mmref.datasets.transforms.mirroring import mirror_text
from mmref.datasets.transforms.sample import loaded, moved, pop_photo, rgb_pixels, size_of
from mmref.datasets.transforms.truth import true_part
from mmref.structures.geometry import Frame, Placement, scaling
from mmref.structures.records import read_record_photo


@TRANSFORMS.register_module()
class LoadPhoto:
    """Loads the photo as prediction does, with its boxes."""

    def __call__(self, sample: dict) -> dict:
        photo = read_record_photo(sample["record"])
        return {**loaded(sample, photo.size), "photo": photo}


@TRANSFORMS.register_module()
class FlipPhoto:
    """Mirrors the photo and swaps side words, unless that might make an expression false."""

    def __init__(self, probability: float = 0.5) -> None:
        self.probability = probability

    def __call__(self, sample: dict) -> dict:
        width, height = size_of(sample, self)
        if np.random.random() >= self.probability or None in map(mirror_text, sample["texts"]):
            return sample
        sample = moved(sample, scaling((-1, 1), (width, 0)), (width, height))
        photo = pop_photo(sample).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = sample["gt_bboxes"].copy()
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        left, top, right, bottom = sample["window"]
        window = width - right, top, width - left, bottom
        return {**sample, "photo": photo, "gt_bboxes": boxes, "window": window}


@TRANSFORMS.register_module()
class FitPhoto:
    """Places the photo on the canvas as prediction does. `frame` is the data set's by default."""

    def __init__(self, frame: dict) -> None:
        self.frame = Frame(**frame)

    def place(self, sample: dict) -> Placement:
        return self.frame.place(size_of(sample, self))

    def __call__(self, sample: dict) -> dict:
        placement = self.place(sample)
        matrix = placement.matrix
        sample = moved(sample, matrix, placement.canvas_size)
        if "photo" in sample or "img" in sample:
            sample["img"] = placement.render(pop_photo(sample))[..., ::-1]
        return {
            **sample,
            "gt_bboxes": placement.to_canvas(sample["gt_bboxes"]),
            "scale_factor": (matrix[0, 0], matrix[1, 1]),
            "window": tuple(map(round, placement.to_canvas(np.array(sample["window"])).tolist())),
            "fitted_size": placement.canvas_size,
        }


@TRANSFORMS.register_module()
class PlaceLayout(FitPhoto):
    """In place of loading and fitting, for a model that learns from boxes alone."""

    def __call__(self, sample: dict) -> dict:
        record = sample["record"]
        size = record.size or tuple(record.boxes[:, 2:].max(0, initial=1).round().astype(int))
        return super().__call__(loaded(sample, size))


@TRANSFORMS.register_module()
class ShiftAndScale(FitPhoto):
    """Places the photo at a random scale and position, with every target wholly in view."""

    def __init__(self, frame: dict, scale: tuple[float, float] = (0.6, 1.4)) -> None:
        super().__init__(frame)
        self.scale = scale

    def place(self, sample: dict) -> Placement:
        fitted = super().place(sample)
        targets = sample["gt_bboxes"][sample["record"].is_mentioned[sample["gt_instances_ids"]]]
        if not len(targets):
            return fitted
        needed = np.concatenate([targets[:, :2].min(0), targets[:, 2:].max(0)])
        start, end = fitted.to_canvas(needed).reshape(2, 2)
        most = float((fitted.canvas_size / np.maximum(end - start, 1)).min())
        zoom = np.random.uniform(min(self.scale[0], most), min(self.scale[1], most))

        centred = self.frame.place(fitted.photo_size, zoom)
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
    """Gives `inputs`, the (H, W, 3) uint8 RGB canvas, and a `DetDataSample` with two tables.

    `gt_instances` has the objects: `bboxes` on the canvas, `labels`, and `masks` if loaded.
    `expressions` has the `texts` that are still true, and their (Q, N) `targets`. The sample's
    `record` has the same rows as both, and its `placement` leads back to the original photo.
    A photo that no step has fitted is fitted to `frame`; one with no true expression is skipped.
    """

    def __init__(self, frame: dict | None = None) -> None:
        self.fit = FitPhoto(frame) if frame else None

    def __call__(self, sample: dict) -> dict | None:
        if size_of(sample, self) != sample.get("fitted_size") and self.fit:
            sample = self.fit(sample)
        record, texts, rows = true_part(sample)
        if not texts:
            return None
        placement = Placement.following(
            sample["homography_matrix"],
            sample["ori_shape"][::-1],
            size_of(sample, self),
            sample["window"],
        )
        packed = DetDataSample(
            metainfo={"img_path": record.image, "record": record, "placement": placement}
        )
        packed.gt_instances = InstanceData(
            bboxes=torch.from_numpy(sample["gt_bboxes"][rows]),
            labels=torch.from_numpy(np.asarray(sample["gt_bboxes_labels"])[rows]),
        )
        if "gt_masks" in sample:
            packed.gt_instances.masks = sample["gt_masks"][rows]
        packed.expressions = InstanceData(
            texts=texts, targets=torch.from_numpy(record.targets.copy())
        )
        if "photo" in sample:
            canvas = np.array(sample["photo"])
        else:
            canvas = rgb_pixels(sample.get("img", np.zeros((0, 0, 3), np.uint8)))
        return {"inputs": torch.from_numpy(canvas), "data_samples": packed}
