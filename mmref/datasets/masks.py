"""Judges a mask as it is written, and gives it as COCO polygons or compressed run lengths."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from mmref.datasets.readers.raw import LARGEST_FRACTION, MALFORMED, Box, Size
from mmref.structures.records import Mask
from mmref.utils.errors import MMRefError
from mmref.utils.photos import MAX_PIXELS

LEAST_INSIDE = 0.5  # The share of a mask's pixels that must lie in its box.
MAX_OUTLINE = 2_000_000  # Pixels. pycocotools takes memory in proportion to a polygon's length.
_FORMS = 'Give COCO polygons such as [[x1, y1, x2, y2, x3, y3]], {"size", "counts"}, or a PNG.'


def read_mask(written: Any, box: Box, size: Size | None) -> Mask:
    """Refuses a mask that is malformed, or fits neither its photo's `size` nor its `box`.

    Args:
        written: Polygons, a run-length dict or a list of those, their JSON, or a PNG's `Path`.
    """
    try:
        mask, pixels = _parse(json.loads(written) if isinstance(written, str) else written, size)
    except MMRefError:
        raise
    except (*MALFORMED, RecursionError) as error:
        raise MMRefError(f"The mask cannot be read ({error}). {_FORMS}") from error
    if not coco_mask.area(pixels):
        raise MMRefError("The mask covers no pixel of the photo. Correct it or remove it.")
    height, width = pixels["size"]
    x1, y1, x2, y2 = np.add(box, (-1.0, -1.0, 1.0, 1.0)).clip(0, (width, height) * 2)
    region = coco_mask.frPyObjects(np.array([[x1, y1, x2 - x1, y2 - y1]]), height, width)
    # With a crowd as the other side, COCO's IoU is the share of the mask that lies inside it.
    if (inside := coco_mask.iou([pixels], region, [True]).item()) < LEAST_INSIDE:
        raise MMRefError(
            f"Only {inside:.0%} of the mask lies in its box. Give this object's own mask, "
            "in the photo's pixels."
        )
    return mask or {"size": [height, width], "counts": pixels["counts"].decode()}


def _parse(written: Any, size: Size | None) -> tuple[list[list[float]] | None, dict]:
    """The polygons, if it has any, and its pixels as pycocotools holds them."""
    if isinstance(written, Path):
        return None, _png(written, size)
    if not isinstance(written, list | dict) or not written:
        raise ValueError("it is neither polygons nor run lengths")
    parts = written if isinstance(written, list) else [written]
    if isinstance(parts[0], dict):  # RefCLEF has lists of them.
        first = _run_lengths(parts[0], size)
        others = [_run_lengths(part, tuple(first["size"][::-1])) for part in parts[1:]]
        return None, coco_mask.merge([first, *others])
    return _polygons(parts if isinstance(parts[0], list) else [parts], size)


def _check_size(own: Size, size: Size | None) -> None:
    if size and own != size:
        raise MMRefError(
            f"The mask is {own[0]}x{own[1]} and its photo {size[0]}x{size[1]}. Give it at the size "
            "of the photo as a viewer shows it. Run lengths state their size as [height, width]."
        )
    if min(own) < 1 or math.prod(own) > MAX_PIXELS:
        raise MMRefError(f"The mask is {own[0]}x{own[1]}, which no photo is. Correct its size.")


def _polygons(parts: list, size: Size | None) -> tuple[list[list[float]], dict]:
    if any(len(part) % 2 for part in parts):
        raise ValueError("a polygon has an odd count of numbers")
    # COCO itself has stray parts of one or two points.
    polygons = [list(map(float, part)) for part in parts if len(part) >= 6]
    if not polygons:
        raise ValueError("a polygon needs three points")
    points = np.concatenate(polygons).reshape(-1, 2)
    if not abs(points).max() < MAX_OUTLINE or abs(np.diff(points, axis=0)).sum() > MAX_OUTLINE:
        raise ValueError(f"its outline is not finite, or is over {MAX_OUTLINE:,} pixels long")
    if abs(points).max() <= LARGEST_FRACTION:
        raise MMRefError(
            "The mask is in fractions of 1. Multiply by the photo's width and height to get pixels."
        )
    width, height = size or (points.max(0).clip(0) + 1).astype(int).tolist()
    _check_size((width, height), size)
    return polygons, coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))


def _run_lengths(written: dict, size: Size | None) -> dict:
    height, width = map(int, written["size"])
    _check_size((width, height), size)
    counts = written["counts"]
    counts = counts.encode() if isinstance(counts, str) else counts
    runs = _expand(counts) if isinstance(counts, bytes) else np.array(counts, np.int64, ndmin=1)
    # pycocotools trusts the runs, and may hang or write past its buffer if they are wrong or empty.
    if runs.ndim > 1 or runs.min() < 0 or sum(runs.tolist()) != width * height:
        raise ValueError(f"its runs do not add up to {width}x{height} pixels")
    edges, times = np.unique(runs.cumsum(), return_counts=True)  # To drop runs of no length.
    edges = edges[(times % 2 == 1) & (edges < width * height)]
    runs = np.diff(edges, prepend=0, append=width * height)
    return coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)


def _expand(counts: bytes) -> np.ndarray:
    """COCO's code has each run less the one two before, in signed digits of five bits."""
    digits = np.frombuffer(counts, np.uint8).astype(np.int64) - ord("0")
    if not counts or digits.min() < 0 or digits.max() > 63 or digits[-1] & 32:
        raise ValueError("its counts are not in COCO's compressed form")
    lasts = np.flatnonzero(digits < 32)
    lengths = np.diff(lasts, prepend=-1)
    starts = lasts + 1 - lengths
    places = np.arange(len(digits)) - starts.repeat(lengths)
    runs = np.add.reduceat((digits & 31) << 5 * places, starts)
    runs -= (digits[lasts] >> 4) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _png(file: Path, size: Size | None) -> dict:
    """The object is what is not transparent, or in an opaque picture what is not black."""
    try:
        with Image.open(file, formats=["PNG"]) as picture:
            _check_size(picture.size, size)
            pixels = np.asarray(picture.convert("RGBA"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole PNG"
        raise MMRefError(f"Cannot read the mask {file}: {cause}. {_FORMS}") from error
    is_shown = pixels[..., 3] > 0
    is_object = pixels[..., :3].any(-1) if is_shown.all() else is_shown
    return coco_mask.encode(np.asfortranarray(is_object, np.uint8))
