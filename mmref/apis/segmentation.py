"""From boxes in a photo to masks, through a mask model's back end. It imports no torch."""

import threading
from typing import Any

import numpy as np
from PIL import Image

from mmref.deploy.backend import MaskBackend
from mmref.structures.answers import Found
from mmref.structures.geometry import Frame
from mmref.structures.masks import CroppedMask
from mmref.utils.errors import MMRefError

_SAMPLED_SIDE = 640
_BOXES_AT_ONCE = 8  # Each costs a copy of the photo's features.


class MaskSource:
    """A small copy of a photo, which gives way to the mask model's features when first needed.

    Args:
        size: The mask model's, if masks are wanted. If not, pixels are only sampled, which
            takes next to no time.
    """

    def __init__(self, photo: Image.Image, size: int | None = None) -> None:
        self._photo_size, self._lock = photo.size, threading.Lock()
        self._features: dict[str, Any] = {}
        if size:
            self._copy = Image.fromarray(_canvas(photo, size))
        else:
            sides = min(photo.width, _SAMPLED_SIDE), min(photo.height, _SAMPLED_SIDE)
            self._copy = photo.resize(sides, Image.Resampling.NEAREST)

    @property
    def nbytes(self) -> int:
        features = sum(value.nbytes for value in self._features.values())
        return features or 4 * self._copy.width * self._copy.height

    def segment(self, masker: MaskBackend, boxes: np.ndarray) -> list[Found]:
        """`boxes` (N, 4) are in the photo's pixels. One that comes again is segmented once."""
        distinct, places = np.unique(boxes, axis=0, return_inverse=True)
        placement = Frame(masker.size, stretch=True).place(self._photo_size)
        found: list[Found] = []
        for start in range(0, len(distinct), _BOXES_AT_ONCE):
            batch = distinct[start : start + _BOXES_AT_ONCE]
            inside = placement.to_answers(placement.to_canvas(batch))  # Cut to the photo.
            logits, scores = masker.segment(self._encoded(masker), placement.to_canvas(inside))
            if not np.isfinite(logits).all():
                raise MMRefError("The mask model gives numbers that are not finite. Try --exact.")
            masks = map(self._mask_within, inside, logits)
            found += map(Found, map(tuple, batch.tolist()), scores.tolist(), masks)
        return [found[place] for place in places.ravel()]

    def _encoded(self, masker: MaskBackend) -> dict[str, Any]:
        with self._lock:
            if not self._features:
                self._features = masker.encode_photo(_canvas(self._copy, masker.size))
                self._copy.close()
            return self._features

    def _mask_within(self, box: np.ndarray, logits: np.ndarray) -> CroppedMask:
        """Only the box's part of `logits` is enlarged. If that shows nothing, it is all object."""
        window = np.floor(box + 0.5).astype(int)
        left, top, right, bottom = window.tolist()
        part = window / (self._photo_size * 2) * (logits.shape[::-1] * 2)
        size, resample = (right - left, bottom - top), Image.Resampling.BILINEAR
        crop = np.asarray(Image.fromarray(logits).resize(size, resample, tuple(part))) > 0
        return CroppedMask.of(crop if crop.any() else ~crop, (left, top), self._photo_size)


def _canvas(photo: Image.Image, size: int) -> np.ndarray:
    return Frame(size, stretch=True).place(photo.size).render(photo)


def read_boxes(boxes: Any) -> np.ndarray:
    """A user's boxes as (N, 4). One box stands for a list of one."""
    refusal = MMRefError("Give boxes as rows of four numbers: x1, y1, x2, y2, in that order.")
    try:
        given = np.array(boxes, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if given.size and given.shape[1:] != (4,):
        raise refusal
    given = given.reshape(-1, 4)
    if not (np.isfinite(given).all() and (given[:, 2:] >= given[:, :2]).all()):
        raise refusal
    return given
