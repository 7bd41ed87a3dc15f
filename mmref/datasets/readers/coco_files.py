"""COCO's JSON layout, which detection files, MDETR's files and refer's instances share."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mmref.datasets.readers.raw import MALFORMED, describe
from mmref.utils.errors import MMRefError


class CocoFile(NamedTuple):
    """Keyed by ids as strings, since RefCLEF writes some as strings and some as numbers."""

    photos: list[Any]
    objects: dict[str, list[dict[str, Any]]]  # By photo.
    categories: dict[str, str]

    @classmethod
    def of(cls, file: Path, content: Any) -> "CocoFile":
        try:
            objects = defaultdict(list)
            for annotation in content["annotations"]:
                objects[str(annotation["image_id"])].append(annotation)
            kinds = content.get("categories") or ()
            names = {str(kind["id"]): str(kind.get("name") or "") for kind in kinds}
            return cls(list(content["images"]), objects, names)
        except MALFORMED as error:
            raise MMRefError(f"{file} is not in COCO's layout. {describe(error)}") from error

    def category(self, annotation: dict[str, Any]) -> str:
        return self.categories.get(str(annotation.get("category_id")), "")
