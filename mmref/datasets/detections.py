"""Another detector's boxes, from a file in MAttNet's format or COCO's results format."""

import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from mmref.datasets.readers.text_files import load_json
from mmref.structures.records import Record
from mmref.structures.thresholds import MIN_SCORE, lowered_threshold
from mmref.utils.errors import MMRefError
from mmref.utils.files import MAX_FILE_BYTES, StrPath, check_file_size

_FORMAT = 'a JSON list of {"image_id", "bbox": [x, y, w, h], "category_id", "score"}'
_WHOLE_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)(?:\.0+)?")


class _Detection(NamedTuple):
    box: tuple[float, float, float, float]
    category: str
    score: float


class DetectionsFile:
    """Boxes by photo. An `image_id` is the annotations' own id, or the name of the photo's file.

    As with a model's own detector, boxes that score too low for MAttNet's protocol are left out.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise MMRefError(f"--candidates is gt, det or a file, and there is no file {path}.")
        check_file_size(self.path, MAX_FILE_BYTES, "Keep only the detections of this split.")
        entries = load_json(self.path)
        if not isinstance(entries, list):
            raise MMRefError(f"{path} is not a detections file, which is {_FORMAT}.")
        self._photos: dict[str, list[_Detection]] = defaultdict(list)
        for number, entry in enumerate(entries, 1):
            try:
                detection = _detection(entry)
                self._photos[_identifier(entry.get("image_id"), "image_id")].append(detection)
            except ValueError as error:
                raise MMRefError(
                    f"Detection {number} of {path}: {error}. The file must be {_FORMAT}."
                ) from error

    def candidates(self, record: Record) -> tuple[np.ndarray, list[str]]:
        """Boxes (K, 4) as x1, y1, x2, y2, and their categories. K is 0 for an unlisted photo."""
        found = self._listed(record)
        if found:
            threshold = lowered_threshold(MIN_SCORE, np.max([x.score for x in found]))
            found = [detection for detection in found if detection.score > threshold]
        boxes = np.array([detection.box for detection in found], np.float32).reshape(-1, 4)
        return boxes, [detection.category for detection in found]

    def count_unlisted(self, records: list[Record]) -> int:
        """How many photos have no box. Refuses a file whose boxes are all for other photos."""
        unlisted = sum(not self._listed(record) for record in records)
        if self._photos and unlisted == len(records):
            raise MMRefError(
                f"{self.path} lists none of the photos to test: it has ids such as "
                f"{next(iter(self._photos))!r}, and they have {next(_names(records[0]))!r}. "
                "Use the detections of this split."
            )
        return unlisted

    def _listed(self, record: Record) -> list[_Detection]:
        return next((self._photos[name] for name in _names(record) if name in self._photos), [])


def _names(record: Record) -> Iterator[str]:
    """What a file may call the photo, the surest first."""
    if record.image_id is not None:
        yield str(record.image_id)
    path = Path(record.image)
    yield from (str(PurePosixPath(*path.parts[start:])) for start in range(len(path.parts)))
    yield _identifier(path.stem, "name") if record.image_id is None else path.stem


def _identifier(value: Any, key: str) -> str:
    """7, 7.0, "007" and COCO's file stem for photo 7 are all "7"."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(_fault(key, value, "a number or a name"))
    text = str(value).strip().replace("\\", "/")
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _number(value: Any, key: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(_fault(key, value, "a finite number"))


def _fault(key: str, value: Any, wanted: str) -> str:
    return f"{key} is " + ("missing" if value is None else f"{reprlib.repr(value)}, not {wanted}")


def _detection(entry: Any) -> _Detection:
    if not isinstance(entry, dict):
        raise ValueError(_fault("it", entry, "an object"))
    key = "box" if "box" in entry else "bbox"
    box = entry.get(key)
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(_fault(key, box, "four numbers"))
    x, y, width, height = (_number(value, f"a value of {key}") for value in box)
    if min(width, height) < 0 or max(map(abs, (x, y, width, height))) > 1e6:
        raise ValueError(f"{key} {box} has a negative size or is far outside any photo")
    score = _number(entry.get("score"), "score")
    if not 0 <= score <= 1:
        raise ValueError(_fault("score", score, "from 0 to 1"))
    category = _identifier(entry.get("category_id"), "category_id")
    return _Detection((x, y, x + width, y + height), category, score)
