"""Scoring another system's answers with mmref's metric and report. It imports no torch."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmref.datasets.masks import read_mask
from mmref.datasets.matching import match_photos, match_predictions
from mmref.datasets.readers.predictions import Prediction, read_predictions
from mmref.datasets.readers.raw import CENTRED, CORNERS, SIZED, corners
from mmref.datasets.selection import select
from mmref.datasets.sources import open_sources
from mmref.evaluation.masks import require_masks
from mmref.evaluation.scoring import report_figures, score_answers
from mmref.structures.geometry import box_iou
from mmref.structures.masks import CroppedMask
from mmref.structures.records import Mask, Record
from mmref.structures.thresholds import HIT_IOU
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.photos import photo_size

Matches = Sequence[Sequence[Prediction | None]]

_FORMS = {"x1, y1, x2, y2": CORNERS, "x, y, w, h": SIZED, "cx, cy, w, h": CENTRED}
_SCALES = (None, 1, 100, 1000)  # What a side of the photo measures; None stands for its pixels.
_LEAST_EVIDENCE = 3


class PredictionsFile:
    """A file of `test --out` names its own sets and splits, which are then the default."""

    def __init__(
        self,
        file: StrPath,
        data: Sequence[StrPath],
        sets: Sequence[str] | None = None,
        scheme: str | None = None,
        images: StrPath | None = None,
        masks: bool = False,
    ) -> None:
        self.file, self.masks = Path(file).expanduser(), masks
        self.predictions, self.left_out = read_predictions(self.file)
        parts = [x.part for x in self.predictions if x.part]
        self.splits = list(dict.fromkeys(split for _, split in parts if split))
        named = list(dict.fromkeys(name for name, _ in parts if name))
        self.sources = open_sources(data, sets or named or None, scheme, images, masks)

    def score(
        self,
        split: str | Sequence[str] | None = None,
        out_file: StrPath | None = None,
        report_file: StrPath | None = None,
        min_score: float | None = None,
    ) -> dict:
        """The figures. Objects that score less than `min_score` are left out."""
        selection = select(self.sources, split or self.splits or None)
        for remark in (*selection.remarks, *selection.warnings):
            print(remark, file=sys.stderr)
        records = [record for record in selection.records if record.texts]
        folders = [x.images or x.annotations.file.parent for x in self.sources]
        names = [*(x.image for x in self.predictions), *self.left_out]
        photos = match_photos(
            names, (x.image for x in records), [*folders, self.file.parent, Path.cwd()]
        )
        left_out = {photos[name] for name in self.left_out if name in photos}
        kept = [record for record in records if record.image not in left_out]
        matches = match_predictions(self.predictions, kept, photos)
        answered = sum(x is not None for answers in matches for x in answers)
        if not answered:
            raise self._no_match(records, photos)
        self._check_box_form(kept, matches)
        if min_score is not None:
            matches = [[x and self._sure_only(x, min_score) for x in row] for row in matches]
        if self.masks:
            require_masks(kept)
            matches = list(map(self._with_masks_read, kept, matches))
        figures = report_figures(
            _rows(kept, matches, self.masks),
            out_file=out_file,
            report_file=report_file,
            left_out=sorted(left_out),
            as_sets=min_score is not None,
            model=f"The answers in {self.file.name}",
        )
        figures.setdefault("unusable_expressions", 0)
        return figures | {
            "missing_answers": sum(map(len, matches)) - answered,
            "unmatched_answers": len(self.predictions) - answered,
            "training_photos_left_out": len(left_out),
        }

    def _no_match(self, records: Sequence[Record], photos: dict[str, str]) -> MMRefError:
        theirs = next((x for x in self.predictions if x.image in photos), self.predictions[0])
        ours = next((x for x in records if x.image == photos.get(theirs.image)), records[0])
        return MMRefError(
            f"No answer in {self.file} matches an expression of the data. The file has "
            f"{theirs.text!r} on {theirs.image}, and the data has {ours.texts[0]!r} on "
            f"{ours.image}. Check --data, --set and --split."
        )

    def _fault(self, answer: Prediction, fault: str) -> MMRefError:
        return MMRefError(f"In {self.file}, an object of {answer.text!r} on {answer.image} {fault}")

    def _sure_only(self, answer: Prediction, min_score: float) -> Prediction:
        if any(found.score is None for found in answer.objects):
            raise self._fault(answer, "has no `score`. Give each one, or leave out --min-score.")
        sure = tuple(found for found in answer.objects if (found.score or 0) >= min_score)
        return replace(answer, objects=sure)

    def _with_masks_read(
        self, record: Record, answers: Sequence[Prediction | None]
    ) -> list[Prediction | None]:
        size = record.size or photo_size(record.image)

        def read(answer: Prediction) -> Prediction:
            if any(found.mask is None for found in answer.objects):
                raise self._fault(answer, "has no `mask`. Give each one, or leave out --masks.")
            try:
                objects = [x._replace(mask=_given_mask(x.mask, size)) for x in answer.objects]
            except MMRefError as error:
                raise self._fault(answer, f"has a faulty `mask`. {error}") from error
            return replace(answer, objects=tuple(objects))

        return [answer and read(answer) for answer in answers]

    def _check_box_form(self, records: Sequence[Record], matches: Matches) -> None:
        """Refuse boxes that are far more often right when they are read in another form."""
        rows = []
        for record, answers in zip(records, matches, strict=True):
            size = record.size or photo_size(record.image)
            rows += [
                (*x.guess.box, *record.boxes[is_target][0], *size)
                for x, is_target in zip(answers, record.targets, strict=True)
                if x and x.guess and not x.part and is_target.sum() == 1
            ]
        if not rows:
            return
        numbers, truth, sizes = np.split(np.array(rows), [4, 8], axis=1)
        hits = {}
        for scale, (name, form) in itertools.product(_SCALES, _FORMS.items()):
            boxes = np.stack(corners(numbers.T, form), 1)
            unit = f"from 0 to {scale}" if scale else "in pixels"
            factor = np.tile(sizes, 2) / scale if scale else 1
            readings = {
                name: boxes,
                name.translate(str.maketrans("xywh", "yxhw")): boxes[:, [1, 0, 3, 2]],
            }
            for order, reading in readings.items():
                hits[f"{order} {unit}"] = int((box_iou(reading * factor, truth) >= HIT_IOU).sum())
        meant, best = next(iter(hits)), max(hits, key=hits.__getitem__)
        enough = max(_LEAST_EVIDENCE, len(rows) / 4)
        if hits[best] - hits[meant] >= enough:
            fault = (
                f"seem to be {best}: {hits[best]:,} of {len(rows):,} are right when read so, and "
                f"{hits[meant]:,} as they are"
            )
        elif (numbers[:, 2:] < numbers[:, :2]).any(1).sum() >= min(enough, len(rows)):
            fault = "often end before they start, as x, y, w, h would"
        elif 0 < numbers.max() <= 1.5:
            fault = "seem to be fractions of the photo's sides"
        else:
            return
        raise MMRefError(f"The boxes in {self.file} {fault}. Write them as {meant}.")


def _given_mask(written: object, size: tuple[int, int]) -> Mask:
    """Unlike a true mask, it may be empty, or lie outside its box."""
    empty = CroppedMask.of(np.zeros((1, 1), bool), photo_size=size).rle()
    if written in ([], empty, {**empty, "counts": [size[0] * size[1]]}):
        return empty
    return read_mask(written, (0, 0, *size), size)


def _rows(records: Sequence[Record], matches: Matches, with_masks: bool) -> list[dict]:
    given = [x for answers in matches for x in answers if x]
    scores = [found.score for x in given if x.guess for found in (x.guess, *x.objects)]
    has_probabilities = all(score is not None and 0 <= score <= 1 for score in scores)
    has_picks = all(x.pick is not None for x in given)
    rows = []
    for record, answers in zip(records, matches, strict=True):
        firsts = [x.guess if x else None for x in answers]
        found: dict = {
            "bboxes": [x.box if x else (0, 0, 0, 0) for x in firsts],
            "scores": [(x.score if has_probabilities else 1) if x else -1 for x in firsts],
            "objects": [x.objects if x else () for x in answers],
            "unknown_words": [list(x.unknown_words) if x else [] for x in answers],
        }
        if has_picks:
            found["picks"] = [x.pick if x else -1 for x in answers]
        for row, answer in itertools.zip_longest(score_answers(record, found, with_masks), answers):
            if not has_probabilities:
                row["score"] = None
            if not (answer or "unusable" in row):  # No line is not the answer "not there".
                row |= {"f1": 0.0, "missing": True} | ({"mask_iou": 0.0} if with_masks else {})
            rows.append(row)
    return rows
