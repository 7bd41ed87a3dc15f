"""Runs a pipeline, and follows what each step from outside mmref does to the objects.

Many stock steps record neither the rows that they drop nor how they move the image. But all index
the labels and move the boxes by the boxes' own methods, so they are handed ones that take notes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mmref.compat  # noqa: F401 (mmdet's transforms do not import without it)

# isort: split
import numpy as np
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes, register_box
from mmengine.dataset import Compose

from mmref.config.data_sets import with_frames
from mmref.datasets.transforms.changes import Changes, sample_pixels
from mmref.datasets.transforms.sample import NO_PHOTO, loaded, warp_masks, with_stock_keys
from mmref.datasets.transforms.steps import FitPhoto, FlipPhoto, LoadPhoto, PackExpressions
from mmref.structures.geometry import project, scaling
from mmref.utils.errors import MMRefError
from mmref.utils.photos import check_annotated_size

Steps = Sequence[dict[str, Any] | Callable[..., Any]]

_REFUSED = {
    **dict.fromkeys(
        ("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp", "CopyPaste"),
        "mixes photos, so an expression could fit several objects. Remove it.",
    ),
    "Normalize": "would be done twice, since the model normalises its own input. Remove it.",
    "PackDetInputs": "leaves out the expressions. End the pipeline with PackExpressions.",
}
_WITHOUT_MASKS = ("RandomShift", "RandomAffine")  # One leaves masks behind; the other refuses them.


class Pipeline(Compose):
    """`frame` goes to each step that needs one and has none."""

    def __init__(self, transforms: Steps, frame: dict | None = None) -> None:
        built = [
            TRANSFORMS.build({"_scope_": "mmdet", **step}) if isinstance(step, dict) else step
            for step in with_frames(list(transforms), frame)
        ]
        super().__init__(list(map(_followed, built)))

    def __call__(self, sample: dict) -> dict | None:
        result = super().__call__(sample)
        return with_stock_keys(result) if result and "photo" in result else result


def _followed(step: Any) -> Any:
    if isinstance(step, LoadPhoto | FlipPhoto | FitPhoto | PackExpressions | _Followed):
        return step
    for kind in type(step).__mro__:
        if reason := _REFUSED.get(kind.__name__):
            raise MMRefError(f"The pipeline's {type(step).__name__} {reason}")
    if (inner := getattr(step, "transforms", None)) is None or hasattr(step, "aug"):  # Albu's.
        return _Followed(step)
    step.transforms = list(map(_followed, inner)) if isinstance(inner, list) else _followed(inner)
    return step


class _Labels(np.ndarray):
    rows: np.ndarray | None = None

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(part, _Labels) and self.rows is not None:
            part.rows = self.rows[index]
        return part


@register_box("mmref_followed")
class _Boxes(HorizontalBoxes):
    matrix = np.eye(3)

    def __getitem__(self, index: Any) -> "_Boxes":
        part = super().__getitem__(index)
        part.matrix = self.matrix
        return part

    def convert_to(self, dst_type: Any) -> Any:
        return HorizontalBoxes(self.tensor).convert_to(dst_type)

    def clone(self) -> "_Boxes":
        return self[:]

    def flip_(self, img_shape: tuple[int, int], direction: str = "horizontal") -> None:
        super().flip_(img_shape, direction)
        flips = np.array([direction != "vertical", direction != "horizontal"])
        self.matrix = scaling(1 - 2 * flips, flips * img_shape[1::-1]) @ self.matrix

    def translate_(self, distances: tuple[float, float]) -> None:
        super().translate_(distances)
        self.matrix = scaling((1, 1), distances) @ self.matrix

    def rescale_(self, scale_factor: tuple[float, float]) -> None:
        super().rescale_(scale_factor)
        self.matrix = scaling(scale_factor) @ self.matrix

    def project_(self, homography_matrix: Any) -> None:
        super().project_(homography_matrix)
        self.matrix = np.asarray(homography_matrix) @ self.matrix


class _Followed:
    def __init__(self, step: Callable[[dict], dict | None]) -> None:
        self.step, self.name = step, type(step).__name__

    def __repr__(self) -> str:
        return repr(self.step)

    def __call__(self, sample: dict) -> dict | None:
        if "data_samples" in sample:  # It is packed already.
            return self.step(sample)
        sample = with_stock_keys(sample)
        try:
            return self._change(sample) if "img" in sample else self._load(sample)
        except KeyError as error:
            if error.args[0] in ("img", "img_shape", "ori_shape", "gt_bboxes"):
                raise MMRefError(f"{self.name} {NO_PHOTO}") from error
            raise

    def _load(self, sample: dict) -> dict | None:
        result = self.step(sample)
        if result is None or "img" not in result:
            return result
        record, size = result["record"], result["img"].shape[1::-1]
        check_annotated_size(record.image, size, record.size)
        return loaded(result, size)

    def _change(self, before: dict) -> dict | None:
        boxes = _Boxes(before["gt_bboxes"])
        labels = np.array(before["gt_bboxes_labels"]).view(_Labels)
        labels.rows = all_rows = np.arange(len(labels))
        given = {**before, "gt_bboxes": boxes, "gt_bboxes_labels": labels}
        masks = given.pop("gt_masks", None) if self.name in _WITHOUT_MASKS else None
        pixels = sample_pixels(before["img"], before)  # A step may paint over the array itself.
        if (after := self.step(given)) is None:
            return None

        rows, matrix, new_boxes = self._read_notes(after, boxes, all_rows)
        size = after["img"].shape[1::-1]
        if masks is not None:
            after["gt_masks"] = warp_masks(masks[rows], matrix, size)
        window = project(np.array(before["window"]), matrix)
        if size != before["img_shape"][::-1] or not np.array_equal(matrix, np.eye(3)):
            window = window.clip(0, size * 2)
        if (window[2:] - window[:2] < 1).any():
            return None
        after |= {
            "gt_bboxes": new_boxes,
            "gt_bboxes_labels": np.asarray(after["gt_bboxes_labels"]),
            "gt_instances_ids": before["gt_instances_ids"][rows],
            "homography_matrix": matrix @ before["homography_matrix"],
            "img_shape": size[::-1],
            "window": tuple(window.round().astype(int).tolist()),
        }
        after.setdefault("changes", Changes(len(before["record"].boxes)))
        after["changes"].note(before, after, matrix, pixels)
        return after

    def _read_notes(
        self, after: dict, given: _Boxes, all_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that the step kept, how it moved the image, and its boxes."""
        rows, boxes = getattr(after["gt_bboxes_labels"], "rows", None), after["gt_bboxes"]
        rows = all_rows if rows is None else rows
        corners = np.asarray(getattr(boxes, "tensor", boxes), np.float32)
        if len(rows) == len(corners):
            if isinstance(boxes, _Boxes):
                return rows, boxes.matrix, corners
            # New boxes, as from LoadAnnotations or from masks, must lie where the old ones do.
            old, centres = given.numpy()[rows], (corners[:, :2] + corners[:, 2:]) / 2
            is_inside = ((old[:, :2] <= centres) & (centres <= old[:, 2:])).all(1)
            if (is_inside | ~corners.any(1)).all():
                return rows, given.matrix, corners
        raise MMRefError(
            f"{self.name} replaces the boxes, so expressions cannot follow them. Load annotations "
            "before any step that moves the photo. In a step of your own, index gt_bboxes and "
            "gt_bboxes_labels, and move gt_bboxes with its methods, such as translate_."
        )
