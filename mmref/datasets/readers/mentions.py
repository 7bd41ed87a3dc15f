"""What the readers of other projects' files share.

Each file holds one split, which its name declares.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mmref.datasets.readers.raw import (
    MALFORMED,
    Annotations,
    Box,
    Collector,
    Size,
    split_in_name,
)
from mmref.utils.errors import MMRefError

Entries = Iterable[tuple[int, Any]]

COCO_NAME = re.compile(r"COCO_(?:train|val)2014_(\d{12})")


class Mention(NamedTuple):
    photo: str
    size: Size | None
    box: Box
    text: str
    category: str = ""


def coco_id(name: str) -> int | None:
    """The id in the name of a COCO 2014 photo."""
    match = COCO_NAME.search(name)
    return int(match[1]) if match else None


def only(targets: list[Any], text: Any) -> Any:
    if len(targets) != 1:
        raise MMRefError(f"{text!r} has {len(targets)} boxes. An expression refers to exactly one.")
    return targets[0]


def collect(
    file: Path, kind: str, entries: Entries, mentions: Callable[[Any], Iterable[Mention]]
) -> Annotations:
    collector, split = Collector(file, kind), split_in_name(file)
    for row, entry in entries:
        try:
            for photo, size, box, text, category in mentions(entry):
                if not isinstance(text, str):
                    raise MMRefError(f"The expression is {text!r}. Give it as a string.")
                raw = collector.photo(split, photo.replace("\\", "/"), size, coco_id(photo))
                target = collector.add_object(row, split, raw, box, category)
                raw.add_expression(row, text.strip(), (target,))
        except MALFORMED as error:
            collector.reject(row, split, error)
    return collector.finish()
