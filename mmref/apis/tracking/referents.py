"""The objects that one text meant, and the rivals that they could be taken for.

Rivals are tracked too, so that the model's box for one is never given to a meant object.
"""

import itertools

import numpy as np

from mmref.apis.tracking.appearance import Pyramid
from mmref.apis.tracking.matching import CREDIBLE, apart, boxes_of, follow_all, match_all
from mmref.apis.tracking.track import TRIAL, Detection, Track
from mmref.structures.answers import MAX_OBJECTS, choose_objects, distinct_objects
from mmref.structures.geometry import box_iou

_THERE = 0.3  # The least score that shows the text to fit.
_LEAD, _LEAD_ON_TRIAL = 0.3, 0.05
_MAX_RIVALS, _SPARE_DETECTIONS = 4, 24
_MISSES_TO_FORGET = 12


class Referents:
    """While the model says "not there", its best guess is followed, as it may grow sure of that.

    Attributes:
        meant: Each meant track's id, in the order in which they were chosen.
    """

    def __init__(self, finds_sets: bool, find_all: bool) -> None:
        self._finds_sets, self._find_all = finds_sets, find_all
        self.meant: dict[Track, int] = {}
        self._rivals: list[Track] = []
        self._ids, self._was_chosen = itertools.count(), False

    @property
    def score(self) -> float:
        return max((track.score for track in self.meant), default=0.0)

    @property
    def is_there(self) -> bool:
        return self._was_chosen or self.score >= _THERE or not self._finds_sets

    @property
    def is_in_doubt(self) -> bool:
        is_shaky = any(track.is_shaky or track.misses == 1 for track in self.meant)
        return is_shaky or self._is_on_trial or not self.is_there

    @property
    def _is_on_trial(self) -> bool:
        return all(track.is_on_trial for track in self.meant)

    def follow(self, frame: Pyramid, elapsed: int) -> None:
        follow_all(frame, [*self.meant, *self._rivals], elapsed)

    def correct(self, frame: Pyramid, boxes: np.ndarray, scores: np.ndarray) -> None:
        """Take in the model's candidates (k, 4) in a key frame, sorted by score."""
        tracks, is_on_trial = [*self.meant, *self._rivals], self._is_on_trial
        choice = choose_objects(boxes, scores, self._finds_sets, self._find_all)
        objects = distinct_objects(boxes, scores, len(choice) + _SPARE_DETECTIONS)
        # Where the text no longer fits, the scores do not tell an object's best box.
        fits = box_iou(boxes_of(tracks)[:, None], boxes) * (scores >= 0)
        nearest = [(tuple(boxes[x].tolist()), float(scores[x])) for x in fits.argmax(1)]
        scored = dict([*nearest, *objects, *choice])
        found = {box: Detection.at(frame, box, x) for box, x in scored.items() if x >= 0}
        pairs = match_all(frame, tracks, list(found.values()))
        owners = {detection: track for track, detection in pairs.items()}
        chosen, detections = ([found[x.box] for x in some] for some in (choice, objects))
        for detection in self._joining(chosen, detections[:1], owners, is_on_trial):
            track = owners[detection] = owners.get(detection) or Track(frame, detection)
            self.meant[track], track.score = next(self._ids), detection.score
        agrees = any(owners.get(detection) in self.meant for detection in chosen)
        self._was_chosen = agrees or (self._was_chosen and not is_on_trial)
        self._forget()
        self._add_rivals(frame, detections)

    def _joining(
        self,
        chosen: list[Detection],
        guess: list[Detection],
        owners: dict[Detection, Track],
        is_on_trial: bool,
    ) -> list[Detection]:
        """Those that are meant from now on. They replace the others if they fit far better."""
        agrees = any(owners.get(detection) in self.meant for detection in chosen)
        is_better = chosen and not agrees and chosen[0].score >= self._to_take_over(is_on_trial)
        if is_better or not self.meant:
            self._rivals, self.meant = [*self._rivals, *self.meant], {}
            return chosen or guess
        new = [x for x in apart(chosen, list(self.meant)) if owners.get(x) not in self.meant]
        if self._find_all:
            return [x for x in new if x.score >= CREDIBLE]
        # A newcomer joins a plural text's set. An old rival was passed over, and stays so.
        return [x for x in new if agrees and (x not in owners or owners[x].groundings <= TRIAL)]

    def _to_take_over(self, is_on_trial: bool) -> float:
        """The score with which another object shows that the first choice was a mistake."""
        least = 0.0 if self._finds_sets else _THERE  # Such a model chooses even where nothing is.
        if is_on_trial:
            return max(least, self.score + _LEAD_ON_TRIAL)
        is_gone = all(track.unseen for track in self.meant)
        if not self.is_there or (is_gone and self.score < _THERE):
            return least  # A weak guess is not waited for.
        return self.score + max(_LEAD, self.score)

    def _forget(self) -> None:
        """What has gone makes room, but a text's one object is awaited for ever."""
        if self._find_all or len(self.meant) > MAX_OBJECTS:
            kept = sorted(self.meant, key=lambda track: track.misses)[:MAX_OBJECTS]
            stays = {track for track in kept if track.misses < _MISSES_TO_FORGET}
            self.meant = {track: number for track, number in self.meant.items() if track in stays}
        others = [track for track in self._rivals if track not in self.meant]
        self._rivals = [track for track in others if track.misses < _MISSES_TO_FORGET]

    def _add_rivals(self, frame: Pyramid, detections: list[Detection]) -> None:
        """Keep the few that are nearest to a meant object."""
        rivals: list[Track | Detection] = [*self._rivals]
        # While one is lost, a newcomer may turn out to be that one.
        if not any(track.unseen or track.misses for track in self.meant):
            for detection in apart(detections, [*self.meant, *rivals]):
                is_rival = any(_is_rival(frame, track, detection) for track in self.meant)
                rivals += apart([detection], rivals) if is_rival else []
        rivals.sort(key=lambda x: min((y.remoteness(x.box) for y in self.meant), default=0))
        nearest = rivals[:_MAX_RIVALS]
        self._rivals = [x if isinstance(x, Track) else Track(frame, x) for x in nearest]


def _is_rival(frame: Pyramid, track: Track, detection: Detection) -> bool:
    is_credible = detection.score >= CREDIBLE and track.size_ratio(detection) < 2
    return is_credible or track.could_be(frame, detection)
