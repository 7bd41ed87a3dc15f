"""The splits of TransVG and FAOA, which are torch files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.mentions import Mention, Target, coco_id, collect
from mmref.datasets.readers.raw import (
    Annotations,
    read_box,
)
from mmref.utils.errors import MMRefError
from mmref.utils.pickles import load_plain_pickle


def read_transvg(file: Path) -> Annotations:
    rows = load_plain_pickle(file)
    if not isinstance(rows, list | tuple):
        raise MMRefError(f"{file} is not a TransVG split, which is a list of rows.")

    def mentions(entry: Any) -> Iterator[Mention]:
        photo, mask, numbers, text, _attributes = entry
        # The form of the box goes by collection. ReferIt names a mask after its photo.
        is_coco = coco_id(photo) is not None
        is_referit = file.name.startswith("referit") or str(mask).startswith(f"{Path(photo).stem}_")
        if not is_coco and not is_referit:
            raise MMRefError(
                f"{photo} is from neither COCO nor ReferIt, so the form of its box is unknown. "
                "Use a plain table, whose columns declare it."
            )
        yield Mention(photo, None, [Target(read_box(numbers, sized=is_coco))], text)

    return collect(file, "transvg", enumerate(rows, 1), mentions)
