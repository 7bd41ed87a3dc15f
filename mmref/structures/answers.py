"""What a model gives back. Boxes are x1, y1, x2, y2 in the photo's pixels, as a viewer shows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mmref.structures.geometry import box_iou

Box = tuple[float, float, float, float]

SAME_OBJECT_IOU = 0.5


class Candidate(NamedTuple):
    box: Box
    score: float


@dataclass(frozen=True)
class Answer:
    """The object that `text` refers to.

    Attributes:
        box: None if the score is under the minimum asked for, or the photo has no candidate.
        others: The runners-up that `top_k` asked for, best first; each is another object.
        unknown_words: Words of the text that the model never saw in training.
    """

    text: str
    box: Box | None
    score: float
    others: tuple[Candidate, ...] = ()
    unknown_words: tuple[str, ...] = ()

    def to_json(self, with_others: bool = False) -> dict:
        fields: dict = {"text": self.text, "box": self.box and list(self.box), "score": self.score}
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


def distinct_objects(boxes: np.ndarray, scores: np.ndarray, count: int) -> list[Candidate]:
    """The first `count` of boxes (k, 4), sorted by score, that do not cover an earlier one."""
    kept: list[int] = []
    for index in np.flatnonzero(scores >= 0):
        if len(kept) == count:
            break
        if not kept or box_iou(boxes[kept], boxes[index]).max() < SAME_OBJECT_IOU:
            kept.append(int(index))
    return [Candidate(tuple(boxes[index].tolist()), float(scores[index])) for index in kept]
