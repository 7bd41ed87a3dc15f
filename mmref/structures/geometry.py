"""The way from a photo to a network's input, the canvas, and back. Boxes are x1, y1, x2, y2."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mmref.utils.errors import MMRefError

MAX_CANVAS_SIDE = 4096


@dataclass(frozen=True)
class Placement:
    """Where a photo lies on a canvas. Sizes are (width, height); the window may overhang.

    If a pipeline has flipped, cut or turned the photo, `warp` holds the top two rows of the affine
    matrix from the photo's pixels to shares of the window.
    """

    photo_size: tuple[int, int]
    canvas_size: tuple[int, int]
    window: tuple[int, int, int, int]
    warp: tuple[float, ...] | None = None

    @classmethod
    def following(
        cls,
        matrix: np.ndarray,
        photo_size: tuple[int, int],
        canvas_size: tuple[int, int],
        window: tuple[int, int, int, int],
    ) -> "Placement":
        """The placement that takes the photo's pixels to the canvas by `matrix`."""
        (a, b, x), (c, d, y), _ = matrix.tolist()
        left, top, right, bottom = window
        across = (value / (right - left) for value in (a, b, x - left))
        warp = (*across, *(value / (bottom - top) for value in (c, d, y - top)))
        plain = 1 / photo_size[0], 0, 0, 0, 1 / photo_size[1], 0
        return cls(
            photo_size, canvas_size, window, warp if math.dist(warp, plain) > 1e-12 else None
        )

    @property
    def matrix(self) -> np.ndarray:
        """(3, 3), from the photo's pixels to the canvas's."""
        left, top, right, bottom = self.window
        width, height = (1, 1) if self.warp else self.photo_size
        placing = scaling(((right - left) / width, (bottom - top) / height), (left, top))
        return placing @ np.reshape((*self.warp, 0, 0, 1), (3, 3)) if self.warp else placing

    def render(self, photo: Image.Image) -> np.ndarray:
        """The (H, W, 3) uint8 canvas: the resized photo on black."""
        left, top, right, bottom = self.window
        # Shrinking by whole factors first is as good, and many times faster on large photos.
        image = photo.resize((right - left, bottom - top), Image.Resampling.BILINEAR, None, 2.0)
        if self.window != (0, 0, *self.canvas_size):
            image = image.crop((-left, -top, self.canvas_size[0] - left, self.canvas_size[1] - top))
        return np.array(image)

    def to_canvas(self, boxes: np.ndarray) -> np.ndarray:
        if self.warp:
            return project(boxes, self.matrix).astype(np.float32)
        scale, shift = self._scale_and_shift()
        return (boxes * scale + shift).astype(np.float32)

    def to_photo(self, boxes: np.ndarray) -> np.ndarray:
        if self.warp:
            return project(boxes, np.linalg.inv(self.matrix))
        scale, shift = self._scale_and_shift()
        return (boxes - shift) / scale

    def to_answers(self, boxes: np.ndarray) -> np.ndarray:
        """Canvas boxes as boxes inside the photo, at least a pixel wide and high."""
        boxes, size = self.to_photo(boxes), np.array(self.photo_size)
        start = boxes[..., :2].clip(0, size - 1)
        return np.concatenate([start, boxes[..., 2:].clip(start + 1, size)], axis=-1)

    def _scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        left, top, right, bottom = self.window
        scale = (right - left) / self.photo_size[0], (bottom - top) / self.photo_size[1]
        return np.array(scale * 2), np.array((left, top) * 2)


@dataclass(frozen=True)
class Frame:
    """How a model sees photos.

    Attributes:
        size: The side of a square canvas, with the photo in its middle (a letterbox).
        longest: If given, the canvas is the photo itself, with its short side at `size` unless
            that takes its long side past this.
        stretch: Fill the square canvas, at the cost of the photo's proportions.
    """

    size: int
    longest: int | None = None
    stretch: bool = False

    def __post_init__(self) -> None:
        if not all(0 < side <= MAX_CANVAS_SIDE for side in (self.size, self.longest or 1)):
            raise MMRefError(f"{self} is out of range: sides go from 1 to {MAX_CANVAS_SIDE}.")

    def place(self, photo_size: tuple[int, int], zoom: float = 1.0) -> Placement:
        shape = (1, 1) if self.stretch else photo_size
        scale = zoom * min(self.size / min(shape), (self.longest or self.size) / max(shape))
        width, height = (max(1, round(side * scale)) for side in shape)
        canvas = (width, height) if self.longest else (self.size, self.size)
        left, top = (canvas[0] - width) // 2, (canvas[1] - height) // 2
        return Placement(photo_size, canvas, (left, top, left + width, top + height))


def scaling(scale: Any, shift: Any = (0, 0)) -> np.ndarray:
    """The (3, 3) matrix that scales x and y, and then shifts them."""
    return np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]], np.float64)


def project(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The boxes (..., 4) around what an affine `matrix` makes of `boxes`."""
    corners = boxes[..., [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.concatenate([corners.min(-2), corners.max(-2)], -1)


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area of the intersection of boxes (..., 4) that broadcast against each other."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    return sides.clip(0).prod(-1)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes (..., 4) that broadcast against each other."""
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    shared = shared_area(first, second)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    return shared / np.maximum(areas - shared, 1e-12)
