"""The one place that judges photos, boxes, masks and texts, and turns raw records into records."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from mmref.datasets.box_forms import mistaken_form
from mmref.datasets.masks import read_mask
from mmref.datasets.readers.raw import LARGEST_FRACTION, Box, Finding, RawRecord, Size
from mmref.datasets.sources import Source
from mmref.structures.records import Mask, Record
from mmref.utils.errors import MMRefError
from mmref.utils.photos import check_annotated_size, photo_size, read_photo
from mmref.utils.words import split_words

ROUNDING = 0.1  # Pixels by which a box may overshoot its photo without a note.
SAMPLED_HEADERS = 256
LISTED_PHOTOS = 20  # If more than this are all missing, one fault speaks for them.
_UNKNOWN_SIZE = (10**9, 10**9)


class PhotoCheck(Enum):
    NONE = auto()
    HEADER = auto()
    PIXELS = auto()


@dataclass
class Verdict:
    """The usable records of some raw records, and what was wrong with the rest."""

    records: list[Record] = field(default_factory=list)
    row_faults: list[Finding] = field(default_factory=list)
    photo_faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    @property
    def faults(self) -> list[Finding]:
        return sorted(self.photo_faults + self.row_faults, key=lambda fault: fault.row or 0)


class Validator:
    """Judges one set's raw records, split by split, into one `verdict`."""

    def __init__(self, source: Source, photo_check: PhotoCheck) -> None:
        self.source = source
        self.photo_check = photo_check
        self.verdict = Verdict(notes=list(source.annotations.notes))
        self._file = str(source.annotations.file)
        self._good_texts: set[str] = set()
        if photo_check != PhotoCheck.NONE:
            self._judge_box_form()

    def _judge_box_form(self) -> None:
        sample, photos = self.source.annotations.sample, []
        for boxes, path in zip(sample.values(), self.source.locate(list(sample)), strict=True):
            with suppress(MMRefError):  # `judge` reports it.
                photos += [(photo_size(path), boxes)] if _exists(path) else []
        if message := mistaken_form(self.source.annotations.form, photos):
            self.verdict.photo_faults += self._findings([None], message)

    def include_faults(self, splits: Sequence[str]) -> None:
        """Take over the reader's faults that are, or may be, in these splits."""
        faults = self.source.annotations.faults
        self.verdict.row_faults += [fault for split, fault in faults if split in (None, *splits)]

    def judge(self, split: str, raw_records: Sequence[RawRecord], paths: Sequence[str]) -> None:
        photo_check, records = self.photo_check, self.verdict.records
        first = len(records)
        lost = list(self.source.annotations.lost.get(split, ()))
        is_large = len(paths) > LISTED_PHOTOS
        if photo_check != PhotoCheck.NONE and is_large and not any(map(_exists, paths)):
            message = (
                f"None of the {len(paths):,} photos{split and ' of ' + split} is there; "
                f"the first would be {paths[0]}. Pass --images with their folder."
            )
            self.verdict.photo_faults.append(Finding(self._file, None, message))
            photo_check = PhotoCheck.NONE
        # A refer set states its sizes and is large. A sample shows if its photos were resized.
        samples = photo_check == PhotoCheck.HEADER and self.source.annotations.kind == "refer"
        stride = len(raw_records) // SAMPLED_HEADERS + 1 if samples else 1
        for index, (raw, path) in enumerate(zip(raw_records, paths, strict=True)):
            size = raw.size
            try:
                is_trusted = index % stride and size and _exists(path)
                if photo_check != PhotoCheck.NONE and not is_trusted:
                    size = _measure(path, size, photo_check)
            except MMRefError as error:
                rows = sorted({*raw.text_rows, *filter(None, raw.box_rows)})
                self.verdict.photo_faults += self._findings(rows or [None], str(error))
                self._record(split, raw, path, size)  # Its rows may have faults of their own.
            else:
                record = self._record(split, raw, path, size)
                if record.texts:
                    records.append(record)
                else:
                    lost += record.unusable
        if lost and len(records) > first:
            records[first] = replace(records[first], unusable=(*records[first].unusable, *lost))

    def _findings(self, rows: Iterable[int | None], message: str) -> list[Finding]:
        return [Finding(self._file, row, message) for row in rows]

    def _record(self, split: str, raw: RawRecord, path: str, size: Size | None) -> Record:
        boxes, categories = raw.boxes, raw.categories
        texts, targets = raw.texts, raw.targets
        width, height = size or _UNKNOWN_SIZE
        doubtful = [  # Nearly every box passes this quick test, and needs no closer look.
            index
            for index, (x1, y1, x2, y2) in enumerate(boxes)
            if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height and x2 > LARGEST_FRACTION)
        ]
        rows = _rows_by_object(raw) if doubtful else {}
        bad_objects = {i for i in doubtful if not self._accepts_box(raw, i, size, sorted(rows[i]))}
        masks = self._masks(raw, size, bad_objects)
        bad_texts = {
            index
            for index, text in enumerate(texts)
            if not (isinstance(text, str) and text in self._good_texts)
            and not self._accepts_text(text, raw.text_rows[index])
        }
        kept: Sequence[int] = range(len(boxes))
        unusable = []
        if bad_objects or bad_texts:
            kept = [index for index in range(len(boxes)) if index not in bad_objects]
            places = {old: new for new, old in enumerate(kept)}
            said = [
                i for i, x in enumerate(targets) if bad_objects.isdisjoint(x) and i not in bad_texts
            ]
            unusable = [str(texts[i]) for i in sorted(set(range(len(texts))) - set(said))]
            boxes, categories = [boxes[i] for i in kept], [categories[i] for i in kept]
            texts = [texts[i] for i in said]
            targets = [tuple(places[old] for old in targets[i]) for i in said]
        table = np.zeros((len(texts), len(boxes)), bool)
        table.put([i * len(boxes) + x for i, meant in enumerate(targets) for x in meant], True)
        return Record(
            image=path,
            boxes=np.array(boxes, dtype=np.float32).reshape(-1, 4),
            categories=tuple(categories),
            texts=tuple(texts),
            targets=table,
            split=split,
            set_name=self.source.name,
            size=size,
            image_id=raw.image_id,
            masks=tuple(map(masks.get, kept)) if masks else (),
            lists_only_mentioned=self.source.annotations.lists_only_mentioned,
            unusable=tuple(unusable),
        )

    def _masks(self, raw: RawRecord, size: Size | None, bad_objects: set[int]) -> dict[int, Mask]:
        """Each object's first mask. An object with a faulty one is added to `bad_objects`."""
        masks: dict[int, Mask] = {}
        for index in sorted(raw.masks.keys() - bad_objects):
            for row, written in raw.masks[index]:
                try:
                    masks.setdefault(index, read_mask(written, raw.boxes[index], size))
                except MMRefError as error:
                    if rows := [row] if row else sorted(_rows_by_object(raw)[index]):
                        self.verdict.row_faults += self._findings(rows, str(error))
                        bad_objects.add(index)
                    else:
                        message = f"An object that nobody mentions in {raw.name} loses its mask."
                        self.verdict.notes += self._findings([None], f"{message} {error}")
        return masks

    def _accepts_text(self, text: str, row: int) -> bool:
        try:
            split_words(text)
        except MMRefError as error:
            self.verdict.row_faults += self._findings([row], str(error))
            return False
        self._good_texts.add(text)
        return True

    def _accepts_box(self, raw: RawRecord, index: int, size: Size | None, rows: list[int]) -> bool:
        """Clip a box in its raw record, or report why it cannot be used."""
        box = raw.boxes[index]
        try:
            clipped = raw.boxes[index] = clip_box(box, size)
        except MMRefError as error:
            if rows:
                self.verdict.row_faults += self._findings(rows, str(error))
            else:
                message = f"An object that nobody mentions in {raw.name} is left out. {error}"
                self.verdict.notes += self._findings([None], message)
            return False
        if clipped != box and math.dist(clipped, box) > ROUNDING:
            message = f"The box {_show(box)} in {raw.name} is clipped to {_show(clipped)}."
            self.verdict.notes += self._findings(rows[:1] or [None], message)
        return True


def clip_box(box: Box, size: Size | None) -> Box:
    """The part of a box that is inside its photo. Refuses a box that cannot be meant as it is."""
    x1, y1, x2, y2 = box
    width, height = size or _UNKNOWN_SIZE
    if not all(map(math.isfinite, box)):
        problem = "has a number that is missing or not finite. Give all four in pixels."
    elif x2 < x1 or y2 < y1:
        problem = (
            "has its corners reversed. If the last two numbers are a width and a height, "
            "a table must name its columns x, y, w, h."
        )
    elif x2 == x1 or y2 == y1:
        problem = f"has zero {'width' if x2 == x1 else 'height'}. Correct it or remove it."
    elif x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
        photo = f"{width}x{height} photo" if size else "photo"
        problem = f"is wholly outside the {photo}. Give it in that photo's pixels."
    elif max(x2, y2) <= LARGEST_FRACTION < max(width, height) / 2:
        problem = "is in fractions of 1. Multiply by the photo's width and height to get pixels."
    else:
        return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
    raise MMRefError(f"The box {_show(box)} {problem}")


def _measure(path: str, stated: Size | None, photo_check: PhotoCheck) -> Size:
    if not _exists(path):
        raise MMRefError(f"The photo {path} does not exist. Correct its name, or pass --images.")
    size = read_photo(path).size if photo_check == PhotoCheck.PIXELS else photo_size(path)
    check_annotated_size(path, size, stated)
    return size


def _rows_by_object(raw: RawRecord) -> dict[int, set[int]]:
    rows = defaultdict(set)
    for index, row in (
        *enumerate(raw.box_rows),
        *((x, row) for meant, row in zip(raw.targets, raw.text_rows, strict=True) for x in meant),
    ):
        if row is not None:
            rows[index].add(row)
    return rows


def _exists(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113


def _show(box: Box) -> str:
    return f"({', '.join(f'{number:g}' for number in box)})"
