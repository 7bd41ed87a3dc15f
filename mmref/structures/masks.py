"""An object's pixels in a photo, held compactly."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_DIGITS = 7  # Of five bits each, for any run in a photo that can be read.


@dataclass(frozen=True)
class CroppedMask:
    """Only the rectangle that holds the object is kept, at one bit a pixel.

    Attributes:
        photo_size: Width and height.
        window: That rectangle, as x1, y1, x2, y2 in whole pixels.
    """

    photo_size: tuple[int, int]
    window: tuple[int, int, int, int]
    bits: bytes = field(repr=False)

    @classmethod
    def of(
        cls,
        crop: np.ndarray,
        corner: tuple[int, int] = (0, 0),
        photo_size: tuple[int, int] | None = None,
    ) -> "CroppedMask":
        """From a bool array with its top left at `corner`. By default it is the whole photo."""
        (left, top), (height, width) = corner, crop.shape
        window = left, top, left + width, top + height
        return cls(photo_size or (width, height), window, np.packbits(crop).tobytes())

    def crop(self) -> np.ndarray:
        """The bool array of `window`."""
        left, top, right, bottom = self.window
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8))
        shape = bottom - top, right - left
        return bits[: shape[0] * shape[1]].reshape(shape).view(bool)

    def full(self) -> np.ndarray:
        """The bool array of the whole photo."""
        left, top, right, bottom = self.window
        mask = np.zeros(self.photo_size[::-1], bool)
        mask[top:bottom, left:right] = self.crop()
        return mask

    def rle(self) -> dict[str, Any]:
        """COCO's compressed run-length form, whose runs go down the columns."""
        (width, height), (left, top, right, _) = self.photo_size, self.window
        changes = np.diff(self.crop(), axis=0, prepend=False, append=False)
        rows, columns = np.divmod(np.flatnonzero(changes), right - left)
        edges, times = np.unique((left + columns) * height + top + rows, return_counts=True)
        # An edge that comes twice is a run that goes on from the foot of a column into the next.
        edges = edges[(times == 1) & (edges < width * height)]
        runs = np.diff(edges, prepend=0, append=width * height)
        return {"size": [height, width], "counts": _compress(runs)}


def _compress(runs: np.ndarray) -> str:
    """COCO's code: each run less the one two before, in signed digits of five bits."""
    values = runs.astype(np.int64)
    values[3:] -= runs[1:-2]
    shifted = values[:, None] >> 5 * np.arange(_MOST_DIGITS)
    goes_on = (shifted < -16) | (shifted >= 16)
    is_written = np.column_stack([np.ones(len(values), bool), goes_on[:, :-1]])
    characters = (shifted & 31) + 32 * goes_on + ord("0")
    return characters[is_written].astype(np.uint8).tobytes().decode()
