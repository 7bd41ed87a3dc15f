"""Which track is which object, between key frames and on them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmref.apis.tracking.appearance import Pyramid
from mmref.apis.tracking.track import ALIKE, UNLIKE, Detection, Sighting, Track
from mmref.structures.answers import SAME_OBJECT_IOU
from mmref.structures.geometry import box_iou, shared_area

CREDIBLE = 0.1  # A score that shows an object, if not the one that is meant.
_SAME_COLOURS = 0.9
_TOUCHING, _MATCHING, _COVERING, _AGREEING = 0.1, 0.3, 0.4, 0.75  # IoUs.
_MERGED = 1.25  # A box that grows by more beside another object is probably around both.
_SEARCHED_FOR = 30  # Frames. After that, only the model finds a hidden object.

Pairs = dict[Track, Detection]


def follow_all(frame: Pyramid, tracks: list[Track], elapsed: int) -> None:
    """Move every track on to `frame`, without the model."""
    for track in tracks:
        track.coast(elapsed)
    near = [track for track in tracks if track.unseen < _SEARCHED_FOR]
    sightings = {}
    for track, ious in zip(near, _ious(near, near), strict=True):
        passed = [x for x in np.flatnonzero(ious > _TOUCHING) if track.moves_unlike(near[x])]
        track.is_passing = bool(passed)
        # Where look-alikes cover each other, only their courses tell them apart.
        track.is_mixed_up = any(ious[x] > _COVERING and track.resembles(near[x]) for x in passed)
        sightings[track] = (
            Sighting(track.box, 0) if track.is_mixed_up else track.look(frame, track.box)
        )
    # What two tracks both see belongs to the one that expected it there.
    claims = {x: seen.trust * float(box_iou(x.box, seen.box)) for x, seen in sightings.items()}
    taken = np.empty((0, 4))
    for track in sorted(near, key=claims.__getitem__, reverse=True):
        is_free = (box_iou(taken, sightings[track].box) < SAME_OBJECT_IOU).all()
        track.follow(frame, sightings[track] if is_free else Sighting(track.box, 0), elapsed)
        if is_free and claims[track] and not track.unseen:
            taken = np.vstack([taken, track.box])
    for track in set(tracks) - set(near):
        track.unseen += elapsed


def match_all(frame: Pyramid, tracks: list[Track], detections: list[Detection]) -> Pairs:
    """Correct the tracks by the model's detections, and take up those that were lost."""
    visible = [track for track in tracks if not track.unseen]
    pairs = _assign(visible, detections, _continuity(visible, detections))
    unfound = [track for track in tracks if track not in pairs]
    lost = [x for x in unfound if x.unseen or ((x.misses or x.is_shaky) and not x.is_passing)]
    free = apart(detections, [track for track in tracks if track not in lost])
    free = [x for x in free if any(_may_be_back(frame, track, x) for track in lost)]
    nearness = np.array([[_nearness(track, x) for x in free] for track in lost], ndmin=2)
    returns = _assign(lost, free, nearness)
    for track, detection in pairs.items():
        holds_another = not apart([detection], [x for x in visible if x is not track])
        if not (track.is_mixed_up or (holds_another and track.scales(detection).prod() > _MERGED)):
            track.correct(frame, detection)
    for track, detection in returns.items():
        track.recover(frame, detection)
    pairs |= returns
    for track in tracks:
        track.rate(pairs.get(track))
    return pairs


def apart(detections: list[Detection], others: Sequence[Track | Detection]) -> list[Detection]:
    """Those that are neither one of the `others`, nor a part of one, nor around one."""
    boxes, known = boxes_of(detections)[:, None], boxes_of(others)
    smaller = np.minimum(*((x[..., 2:] - x[..., :2]).prod(-1) for x in (boxes, known)))
    return list(itertools.compress(detections, (shared_area(boxes, known) < smaller / 2).all(1)))


def boxes_of(things: Sequence[Track | Detection]) -> np.ndarray:
    return np.reshape([thing.box for thing in things], (-1, 4))


def _ious(tracks: list[Track], others: Sequence[Track | Detection]) -> np.ndarray:
    return box_iou(boxes_of(tracks)[:, None], boxes_of(others))


def _assign(tracks: list[Track], detections: list[Detection], worth: np.ndarray) -> Pairs:
    """The pairs of the greatest total `worth`. One that is worth 0 is no pair."""
    rows, columns = linear_sum_assignment(worth, maximize=True)
    return {tracks[x]: detections[y] for x, y in zip(rows, columns, strict=True) if worth[x, y]}


def _continuity(tracks: list[Track], detections: list[Detection]) -> np.ndarray:
    """A text that names a place stops fitting an object that moves, so low scores count too."""
    ious = _ious(tracks, detections)
    worth = np.zeros_like(ious)
    for row, column in np.argwhere(ious >= _MATCHING):
        track, score, iou = tracks[row], detections[column].score, ious[row, column]
        alike = track.likeness(detections[column].colours)
        if score >= CREDIBLE:
            is_same = alike >= UNLIKE or iou >= _AGREEING  # The light may have changed.
        else:
            is_same = alike >= ALIKE and iou >= SAME_OBJECT_IOU
        if is_same:
            worth[row, column] = iou + alike + (0 if track.is_passing else score / 2)
    return worth


def _may_be_back(frame: Pyramid, track: Track, detection: Detection) -> bool:
    return _nearness(track, detection) > 0 and (
        detection.score >= CREDIBLE
        or track.likeness(detection.colours) >= _SAME_COLOURS
        or track.could_be(frame, detection)
    )


def _nearness(track: Track, detection: Detection) -> float:
    """The score has no say, or "the left one" would go to whichever comes back on the left."""
    margins = track.likeness(detection.colours) - UNLIKE, 1 - track.remoteness(detection.box)
    return sum(margins) if min(margins) > 0 else 0.0
