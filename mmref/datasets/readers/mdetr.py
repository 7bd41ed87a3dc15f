"""MDETR's and MM-Grounding-DINO's files."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.mentions import Mention, collect, only
from mmref.datasets.readers.raw import (
    MALFORMED,
    Annotations,
    describe,
    read_box,
    read_categories,
    read_size,
)
from mmref.utils.errors import MMRefError


def read_mdetr(file: Path, content: dict[str, Any]) -> Annotations:
    """COCO JSON in which a row, an entry of `images`, is one expression."""
    try:
        categories = read_categories(content)
        targets = defaultdict(list)
        for annotation in content["annotations"]:
            targets[str(annotation["image_id"])].append(annotation)
        has_captions = any("caption" in entry for entry in content["images"])
    except MALFORMED as error:
        raise MMRefError(f"{file} is not an MDETR file. {describe(error)}") from error
    if not has_captions:
        raise MMRefError(
            f"{file} has boxes but no captions. If it is part of a refer set, give its folder."
        )

    def mentions(entry: Any) -> Iterator[Mention]:
        target = only(targets[str(entry["id"])], entry["caption"])
        box = read_box(target["bbox"], sized=True)
        category = categories.get(str(target.get("category_id")), "")
        yield Mention(entry["file_name"], read_size(entry), box, entry["caption"], category)

    return collect(file, "mdetr", enumerate(content["images"], 1), mentions)
