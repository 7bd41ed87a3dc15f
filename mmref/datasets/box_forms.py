"""Finds a table whose boxes, taken together, are plainly not in the form that it declares."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmref.datasets.readers.raw import CENTRED, CORNERS, SIZED, Box, Size, corners

SLACK = 0.015  # The share of a side by which a rounded box may overshoot it.
LEAST_MISFITS = 4  # Fewer may well be objects that the photo's edge cuts.

_MEANINGS: dict[tuple[str, ...], str] = {
    CORNERS: "two corners",
    SIZED: "a corner and a size",
    CENTRED: "a centre and a size",
}
_SCALES = {100: "in percent of the photo's sides", 1000: "in 0 to 1000 of the photo's sides"}


class _Reading(NamedTuple):
    form: tuple[str, ...]
    scale: int = 0  # What a side of the photo measures. 0 stands for its pixels.
    is_swapped: bool = False

    def shares(self, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Corners (N, 4), in fractions of the photos' `sizes` (N, 2)."""
        boxes = np.stack(corners(numbers.T, self.form), 1)
        boxes = boxes[:, [1, 0, 3, 2]] if self.is_swapped else boxes
        return boxes / (self.scale or np.tile(sizes, 2))


def mistaken_form(form: tuple[str, ...], photos: Sequence[tuple[Size, list[Box]]]) -> str | None:
    """What is wrong with a table, if that is plain.

    Args:
        form: The table's box columns.
        photos: Each photo's size, and its rows' numbers as they are written.
    """
    rows = np.array(list({(*box, *size) for size, boxes in photos for box in boxes}))
    rows = rows[(np.abs(rows) < 1e9).all(1)] if len(rows) else rows
    if not len(rows):
        return None
    numbers, sizes = rows[:, :4], rows[:, 4:]
    declared = _Reading(form)
    misfits = _misfits(declared.shares(numbers, sizes))
    is_misfit = misfits >= max(LEAST_MISFITS, len(rows) / 10)
    forms = sorted(_MEANINGS, key=lambda other: other != form)
    readings = [_Reading(other) for other in forms[1:]] + [_Reading(form, is_swapped=True)]
    readings += [_Reading(other, scale) for scale in _SCALES for other in forms]
    fitting = {}
    for reading in readings:
        shares = reading.shares(numbers, sizes)
        if _misfits(shares) > (misfits if is_misfit else len(rows)) // 20:
            continue
        reach = float(np.median(shares[:, 2:].max(0).clip(max=1)))
        is_huddled = reading.scale and _is_huddled(reading.scale, shares, numbers, photos)
        if is_huddled or (is_misfit and reach > 0.5):
            fitting[reading] = round(reach, 1)
    if not fitting:
        return None
    # Boxes fit any frame that is too large, so the likeliest is the one that they fill best.
    best = max(fitting, key=fitting.__getitem__)
    evidence = (
        f"{misfits:,} of {len(rows):,} boxes do not fit their photos as they are"
        if is_misfit
        else f"no box passes {best.scale}, though the photos are larger"
    )
    return (
        f"The boxes seem to be {_advice(best, form, evidence)} If the table is right as it is, "
        "add a column `unit` that says `pixels`."
    )


def _misfits(shares: np.ndarray) -> int:
    is_inside = (np.abs(shares - 0.5) <= 0.5 + SLACK).all(1)
    return int((~is_inside | (shares[:, 2:] <= shares[:, :2]).any(1)).sum())


def _is_huddled(
    scale: int, shares: np.ndarray, numbers: np.ndarray, photos: Sequence[tuple[Size, list[Box]]]
) -> bool:
    """Whether the boxes fill the square that ends at `scale`, and leave the rest of the photos."""
    reach = shares[:, 2:].max(0)
    if np.quantile(shares[:, 2:].max(1), 0.98) > 1.1:
        return False

    def count_photos(least_area: float) -> int:
        """Frames that repeat one box are no further evidence."""
        return len(
            {tuple(boxes) for size, boxes in photos if math.prod(size) >= least_area * scale**2}
        )

    # Tools write percentages with decimals. Whole numbers need more to show that they are such.
    least_photos, least_reach = (3, 0.6) if (numbers % 1).any() else (8, 0.8)
    if count_photos(4) >= max(least_photos, len(photos) / 10) and reach.min() >= least_reach:
        return True
    # On smaller photos, only boxes that run from edge to edge of that square show it.
    is_walled = (np.abs(reach - 0.98) <= 0.025).all() and shares[:, :2].min(0).max() <= 0.08
    return is_walled and count_photos(1.3) >= max(8, len(photos) / 2) and len(shares) >= 20


def _advice(reading: _Reading, declared: tuple[str, ...], evidence: str) -> str:
    kinds, mends = [], []
    if reading.form != declared:
        kinds.append(f"{_MEANINGS[reading.form]}, not {_MEANINGS[declared]}")
        mends.append(f"Name the columns {','.join(reading.form)}.")
    if reading.is_swapped:
        kinds.append("given with x and y swapped, or drawn before the photos' EXIF rotation")
        mends.append("Give x across and y down the photo as a viewer shows it.")
    if reading.scale:
        kinds.append(_SCALES[reading.scale])
        mends.append(f"Multiply x by width / {reading.scale} and y by height / {reading.scale}.")
    if reading.scale == 1000:
        mends.append("If they were drawn on copies of another size, scale them to these photos.")
    return f"{', and '.join(kinds)}: {evidence}. {' '.join(mends)}"
