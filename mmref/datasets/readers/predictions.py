"""Another system's answers: JSON Lines with `image`, `text`, and `box` or `objects`."""

import math
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmref.datasets.readers.raw import CORNERS, Box
from mmref.datasets.readers.text_files import json_lines
from mmref.utils.errors import MMRefError

_EXAMPLE = '{"image": "a.jpg", "text": "left cup", "box": [x1, y1, x2, y2]}'


class Found(NamedTuple):
    box: Box
    score: float | None
    mask: Any  # As the file has it; it is checked only if masks are scored.

    def to_json(self) -> dict:
        fields = {"box": list(self.box), "score": self.score}
        return fields if self.mask is None else {**fields, "mask": self.mask}


@dataclass(frozen=True, slots=True)
class Prediction:
    """One line of the file.

    Attributes:
        objects: Best first; empty for "not there".
        guess: The first of `objects`, or else the line's own box.
        part, unknown_words, pick: Only `mmref test --out` writes these: the set and split, and
            see `score_answers` for the others.
    """

    image: str
    text: str
    objects: tuple[Found, ...]
    guess: Found | None
    part: tuple[str, str] | None = None
    unknown_words: tuple[str, ...] = ()
    pick: int | None = None


def read_predictions(file: Path) -> tuple[list[Prediction], list[str]]:
    """The answers, and the training photos that `mmref test --out` left out of them."""
    predictions = []
    left_out: list[str] = []
    for number, line in json_lines(file):
        try:
            prediction = _prediction(line)
            left_out += map(str, _list(line, "training_photos_left_out"))
        except MMRefError as error:
            raise MMRefError(
                f"{file}, line {number}: {error} Write each answer on a line, as {_EXAMPLE}"
            ) from error
        if not (prediction.part and (line.get("unusable") or line.get("missing"))):
            predictions.append(prediction)
    if not predictions:
        raise MMRefError(f"{file} holds no answer. Write each on a line, as {_EXAMPLE}")
    return predictions, left_out


def _prediction(line: Any) -> Prediction:
    if not isinstance(line, dict):
        raise MMRefError(f"it is {reprlib.repr(line)}, which is not a JSON object.")
    for key in ("image", "text"):
        if not isinstance(line.get(key), str):
            raise MMRefError(f"`{key}` is missing, or is not a string.")
    if "box" not in line and "objects" not in line:
        raise MMRefError(f"it has neither `box` nor `objects`, only {', '.join(line)}.")
    boxed = [line] if line.get("box") not in (None, []) else []
    objects = list(map(_found, boxed if line.get("objects") is None else _list(line, "objects")))
    if all(found.score is not None for found in objects):
        objects.sort(key=lambda found: -(found.score or 0))
    guess = objects[0] if objects else next(map(_found, boxed), None)
    if not {"set", "split", "truth"} <= line.keys():
        return Prediction(line["image"], line["text"], tuple(objects), guess)
    return Prediction(
        line["image"],
        line["text"],
        tuple(objects),
        guess,
        (str(line["set"]), str(line["split"])),
        tuple(map(str, _list(line, "unknown_words"))),
        line["pick"] if isinstance(line.get("pick"), int) else None,
    )


def _list(line: dict, key: str) -> list:
    if not isinstance(value := line.get(key) or [], list):
        raise MMRefError(f"`{key}` is {reprlib.repr(value)}, which is not a list.")
    return value


def _found(entry: Any) -> Found:
    if not (isinstance(entry, dict) and "box" in entry):
        raise MMRefError(f"`objects` holds {reprlib.repr(entry)}, which has no `box`.")
    box, score = entry["box"], entry.get("score")
    if not (isinstance(box, list) and len(box) == len(CORNERS)):
        raise MMRefError(f"`box` is {reprlib.repr(box)}, which is not a list of four numbers.")
    x1, y1, x2, y2 = (_number(value, "box") for value in box)
    score = None if score is None else _number(score, "score")
    return Found((x1, y1, x2, y2), score, entry.get("mask"))


def _number(value: Any, key: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise MMRefError(f"`{key}` holds {reprlib.repr(value)}, which is not a finite number.")
    return number
