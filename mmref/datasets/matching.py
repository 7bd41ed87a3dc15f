"""Pairs another system's answers with the expressions of a data set."""

import filecmp
import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmref.datasets.readers.predictions import Prediction
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _wording(text: str) -> str:
    """Its letters, marks and digits, so that case, punctuation and spacing do not matter."""
    return "".join(x for x in _folded(text) if unicodedata.category(x)[0] in "LMN")


def _steps(path: str) -> tuple[str, ...]:
    """From the file's name upwards."""
    steps = _folded(path).strip().replace("\\", "/").split("/")
    return tuple(step for step in reversed(steps) if step not in ("", ".", ".."))


def _find(
    name: str, files: dict[str, str], endings: dict[tuple, list[str]], folders: Sequence[Path]
) -> tuple[str, float] | None:
    """The photo that `name` means, and how many steps of their paths agree: infinity for all."""
    paths = (folder / name.replace("\\", "/") for folder in folders)
    here = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (It never raises.)
    for path in here:
        if photo := files.get(os.path.realpath(path)):
            return photo, math.inf
    steps = _steps(name)
    for count in range(len(steps), 0, -1):
        if alike := endings.get(steps[:count]):
            if here and count < len(steps):  # A copy will do, but not train/1.jpg for val/1.jpg.
                alike = [x for x in alike if filecmp.cmp(here[0], x, shallow=False)]
            if len(alike) > 1:
                raise MMRefError(
                    f"The photo {name!r} could be {alike[0]} or {alike[1]}. Give more of its path."
                )
            return (alike[0], math.inf if count == len(steps) else count) if alike else None
    return None


def match_photos(
    names: Iterable[str], photos: Iterable[str], folders: Sequence[Path]
) -> dict[str, str]:
    """The photo that each name means: the very file, or else the one whose path ends most alike.

    Args:
        folders: What a name may be relative to.
    """
    files = {os.path.realpath(photo): photo for photo in photos}
    endings = defaultdict(list)
    for photo in files.values():
        steps = _steps(photo)
        for count in range(1, len(steps) + 1):
            endings[steps[:count]].append(photo)
    claims: dict[str, dict[str, float]] = defaultdict(dict)
    for name in dict.fromkeys(names):
        if found := _find(name, files, endings, folders):
            claims[found[0]][name] = found[1]
    # Of /theirs/train/1.jpg and /theirs/val/1.jpg, only the second is val/1.jpg.
    return {
        name: photo
        for photo, fits in claims.items()
        for name, fit in fits.items()
        if fit == max(fits.values())
    }


def match_predictions(
    predictions: Sequence[Prediction], records: Sequence[Record], photos: dict[str, str]
) -> list[list[Prediction | None]]:
    """Each record's answers, one an expression. Repeats of a photo and text go in order.

    Args:
        photos: From `match_photos`.
    """
    parts = {(record.set_name, record.split) for record in records}
    is_by_part = any(prediction.part in parts for prediction in predictions)
    waiting = defaultdict(list)
    for prediction in reversed(predictions):
        part = prediction.part if is_by_part else None
        waiting[photos.get(prediction.image), part, _wording(prediction.text)].append(prediction)

    def take(record: Record, text: str) -> Prediction | None:
        part = (record.set_name, record.split) if is_by_part else None
        queue = waiting.get((record.image, part, _wording(text)))
        return queue.pop() if queue else None

    return [[take(record, text) for text in record.texts] for record in records]
