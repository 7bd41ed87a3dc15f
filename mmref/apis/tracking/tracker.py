"""Answers for each frame of one video, with the model run on key frames only."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mmref.apis.encoded import EncodedTexts
from mmref.apis.inputs import read_pixels
from mmref.apis.tracking.appearance import Pyramid
from mmref.apis.tracking.referents import Referents
from mmref.structures.answers import MAX_OBJECTS, Answer, Found
from mmref.structures.geometry import Placement
from mmref.utils.photos import PhotoLike

if TYPE_CHECKING:
    from mmref.apis.predictor import Predictor

# Doubt brings a key frame forward, but each costs this many frames out of a small allowance.
_KEY_FRAME_COST, _ALLOWANCE = 5, 12


@dataclass(frozen=True, kw_only=True)
class Tracked(Found):
    """Its `id` stays the same from frame to frame, and differs from the text's other objects'."""

    id: int

    def to_json(self) -> dict:
        return {**super().to_json(), "id": self.id}


class Tracker:
    """What `Predictor.tracker` gives. It holds no frame, so the caller may reuse its buffer."""

    def __init__(
        self,
        model: "Predictor",
        texts: EncodedTexts,
        min_score: float | None,
        find_all: bool,
        masks: bool,
        every: int,
    ) -> None:
        self._model, self._texts, self._every = model, texts, every
        self._min_score, self._masks = min_score, masks
        self._referents = [Referents(model.backend.finds_sets, find_all) for _ in texts.texts]
        self._since_key_frame, self._allowance = every, _ALLOWANCE
        self._number = -1
        self._size: tuple[int, int] | None = None

    def update(self, photo: PhotoLike, number: int | None = None) -> list[Answer]:
        """An answer for each text. The frame's `number` tells how many were dropped before it."""
        pixels = read_pixels(photo)
        # Tracks keep to the first frame's pixels, as a stream may change its size.
        self._size = self._size or (pixels.shape[1], pixels.shape[0])
        placement = Placement(pixels.shape[1::-1], self._size, (0, 0, *self._size))
        frame = Pyramid(pixels, self._size)
        elapsed = 1 if number is None else max(1, number - self._number)
        self._number += elapsed
        for referents in self._referents:
            referents.follow(frame, elapsed)
        if self._is_key_frame():
            self._ground(pixels, frame, placement)
        answers = [self._answer(row, placement) for row in range(len(self._referents))]
        return self._model.with_masks(pixels, answers) if self._masks else answers

    def _is_key_frame(self) -> bool:
        self._since_key_frame += 1
        self._allowance = min(self._allowance + 1, _ALLOWANCE)
        may_be_early = self._since_key_frame > 1 and self._allowance >= _KEY_FRAME_COST
        is_wanted = may_be_early and any(referents.is_in_doubt for referents in self._referents)
        if not is_wanted and self._since_key_frame < self._every:
            return False
        self._since_key_frame, self._allowance = 0, max(0, self._allowance - _KEY_FRAME_COST)
        return True

    def _ground(self, pixels: np.ndarray, frame: Pyramid, placement: Placement) -> None:
        boxes, scores, _ = self._model.rank(self._model.encode(pixels), self._texts, MAX_OBJECTS)
        for row, text in enumerate(self._texts.texts):
            if text not in self._texts.unanswerable:
                self._referents[row].correct(frame, placement.to_canvas(boxes[row]), scores[row])

    def _answer(self, row: int, placement: Placement) -> Answer:
        referents = self._referents[row]
        visible = [
            Tracked(tuple(placement.to_answers(track.box).tolist()), track.score, id=number)
            for track, number in referents.meant.items()
            if not track.unseen
        ]
        sure = tuple(found for found in visible if found.score >= (self._min_score or 0))
        has_box = sure and (referents.is_there or self._min_score is not None)
        return Answer(
            self._texts.texts[row],
            sure[0].box if has_box else None,
            (sure or visible)[0].score if visible else 0.0,
            unknown_words=tuple(self._texts.unknown_words[row]),
            objects=sure if referents.is_there else (),
        )
