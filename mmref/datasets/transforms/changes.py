"""What steps from outside mmref have done to a photo, as far as an expression could care."""

import numpy as np

from mmref.structures.geometry import project

_GRID = (np.arange(12) + 0.5) / 12
# The most that a colour may change and keep its name: hue in radians, chroma as a ratio, lightness.
_HUE, _CHROMA, _LIGHTNESS = np.radians(12), np.log(1.6), 48
_GREY = 16  # Less chroma than this has no hue.


class Changes:
    """Summed over the steps. Rows are the record's N objects, and then the whole photo.

    Attributes:
        visible: (N + 1,) the share of each that is neither cut off nor painted over.
        drift: (N + 1, 2) how far its centre has moved in the image, in shares of the image's sides
            and along the photo's own axes.
        recolouring: From 1, some colour may have another name.
    """

    def __init__(self, count: int) -> None:
        self.visible = np.ones(count + 1)
        self.drift = np.zeros((count + 1, 2))
        self.recolouring = 0.0

    def note(self, before: dict, after: dict, matrix: np.ndarray, pixels: np.ndarray) -> None:
        """Add one step, which moved the image by `matrix`. `pixels` were sampled before it."""
        rows = np.append(before["gt_instances_ids"], -1)
        if np.array_equal(matrix, np.eye(3)) and min(_size(after) - _size(before)) >= 0:
            self._note_paint(rows, pixels, sample_pixels(after["img"], before))
        else:
            old = _regions(before)
            new = project(old, matrix)
            shown = new.clip(0, np.tile(_size(after), 2))
            self.visible[rows] *= (_areas(shown) + 1e-6) / (_areas(new) + 1e-6)
            self.drift[rows] += _places(shown, after) - _places(old, before)
        kept = after["gt_instances_ids"][_areas(after["gt_bboxes"]) > 0]
        self.visible[np.setdiff1d(rows[:-1], kept)] = 0

    def _note_paint(self, rows: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        differs = (old != new).any(-1)
        if not differs.any():
            return
        if not np.ptp(new[differs], axis=0).any():  # One flat colour: something was painted over.
            self.visible[rows] *= 1 - differs.mean(1)
            if np.ptp(old[differs], axis=0).any():  # Or else it may be a new colour for an old one.
                return
        # A colour word may be about a small part of its object.
        self.recolouring += np.quantile(_colour_change(old, new), 0.9, axis=1).max()


def sample_pixels(img: np.ndarray, sample: dict) -> np.ndarray:
    """(rows + 1, points, 3): a grid of pixels in each of the sample's boxes, and in its window."""
    regions = _regions(sample)[..., None]
    points = regions[:, :2] + _GRID * (regions[:, 2:] - regions[:, :2])
    xs, ys = np.minimum(points.astype(int), _size(sample)[:, None] - 1).transpose(1, 0, 2)
    pixels = img[ys[:, :, None], xs[:, None]].reshape(len(regions), -1, 3)
    return pixels.astype(np.float32).clip(0, 255)


def _colour_change(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each pixel, in multiples of the most that keeps its colour's name."""
    first, second = (x @ np.exp(2j * np.pi * np.arange(3) / 3) for x in (old, new))
    hue = abs(np.angle(second * first.conj())) * (np.minimum(abs(first), abs(second)) > _GREY)
    chroma = abs(np.log((abs(second) + 2 * _GREY) / (abs(first) + 2 * _GREY)))
    lightness = abs(new.max(-1) - old.max(-1))
    return np.max([hue / _HUE, chroma / _CHROMA, lightness / _LIGHTNESS], 0)


def _size(sample: dict) -> np.ndarray:
    return np.array(sample["img_shape"][::-1])


def _regions(sample: dict) -> np.ndarray:
    return np.vstack([sample["gt_bboxes"], sample["window"]]).clip(0, np.tile(_size(sample), 2))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _places(boxes: np.ndarray, sample: dict) -> np.ndarray:
    from_the_middle = (boxes[:, :2] + boxes[:, 2:]) / 2 / _size(sample) - 0.5
    return from_the_middle * np.sign(sample["homography_matrix"].diagonal()[:2])
