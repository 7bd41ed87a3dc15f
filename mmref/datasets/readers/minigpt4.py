"""MiniGPT-4's lists of expressions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.mentions import COCO_NAME, Entries, Mention, Target, collect
from mmref.datasets.readers.raw import (
    Annotations,
    read_box,
    read_size,
)
from mmref.utils.errors import MMRefError


def read_minigpt4(file: Path, entries: Entries) -> Annotations:
    def mentions(entry: Any) -> Iterator[Mention]:
        match = COCO_NAME.match(entry["img_id"])  # The object's id follows the photo's name.
        if match is None:
            raise MMRefError(f"The img_id {entry['img_id']!r} does not name a COCO 2014 photo.")
        box = read_box(entry["bbox"], sized=True)
        yield Mention(f"{match[0]}.jpg", read_size(entry), [Target(box)], entry["sents"])

    return collect(file, "minigpt4", entries, mentions)
