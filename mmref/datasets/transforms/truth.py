"""Which expressions are still true at the end of a pipeline, and in which words."""

import re
from dataclasses import replace

import numpy as np

from mmref.datasets.transforms.claims import Claims, claims_of
from mmref.datasets.transforms.mirror_words import group_of
from mmref.datasets.transforms.mirroring import mirror_text
from mmref.structures.records import Record

# The least share that must stay in view: of a target, of an object whose place or size matters,
# and of the photo, when something that has no box matters.
_TARGET, _CONTEXT, _PHOTO = 0.7, 0.85, 0.98
_DRIFT = 0.08  # Of the image's side. Further, an object is somewhere else in the picture.
_TILT = np.sin(np.radians(20))


def true_part(sample: dict) -> tuple[Record, list[str], np.ndarray]:
    """The record less what is lost, its texts as they now read, and the sample's rows to keep."""
    record, texts, ids = sample["record"], sample["texts"], sample["gt_instances_ids"]
    (a, b), (c, d) = sample["homography_matrix"][:2, :2].tolist()
    if a * d < b * c:
        texts = list(map(mirror_text, texts))
    if "changes" not in sample:
        return record, texts, np.arange(len(ids))

    scene = _Scene(sample)
    is_true = [
        text is not None and scene.keeps(written, targets)
        for text, written, targets in zip(texts, sample["texts"], record.targets, strict=True)
    ]
    rows, kept = np.flatnonzero(sample["changes"].visible[ids] > 0), np.flatnonzero(is_true)
    ids = ids[rows]
    part = replace(
        record,
        boxes=record.boxes[ids],
        categories=tuple(record.categories[row] for row in ids),
        masks=record.masks and tuple(record.masks[row] for row in ids),
        texts=tuple(record.texts[row] for row in kept),
        targets=record.targets[kept][:, ids],
        # A test must count what it could not ask.
        unusable=(*record.unusable, *(x for row, x in enumerate(record.texts) if row not in kept)),
    )
    return part, [texts[row] for row in kept], rows


class _Scene:
    def __init__(self, sample: dict) -> None:
        self.record, changes = sample["record"], sample["changes"]
        self.visible, self.drift = changes.visible[:-1], changes.drift[:-1]
        self.is_whole = changes.visible[-1] >= _PHOTO
        self.is_recoloured = changes.recolouring >= 1
        self.is_reframed = abs(changes.drift).max() > _DRIFT
        self.names = [set(re.findall(r"\w+", name.lower())) for name in self.record.categories]
        self.all_names = frozenset().union(*self.names)

        # Stretching changes no expression: a model's own frame may stretch the photo too.
        linear = sample["homography_matrix"][:2, :2]
        turn = linear / np.linalg.norm(linear, axis=1, keepdims=True)
        self.tilt = max(abs(turn[0, 1]), abs(turn[1, 0])) if turn[1, 1] > 0 else 1.0
        self.centres = (self.record.boxes[:, :2] + self.record.boxes[:, 2:]) / 2
        self.turned = self.centres @ turn.T * np.sign(turn.diagonal())
        self.places = self.centres / sample["ori_shape"][::-1] - 0.5 + self.drift

    def keeps(self, text: str, targets: np.ndarray) -> bool:
        claims = claims_of(text, self.all_names)
        if (self.visible[targets] < _TARGET).any():
            return False
        if not claims.is_known:
            is_intact = self.is_whole and (self.visible >= _CONTEXT).all()
            return is_intact and not (self.is_recoloured or self.is_reframed or self.tilt > 0.01)
        if claims.colour and self.is_recoloured:
            return False
        if not (claims.place or claims.size or claims.landmarks):
            return True

        context = self._context(claims, targets)
        has_unboxed = self.record.lists_only_mentioned or any(
            map(self.all_names.isdisjoint, claims.landmarks)
        )
        if (self.visible[context] < _CONTEXT).any() or (has_unboxed and not self.is_whole):
            return False
        placed = context if claims.landmarks or not targets.any() else targets
        return not claims.place or (
            self._keeps_order(claims, context) and self._keeps_place(claims, placed)
        )

    def _context(self, claims: Claims, targets: np.ndarray) -> np.ndarray:
        """(N,) the targets, rivals and landmarks. Any object is a rival for "the left one"."""
        subject = claims.subject
        if "person" in map(group_of, subject):  # A "woman" is annotated as a "person".
            subject |= {name for name in self.all_names if group_of(name) == "person"}
        if not (self._named(subject) & targets).any():
            return np.ones(len(targets), bool)
        return targets | self._named(subject.union(*claims.landmarks))

    def _named(self, words: frozenset[str]) -> np.ndarray:
        return np.array([not words.isdisjoint(name) for name in self.names], bool)

    def _keeps_order(self, claims: Claims, context: np.ndarray) -> bool:
        if not 0 < self.tilt <= _TILT:
            return self.tilt == 0
        old, new = (_orders(centres[context]) for centres in (self.centres, self.turned))
        return all(np.array_equal(old[axis], new[axis]) for axis in np.flatnonzero(claims.orders))

    def _keeps_place(self, claims: Claims, placed: np.ndarray) -> bool:
        drift = self.drift[placed]
        if claims.in_frame:
            return bool((abs(drift) <= _DRIFT).all())
        return all(
            ((drift @ side >= -_DRIFT / 2) | (self.places[placed] @ side > _DRIFT)).all()
            for side in claims.sides
        )


def _orders(centres: np.ndarray) -> list[np.ndarray]:
    """From left to right, from top to bottom, and by distance from each object."""
    distances = np.linalg.norm(centres[:, None] - centres, axis=-1)
    return [x.argsort(kind="stable") for x in (*centres.T, distances)]
