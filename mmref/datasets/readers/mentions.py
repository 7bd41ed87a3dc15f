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


class Target(NamedTuple):
    box: Box
    category: str = ""
    mask: Any = None


class Mention(NamedTuple):
    photo: str
    size: Size | None
    targets: list[Target]
    text: str


def coco_id(name: str) -> int | None:
    """The id in the name of a COCO 2014 photo."""
    match = COCO_NAME.search(name)
    return int(match[1]) if match else None


def collect(
    file: Path, kind: str, entries: Entries, mentions: Callable[[Any], Iterable[Mention]]
) -> Annotations:
    collector, split = Collector(file, kind), split_in_name(file)
    for row, entry in entries:
        try:
            for photo, size, targets, text in mentions(entry):
                if not isinstance(text, str):
                    raise MMRefError(f"The expression is {text!r}. Give it as a string.")
                raw = collector.photo(split, photo.replace("\\", "/"), size, coco_id(photo))
                places = []
                for box, category, mask in targets:
                    places.append(collector.add_object(row, split, raw, box, category))
                    raw.add_mask(row, places[-1], mask)
                raw.add_expression(row, text.strip(), tuple(places))
        except MALFORMED as error:
            collector.reject(row, split, error)
    return collector.finish()
