"""One object's place, motion and looks. Boxes are in the frame's pixels, and times in frames."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmref.apis.tracking.appearance import CorrelationFilter, Pyramid, colours_in
from mmref.structures.answers import SAME_OBJECT_IOU
from mmref.structures.geometry import box_iou

TRIAL = 3  # Groundings, over which a new track's score may still fall.
_LIKELY, _LONG_TRIAL = 0.5, 12  # A first answer that is likelier wrong than right gets longer.
ALIKE, UNLIKE = 0.8, 0.55  # Likenesses of colour.
_WEAK, _STRONG = 0.35, 0.7  # Strengths of a sighting.
_PASSING_SPEED = 0.015  # In sides a frame.
_SPREAD, _SPREAD_IN_PASSING = 0.25, 0.08  # Of its place, as a share of the filter's window.
_STEERING, _STEERING_IN_PASSING = 0.3, 0.08  # The share of a surprise that changes the velocity.
_LEARNING_RATE = 0.1
_USUAL = 0.8  # The response on later frames, as a share of that on the one it learned from.
_REACH, _REACH_A_FRAME = 1.5, 0.15  # How many of its own sides a lost object may have strayed.
_FRAMES_A_MISS = 4
_PART = 0.75  # A box that shrinks to less in one direction may show only what is not covered.
_KEPT = 0.85  # How much of what such a box lacks is taken to be still under cover.


@dataclass(frozen=True, eq=False)
class Detection:
    """An object that the model found in a key frame."""

    box: np.ndarray
    score: float
    colours: np.ndarray

    @classmethod
    def at(cls, frame: Pyramid, box: tuple, score: float) -> "Detection":
        return cls(np.array(box), score, colours_in(frame, *_centre_and_size(np.array(box))))


class Sighting(NamedTuple):
    """Where the filter found its object, and its response there as a share of the usual one."""

    box: np.ndarray
    strength: float

    @property
    def trust(self) -> float:
        return min(1.0, max(0.0, (self.strength - _WEAK) / (_STRONG - _WEAK)))


class Track:
    """An object that is followed from frame to frame.

    Attributes:
        score: The best that the text has fitted it, smoothed over groundings.
        unseen: For how many frames it has been hidden.
        misses: In how many groundings in a row the model has not found it.
        is_in_doubt: Whether it is hidden, or looks less like itself than usual.
        is_disputed: Whether its box awaits a second opinion: it has just come back, or the
            model's last box was far off.
        is_passing: Whether it overlaps another track that moves differently.
        is_mixed_up: Whether that one looks like it, and largely covers it or is covered.
    """

    unseen: int
    _centre: np.ndarray
    _size: np.ndarray
    _usual_response: float

    def __init__(self, frame: Pyramid, detection: Detection) -> None:
        self.score = self._recent_score = detection.score
        self.groundings, self.misses = 1, 0
        self.is_passing = self.is_mixed_up = self.is_disputed = False
        self.velocity, self._moves = np.zeros(2), 0
        self._colours = np.stack([detection.colours] * 2)  # At first, and lately.
        self._filter = CorrelationFilter()
        self._settle(frame, detection.box)

    @property
    def box(self) -> np.ndarray:
        return _box_around(self._centre, self._size)

    @property
    def is_shaky(self) -> bool:
        return self.is_in_doubt or self.is_disputed

    @property
    def is_on_trial(self) -> bool:
        return self.groundings < (TRIAL if self.score >= _LIKELY else _LONG_TRIAL)

    @property
    def _side(self) -> float:
        return self._size.prod() ** 0.5

    def coast(self, elapsed: int) -> None:
        self._centre = self._centre + self.velocity * elapsed

    def look(self, frame: Pyramid, box: np.ndarray) -> Sighting:
        """Search for it around `box`."""
        spread = _SPREAD_IN_PASSING if self.is_passing else _SPREAD
        centre, response = self._filter.locate(frame, _centre_and_size(box)[0], self._size, spread)
        return Sighting(_box_around(centre, self._size), response / self._usual_response)

    def follow(self, frame: Pyramid, sighting: Sighting, elapsed: int) -> None:
        """Move towards the sighting as far as it is trusted, or else stay on course."""
        trust = sighting.trust
        surprise = trust * (_centre_and_size(sighting.box)[0] - self._centre)
        centre = self._centre + (surprise / 2 if self.is_passing else surprise)
        alike = self.likeness(colours_in(frame, centre, self._size))
        self.is_in_doubt = trust < 1 or alike < ALIKE
        is_outside = (centre < 0).any() or (centre > frame.size).any()
        if is_outside or (alike < UNLIKE and trust < 1) or (self.unseen and self.is_in_doubt):
            self.unseen, self.is_in_doubt = self.unseen + elapsed, True
            return
        self._moves += 1
        self.is_disputed |= bool(self.unseen)
        steering = max(1 / self._moves, _STEERING_IN_PASSING if self.is_passing else _STEERING)
        self.velocity = self.velocity + steering * surprise / (elapsed + self.unseen)
        self._centre, self._last_seen, self.unseen = centre, centre, 0
        if not self.is_passing:
            self._usual_response *= 1 + _LEARNING_RATE * trust * (sighting.strength - 1)
            if not self.is_in_doubt:  # Or it would learn whatever is in front.
                self._filter.learn(frame, centre, self._size, _LEARNING_RATE)

    def correct(self, frame: Pyramid, detection: Detection) -> None:
        """Move towards the model's box, as far as the model is sure of it or the two agree."""
        iou = float(box_iou(self.box, detection.box))
        gain = max(detection.score**0.5, iou - 0.4)
        # A box that is far off is believed only when the next key frame bears it out.
        is_part = self._is_part(detection)
        self.is_disputed = is_part if self.is_disputed else iou < SAME_OBJECT_IOU
        if self.is_disputed or is_part:
            gain /= 4
        self._colours[1] += gain * detection.score**0.5 / 2 * (detection.colours - self._colours[1])
        self._settle(frame, self.box + gain * (detection.box - self.box))

    def recover(self, frame: Pyramid, detection: Detection) -> None:
        """Take up a lost object again. One that is coming out of cover keeps most of its size."""
        centre, size = _centre_and_size(detection.box)
        if self._is_part(detection):
            slack = (self._size - size).clip(0) * _KEPT / 2
            centre, size = self._centre.clip(centre - slack, centre + slack), size + 2 * slack
        self._settle(frame, _box_around(centre, size))
        self.is_disputed = True

    def _is_part(self, detection: Detection) -> bool:
        shares = self.scales(detection)
        return bool(shares.min() < _PART * min(1, shares.max()))

    def _settle(self, frame: Pyramid, box: np.ndarray) -> None:
        self._centre, self._size = _centre_and_size(box)
        self._last_seen, self.unseen, self.is_in_doubt = self._centre, 0, False
        self._filter.learn(frame, self._centre, self._size, 1)
        _, own = self._filter.locate(frame, self._centre, self._size, _SPREAD)
        self._usual_response = max(_USUAL * own, 1e-6)

    def rate(self, detection: Detection | None) -> None:
        """Take in what the model made of it in a key frame, if anything."""
        was_on_trial = self.is_on_trial
        self.groundings, self.misses = self.groundings + 1, 0 if detection else self.misses + 1
        if self.misses > 1 and self.is_in_doubt and not self.is_passing:
            self.unseen = self.unseen or 1
        self._recent_score = (self._recent_score + (detection.score if detection else 0)) / 2
        self.score = max(self._recent_score, 0 if was_on_trial else self.score)

    def remoteness(self, box: np.ndarray) -> float:
        """From 0, on its course, to 1, as far as it can have got. Turning back counts as half."""
        centre = _centre_and_size(box)[0]
        lost_for = max(self.unseen, _FRAMES_A_MISS * self.misses)
        reach = self._side * (_REACH + _REACH_A_FRAME * lost_for)
        ahead, back = (np.hypot(*(centre - x)) / reach for x in (self._centre, self._last_seen))
        return min(ahead, (1 + back) / 2)

    def likeness(self, colours: np.ndarray) -> float:
        """Bhattacharyya's coefficient, from 0 to 1."""
        return float(np.sqrt(self._colours * colours).sum(1).max())

    def resembles(self, other: "Track") -> bool:
        return not other.unseen and self.likeness(other._colours[1]) >= UNLIKE

    def moves_unlike(self, other: "Track") -> bool:
        return np.hypot(*(self.velocity - other.velocity)) > _PASSING_SPEED * self._side

    def scales(self, detection: Detection) -> np.ndarray:
        """The detection's width and height, as shares of its own."""
        return _centre_and_size(detection.box)[1] / self._size

    def size_ratio(self, detection: Detection) -> float:
        ratios = self.scales(detection)
        return max(*ratios, *1 / ratios)

    def could_be(self, frame: Pyramid, detection: Detection) -> bool:
        """Whether the filter would take the detection for this object."""
        alike = self.likeness(detection.colours)
        if alike < UNLIKE or self.size_ratio(detection) > 1.5:
            return False
        box, strength = self.look(frame, detection.box)
        is_strong = strength >= (_WEAK if alike >= ALIKE else _STRONG)
        return is_strong and bool(box_iou(box, detection.box) >= SAME_OBJECT_IOU)


def _centre_and_size(box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (box[:2] + box[2:]) / 2, box[2:] - box[:2]


def _box_around(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.concatenate([centre - size / 2, centre + size / 2])
