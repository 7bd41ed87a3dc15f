"""What is known of one training photo. Boxes are in fractions of the photo."""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from mmref.models.rerank.appearance import COLOUR_WORDS
from mmref.structures.geometry import box_iou, shared_area

PLAIN_COLOURS = (
    *("black", "white", "gray", "red", "orange", "yellow"),
    *("green", "blue", "purple", "pink", "brown"),
)
_SHADES = "black", "gray", "brown"  # Shadow turns any colour into these.
_SAME_OBJECT_IOU = 0.6
_CLEARLY_COLOURED, _CLEARLY_NOT = 0.4, 0.05


class Expression(NamedTuple):
    text: str
    targets: tuple[int, ...] = ()  # Rows of the scene's boxes.


class Group(NamedTuple):
    """Every object of one name in the photo."""

    name: str
    rows: tuple[int, ...]


@dataclass
class Scene:
    """
    Attributes:
        boxes: (N, 4). The annotated objects come first, and what OWL-ViT finds is added.
        annotated, found: The groups by the annotations, and those that OWL-ViT is sure of.
        written: What people wrote about single objects here.
        elsewhere: What they wrote about other photos, with the category that each text means.
        missing: Names of things that the photo lacks.
        cell_boxes, cell_colours: (M, 4), and (M, bands, words) the share that each colour word
            fits. Empty when there are no pixels.
    """

    boxes: np.ndarray
    annotated: list[Group]
    written: list[Expression]
    elsewhere: list[tuple[str, str]]
    missing: list[str]
    found: list[Group] = field(default_factory=list)
    cell_boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    cell_colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 1, 1)))

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def areas(self) -> np.ndarray:
        return (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1)

    def row_of(self, box: np.ndarray) -> int:
        """That of the same object, if it has one, since people's boxes are the better ones."""
        ious = box_iou(self.boxes, box)
        if ious.max(initial=0) >= _SAME_OBJECT_IOU:
            return int(ious.argmax())
        self.boxes = np.vstack([self.boxes, box])
        return len(self.boxes) - 1

    def holds(self, owners: tuple[int, ...], parts: tuple[int, ...]) -> np.ndarray:
        """(owners, parts): whether the part lies inside the owner, and is far smaller."""
        outer, inner = self.boxes[list(owners), None], self.boxes[list(parts)]
        areas = self.areas[list(parts)]
        is_inside = shared_area(outer, inner) > 0.85 * areas
        return is_inside & (areas < 0.6 * self.areas[list(owners), None])

    def colours_of(self, row: int, is_worn: bool = False) -> dict[str, bool]:
        """The plain colours that the object clearly has, or clearly lacks, by its pixels."""
        ious = box_iou(self.cell_boxes, self.boxes[row])
        if ious.max(initial=0) < _SAME_OBJECT_IOU:
            return {}
        bands = dict(zip(COLOUR_WORDS, self.cell_colours[ious.argmax()].T, strict=True))
        shares = {word: x[1] if is_worn else x.mean() for word, x in bands.items()}
        least = dict.fromkeys(_SHADES, 1.8 * _CLEARLY_COLOURED)
        has = {x: True for x in PLAIN_COLOURS if shares[x] > least.get(x, _CLEARLY_COLOURED)}
        return {x: False for x in PLAIN_COLOURS if bands[x].max() < _CLEARLY_NOT} | has

    def main_colour(self, cell: int, rng: Random) -> str:
        """A word for a colour that fills much of a cell's box."""
        shares = dict(zip(COLOUR_WORDS, self.cell_colours[cell].mean(0).tolist(), strict=True))
        weights = [(shares[x] / (2 if x in _SHADES else 1)) ** 3 + 1e-9 for x in PLAIN_COLOURS]
        return rng.choices(PLAIN_COLOURS, weights)[0]
