"""What a model gives back. Boxes are x1, y1, x2, y2 in the photo's pixels, as a viewer shows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mmref.structures.geometry import box_iou
from mmref.structures.masks import CroppedMask

Box = tuple[float, float, float, float]

SAME_OBJECT_IOU = 0.5
MAX_OBJECTS = 100
_LIKELY = 0.5
_NESTED, _TWO_CROPS_IOU = 0.85, 1 / 3  # Two crops of one object can both be likely to be right.
_LEAST_DISCOUNT = 0.1  # A child in front of an adult is still a runner-up.
_LEAST_MATCH = 0.02
_LEAST_TO_COUNT = 0.05
# For `find_all`. A model of single targets divides one chance among the rivals, so needs less.
_SHARE_IN_SETS, _SHARE_AMONG_RIVALS = 0.3, 0.05


class Candidate(NamedTuple):
    box: Box
    score: float


@dataclass(frozen=True)
class Found:
    """One of the objects that a text means. It has a mask if masks were asked for."""

    box: Box
    score: float
    cropped_mask: CroppedMask | None = field(default=None, repr=False)

    @property
    def mask(self) -> np.ndarray | None:
        """A bool array of the photo's height and width, made anew at each access."""
        return self.cropped_mask.full() if self.cropped_mask else None

    @property
    def rle(self) -> dict | None:
        """The mask in COCO's compressed run-length form."""
        return self.cropped_mask.rle() if self.cropped_mask else None

    def to_json(self) -> dict:
        fields = {"box": list(self.box), "score": self.score}
        return {**fields, "mask": self.rle} if self.cropped_mask else fields


@dataclass(frozen=True)
class Answer:
    """What `text` refers to.

    Attributes:
        box: The first object's, or None for "not there". With a `min_score`, it is the best guess
            if that scores as much.
        score: The best guess's.
        objects: All that the text means, best first.
        others: The runners-up that `top_k` asked for, best first; each is another object.
        unknown_words: Words of the text that the model never saw in training.
    """

    text: str
    box: Box | None
    score: float
    others: tuple[Candidate, ...] = ()
    unknown_words: tuple[str, ...] = ()
    objects: tuple[Found, ...] = ()

    def to_json(self, with_others: bool = False) -> dict:
        fields: dict = {"text": self.text, "box": self.box and list(self.box), "score": self.score}
        fields["objects"] = [found.to_json() for found in self.objects]
        if with_others:
            fields["others"] = [{"box": list(box), "score": score} for box, score in self.others]
        if self.unknown_words:
            fields["unknown_words"] = list(self.unknown_words)
        return fields


@dataclass(frozen=True)
class Explanation:
    """Why a model gave an answer. Each model fills in what it has.

    Attributes:
        heat: A map from 0 to 1 that covers `heat_box`.
        tokens: The expression as the model read it.
        word_weights: For each module of the model, the weight of each token.
        module_weights: How much each module counted.
    """

    heat: np.ndarray | None = None
    heat_box: Box | None = None
    tokens: tuple[str, ...] = ()
    word_weights: dict[str, np.ndarray] = field(default_factory=dict)
    module_weights: dict[str, float] = field(default_factory=dict)


def distinct_objects(
    boxes: np.ndarray, scores: np.ndarray, count: int, least: float = 0.0
) -> list[Candidate]:
    """Up to `count` objects that score at least `least`, from boxes (k, 4) sorted by score.

    A box that covers a better one is dropped. An unlikely box that lies inside or around a better
    one is usually a part of it or a group, so its score is lowered, as in Soft-NMS.
    """
    scores, best = scores.astype(np.float64), 0
    is_likely, areas = scores >= _LIKELY, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept: list[Candidate] = []
    while scores[best] >= least:
        kept.append(Candidate(tuple(boxes[best].tolist()), float(scores[best])))
        if len(kept) == count:
            break
        ious = box_iou(boxes, boxes[best])
        shared = ious / (1 + ious) * (areas + areas[best])
        nesting = shared / np.minimum(areas, areas[best]).clip(1e-12)
        is_own = is_likely & ((nesting < _NESTED) | (ious < _TWO_CROPS_IOU))
        scores *= np.where(is_own, 1, ((1 - nesting) ** 2).clip(_LEAST_DISCOUNT))
        scores[ious >= SAME_OBJECT_IOU] = scores[best] = -1
        best = int(scores.argmax())
    return kept


def choose_objects(
    boxes: np.ndarray, scores: np.ndarray, finds_sets: bool, find_all: bool = False
) -> list[Candidate]:
    """What a text means, out of its best candidates (k, 4), sorted by score.

    Args:
        finds_sets: Whether the model scores each object on its own. If not, it gives its best.
        find_all: Take every object that comes near the best, as rivals for a singular text do.
    """
    if not finds_sets:
        least = _near_the_best(scores[0], _SHARE_AMONG_RIVALS)
        return distinct_objects(boxes, scores, MAX_OBJECTS if find_all else 1, least)
    # Scores are chances, so their sum is the number of objects to expect. Doubt about which of two
    # cups is meant then gives one of them, and never "not there".
    guesses = distinct_objects(boxes, scores, MAX_OBJECTS, _LEAST_TO_COUNT)
    count = max(round(sum(x.score for x in guesses)), sum(x.score >= _LIKELY for x in guesses))
    if count and find_all:
        least = _near_the_best(scores[0], _SHARE_IN_SETS)
        count = max(count, sum(x.score >= least for x in guesses))
    return guesses[:count]


def _near_the_best(best: float, share: float) -> float:
    return float(np.clip(best, 0, max(share * best, _LEAST_MATCH)))
