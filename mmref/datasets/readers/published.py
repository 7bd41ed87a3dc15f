"""The files that other projects publish: MDETR, ODVG, TransVG and MiniGPT-4.

Each holds one split, which its name declares.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mmref.core.errors import MMRefError
from mmref.core.pickles import load_plain_pickle
from mmref.datasets.readers.drafts import (
    MALFORMED,
    Annotations,
    Box,
    Collector,
    Size,
    describe,
    read_box,
    read_categories,
    read_size,
    split_in_name,
)

Entries = Iterable[tuple[int, Any]]

_COCO_NAME = re.compile(r"COCO_(?:train|val)2014_(\d{12})")


class _Mention(NamedTuple):
    photo: str
    size: Size | None
    box: Box
    text: str
    category: str = ""


def coco_id(name: str) -> int | None:
    """The id in the name of a COCO 2014 photo."""
    match = _COCO_NAME.search(name)
    return int(match[1]) if match else None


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

    def mentions(entry: Any) -> Iterator[_Mention]:
        target = _only(targets[str(entry["id"])], entry["caption"])
        box = read_box(target["bbox"], sized=True)
        category = categories.get(str(target.get("category_id")), "")
        yield _Mention(entry["file_name"], read_size(entry), box, entry["caption"], category)

    return _collect(file, "mdetr", enumerate(content["images"], 1), mentions)


def read_odvg(file: Path, entries: Entries) -> Annotations:
    def mentions(entry: Any) -> Iterator[_Mention]:
        grounding = entry["grounding"]
        regions = grounding["regions"]
        for region in regions:
            numbers, phrases = region["bbox"], region["phrase"]
            # MMDetection's refcoco2odvg.py keeps only the expression's root noun as the phrase.
            if len(regions) == 1 and "tokens_positive" in region:
                phrases = grounding.get("caption", phrases)
            if numbers and isinstance(numbers[0], list):
                numbers = _only(numbers, phrases)
            box = read_box(numbers, sized=False)
            for phrase in phrases if isinstance(phrases, list) else [phrases]:
                yield _Mention(entry["filename"], read_size(entry), box, phrase)

    return _collect(file, "odvg", entries, mentions)


def read_minigpt4(file: Path, entries: Entries) -> Annotations:
    def mentions(entry: Any) -> Iterator[_Mention]:
        match = _COCO_NAME.match(entry["img_id"])  # The object's id follows the photo's name.
        if match is None:
            raise MMRefError(f"The img_id {entry['img_id']!r} does not name a COCO 2014 photo.")
        box = read_box(entry["bbox"], sized=True)
        yield _Mention(f"{match[0]}.jpg", read_size(entry), box, entry["sents"])

    return _collect(file, "minigpt4", entries, mentions)


def read_transvg(file: Path) -> Annotations:
    rows = load_plain_pickle(file)
    if not isinstance(rows, list | tuple):
        raise MMRefError(f"{file} is not a TransVG split, which is a list of rows.")

    def mentions(entry: Any) -> Iterator[_Mention]:
        photo, mask, numbers, text, _attributes = entry
        # The form of the box goes by collection. ReferIt names a mask after its photo.
        is_coco = coco_id(photo) is not None
        is_referit = file.name.startswith("referit") or str(mask).startswith(f"{Path(photo).stem}_")
        if not is_coco and not is_referit:
            raise MMRefError(
                f"{photo} is from neither COCO nor ReferIt, so the form of its box is unknown. "
                "Use a plain table, whose columns declare it."
            )
        yield _Mention(photo, None, read_box(numbers, sized=is_coco), text)

    return _collect(file, "transvg", enumerate(rows, 1), mentions)


def _only(targets: list[Any], text: Any) -> Any:
    if len(targets) != 1:
        raise MMRefError(f"{text!r} has {len(targets)} boxes. An expression refers to exactly one.")
    return targets[0]


def _collect(
    file: Path, kind: str, entries: Entries, mentions: Callable[[Any], Iterable[_Mention]]
) -> Annotations:
    collector, split = Collector(file, kind), split_in_name(file)
    for row, entry in entries:
        try:
            for photo, size, box, text, category in mentions(entry):
                if not isinstance(text, str):
                    raise MMRefError(f"The expression is {text!r}. Give it as a string.")
                draft = collector.photo(split, photo.replace("\\", "/"), size, coco_id(photo))
                collector.add(row, split, draft, box, text.strip(), category)
        except MALFORMED as error:
            collector.reject(row, split, error)
    return collector.finish()
