"""COCO detection files, in which a category's name is the text for all its objects."""

import random
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from mmref.datasets.readers.coco_files import CocoFile
from mmref.datasets.readers.raw import (
    MALFORMED,
    Annotations,
    Box,
    Collector,
    read_box,
    read_size,
    split_in_name,
)
from mmref.utils.errors import MMRefError

ABSENT_CATEGORIES = 3  # For each photo.
_ROBOFLOW_NAME = "_annotations.coco.json"


def read_coco_detection(file: Path, coco: CocoFile) -> Annotations:
    """A row is an entry of `images`."""
    name = file.absolute().parent.name if file.name == _ROBOFLOW_NAME else file.name
    collector, split = Collector(file, "coco"), split_in_name(Path(re.sub(r"20\d\d", "", name)))
    # A category that is used nowhere may be one that nobody looked for.
    used = sorted({coco.category(x) for photo in coco.objects.values() for x in photo} - {""})
    for row, photo in enumerate(coco.photos, 1):
        try:
            _add_photo(collector, row, split, photo, coco, used)
        except MALFORMED as error:
            collector.reject(row, split, error)
    return collector.finish()


def _add_photo(
    collector: Collector, row: int, split: str, photo: Any, coco: CocoFile, used: list[str]
) -> None:
    def listed(key: str) -> set[str]:
        return {coco.categories[str(number)] for number in photo.get(key, ())}

    name = photo["file_name"].replace("\\", "/")
    number = photo["id"] if isinstance(photo["id"], int) else None
    raw = collector.photo(split, name, read_size(photo), number)
    members, incomplete = defaultdict(list), listed("not_exhaustive_category_ids")
    firsts: dict[Box, str] = {}  # One object may be listed under several names.
    for annotation in coco.objects[str(photo["id"])]:
        if not (category := coco.category(annotation)):
            raise MMRefError(
                f"Category {annotation.get('category_id')} has no name. Add it to `categories`."
            )
        if annotation.get("iscrowd"):  # It hides objects that have no box of their own.
            incomplete.add(category)
            continue
        box = read_box(annotation["bbox"], sized=True)
        target = collector.add_object(row, split, raw, box, firsts.setdefault(box, category))
        raw.add_mask(row, target, annotation.get("segmentation"))
        members[category].append(target)
    # LVIS says which categories were looked for and not found.
    sought = sorted(listed("neg_category_ids")) if "neg_category_ids" in photo else used
    absent = [x for x in sought if x not in members and x not in incomplete]
    drawn = random.Random(ascii(name)).sample(absent, min(ABSENT_CATEGORIES, len(absent)))
    for category in (*members, *drawn):
        if category not in incomplete:
            raw.add_expression(row, category, tuple(members[category]))
