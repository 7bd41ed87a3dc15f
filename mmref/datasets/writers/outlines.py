"""A mask as one polygon, which is all that YOLO's format gives an object."""

from functools import cache

import numpy as np

from mmref.structures.masks import CroppedMask
from mmref.utils.opencv import import_opencv

_opencv = cache(import_opencv)


def outline(mask: CroppedMask) -> np.ndarray:
    """(P, 2) columns and rows of the mask's border pixels, or none if it is empty.

    Each hole and each further piece is joined by a line there and back. Filled by the even-odd
    rule, the polygon is the mask, and a line of one pixel's width between its pieces.
    """
    cv2 = _opencv()
    pixels = np.pad(mask.crop(), 1).view(np.uint8)
    contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    if not contours:
        return np.zeros((0, 2), int)
    polygon, *rings = sorted((x[:, 0].astype(int) for x in contours), key=len, reverse=True)
    for ring in rings:
        entry = _nearest(ring, polygon[_nearest(polygon, ring[0])])
        fork = _nearest(polygon, ring[entry])
        detour = [ring[entry:], ring[: entry + 1]]
        polygon = np.concatenate([polygon[: fork + 1], *detour, polygon[fork:]])
    steps = polygon - np.roll(polygon, 1, axis=0)
    corners = polygon[(steps != np.roll(steps, -1, axis=0)).any(1)]
    if len(corners) < 3:  # A pixel or a line. Readers want three points.
        corners = np.repeat(corners if len(corners) else polygon, 3, axis=0)
    return corners + mask.window[:2] - 1


def _nearest(points: np.ndarray, point: np.ndarray) -> int:
    return int(np.square(points - point).sum(1).argmin())
