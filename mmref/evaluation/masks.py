"""How well an answer's masks cover its targets', as gRefCOCO's gIoU and cIoU count it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from pycocotools import mask as coco

from mmref.structures.records import Mask, Record
from mmref.utils.errors import MMRefError


def require_masks(records: Sequence[Record]) -> None:
    for record in records:
        masks = record.masks or (None,) * len(record.boxes)
        for text, is_target in zip(record.texts, record.targets, strict=True):
            if not all(compress(masks, is_target)):
                raise MMRefError(
                    f"--masks needs the true mask of every target, and {text!r} on {record.image} "
                    "has none. Give data with masks, such as a table with a `mask` column, or "
                    "leave out --masks."
                )


def mask_overlap(given: Sequence[Mask], truths: Sequence[Mask], size: tuple[int, int]) -> dict:
    """A row's fields, from the union of each side's masks in a photo of that width and height."""
    sides = [[run for mask in masks for run in _runs(mask, size)] for masks in (given, truths)]
    union = _area(sides[0] + sides[1])
    shared = _area(sides[0]) + _area(sides[1]) - union
    iou = shared / max(union, 1) if given or truths else 1.0
    return {"mask_iou": iou, "mask_intersection": shared, "mask_union": union}


def mask_figures(rows: Sequence[dict]) -> dict:
    shared, union = (sum(row[key] for row in rows) for key in ("mask_intersection", "mask_union"))
    return {
        "mask_miou": float(np.mean([row["mask_iou"] for row in rows])),
        "mask_oiou": shared / union if union else None,
    }


def _runs(mask: Mask, size: tuple[int, int]) -> list:
    """A mask as run lengths: one for each of its polygons."""
    return coco.frPyObjects(mask, *size[::-1]) if isinstance(mask, list) else [mask]


def _area(runs: list) -> int:
    return int(coco.area(coco.merge(runs))) if runs else 0
