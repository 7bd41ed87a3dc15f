"""What a reader hands over: annotations grouped by photo, as written and not yet judged."""

import bisect
import functools
import pickle
import reprlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mmref.utils.errors import MMRefError

Box = tuple[float, float, float, float]
Size = tuple[int, int]

CORNERS = ("x1", "y1", "x2", "y2")
SIZED = ("x", "y", "w", "h")
CENTRED = ("cx", "cy", "w", "h")

LARGEST_FRACTION = 1.5  # What ends this near the origin is not in pixels.

UNSPLIT = ""
_SPLIT_SPELLINGS = {
    **{name.casefold(): name for name in ("train", "trainval", "val", "test")},
    **{name.casefold(): name for name in ("testA", "testB", "testC")},
    **{"training": "train", "valid": "val", "validation": "val", "testing": "test"},
}

# What Python raises when a file's entry lacks a key or holds the wrong kind of value.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


class Finding(NamedTuple):
    """A fault or a note. `row` counts from 1, and is None for what concerns a whole file."""

    file: str
    row: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.row is None else f"{self.file}, row {self.row}"
        return f"{place}: {self.message}"


class RawRecord(NamedTuple):
    """One photo in one split: a `Record` in lists, with the row that each item came from.

    An object's row is None if it only comes along as context from a COCO instances file.
    `masks` has, by object, each mask that is written for it, with its row.
    """

    name: str
    size: Size | None
    image_id: int | None
    boxes: list[Box]
    categories: list[str]
    box_rows: list[int | None]
    texts: list[str]
    targets: list[tuple[int, ...]]
    text_rows: list[int]
    masks: dict[int, list[tuple[int | None, Any]]]

    def add_mask(self, row: int | None, target: int, written: Any) -> None:
        if written and all(written != other for _, other in self.masks.get(target, ())):
            self.masks.setdefault(target, []).append((row, written))

    def add_expression(self, row: int, text: str, targets: tuple[int, ...]) -> None:
        """Keeps the expressions in the order of their rows."""
        place = bisect.bisect(self.text_rows, row)
        self.texts.insert(place, text)
        self.targets.insert(place, targets)
        self.text_rows.insert(place, row)


@dataclass(frozen=True)
class Annotations:
    """One file's raw records by split.

    They are packed as bytes, so that keeping them for the next data set costs little memory and
    gives forked workers no objects to touch.

    Attributes:
        kind: "table", "refer", "coco", "mdetr", "odvg", "transvg" or "minigpt4".
        faults: Rows that could not even be read, each with its split if that is known.
        lost: Those rows' expressions by split, "" where they are not known.
        lists_only_mentioned: Whether every object in it has an expression.
        form: A table's box columns.
        sample: The numbers under them, as written, for some of its photos.
    """

    file: Path
    kind: str
    packed: dict[str, bytes]
    faults: list[tuple[str | None, Finding]]
    notes: list[Finding]
    lost: dict[str | None, list[str]]
    lists_only_mentioned: bool
    form: tuple[str, ...] = ()
    sample: dict[str, list[Box]] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        return list(self.packed)

    def raw_records(self, split: str) -> list[RawRecord]:
        return pickle.loads(self.packed[split])


class Collector:
    """Groups a file's rows by split and photo. Rows with the same photo and box are one object."""

    def __init__(self, file: Path, kind: str) -> None:
        self.file = file
        self.kind = kind
        self.raw_records: dict[str, dict[str, RawRecord]] = {}
        self.faults: list[tuple[str | None, Finding]] = []
        self.notes: list[Finding] = []
        self.lost: dict[str | None, list[str]] = {}
        self._objects: dict[tuple[str, str, Box], int] = {}
        self._spellings: dict[str, str] = {}

    def photo(
        self, split: str, name: str, size: Size | None = None, image_id: int | None = None
    ) -> RawRecord:
        photos = self.raw_records.setdefault(split, {})
        raw = photos.get(name)
        if raw is None:
            if not isinstance(name, str) or not name:
                raise MMRefError("No photo is named. Give its path.")
            raw = photos[name] = RawRecord(name, size, image_id, [], [], [], [], [], [], {})
        elif size != raw.size:
            raise MMRefError(f"The size of {name} is {size} here and {raw.size} further up.")
        return raw

    def add_object(self, row: int, split: str, raw: RawRecord, box: Box, category: str = "") -> int:
        """The place in `raw` of the object with this box, which is added if it is new."""
        spelling = " ".join(unicodedata.normalize("NFKC", category).casefold().split())
        category = self._spellings.setdefault(spelling, category.strip())
        target = self._objects.setdefault((split, raw.name, box), len(raw.boxes))
        if target == len(raw.boxes):
            raw.boxes.append(box)
            raw.categories.append(category)
            raw.box_rows.append(row)
        elif category and category != raw.categories[target]:
            if raw.categories[target]:
                raise MMRefError(
                    f"This object is a {category!r} here and a {raw.categories[target]!r} "
                    "further up. Give it one category."
                )
            raw.categories[target] = category
        return target

    def reject(
        self, row: int, split: str | None, error: Exception, texts: Iterable[str] = ("",)
    ) -> None:
        self.faults.append((split, Finding(str(self.file), row, describe(error))))
        self.lost.setdefault(split, []).extend(map(str, texts))

    def finish(self) -> Annotations:
        self._objects.clear()
        for split, _ in self.faults:
            if split is not None:
                self.raw_records.setdefault(split, {})
        if not self.raw_records and not self.faults:
            raise MMRefError(f"{self.file} holds no annotations. Add a row for each expression.")
        packed = {
            split: pickle.dumps([x for x in self.raw_records[split].values() if x.boxes or x.texts])
            for split in sorted(self.raw_records, key=split_order)
        }
        raw_records = (raw for photos in self.raw_records.values() for raw in photos.values())
        only_mentioned = self.kind not in ("refer", "coco") and all(
            len(set().union(*raw.targets)) == len(raw.boxes) for raw in raw_records
        )
        return Annotations(
            self.file, self.kind, packed, self.faults, self.notes, self.lost, only_mentioned
        )

    def state_sizes(self, sizes: dict[str, Size]) -> None:
        for photos in self.raw_records.values():
            for name in sizes.keys() & photos.keys():
                photos[name] = photos[name]._replace(size=sizes[name])


def describe(error: Exception) -> str:
    if isinstance(error, MMRefError):
        return str(error)
    if isinstance(error, KeyError):
        return f"The entry has no {error}. Add it."
    return f"The entry does not have this format's shape ({error}). Correct it."


def read_box(numbers: Iterable[Any], *, sized: bool) -> Box:
    """Corners, from four numbers that are x, y, w, h if `sized` and else the corners themselves."""
    try:
        x1, y1, third, fourth = map(float, () if isinstance(numbers, str) else numbers)
    except MALFORMED as error:
        raise MMRefError(f"The box {reprlib.repr(numbers)} is not four numbers.") from error
    return corners((x1, y1, third, fourth), SIZED if sized else CORNERS)


def corners(numbers: Any, form: tuple[str, ...]) -> Box:
    """x1, y1, x2, y2, from four numbers (or arrays) that mean what `form` names."""
    x, y, third, fourth = numbers
    if form == CENTRED:
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, x + third, y + fourth) if form == SIZED else (x, y, third, fourth)


def read_size(entry: dict[str, Any]) -> Size | None:
    if entry.get("width") is None or entry.get("height") is None:
        return None
    try:
        return int(float(entry["width"])), int(float(entry["height"]))
    except MALFORMED as error:
        size = reprlib.repr((entry["width"], entry["height"]))
        raise MMRefError(f"The width and height are {size}. Give them in pixels.") from error


@functools.lru_cache(maxsize=256)
def spell_split(name: str) -> str:
    """The usual spelling of a split's name: "Validation" is "val", and "test a" is "testA"."""
    letters = filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())
    return _SPLIT_SPELLINGS.get("".join(letters), unicodedata.normalize("NFC", name.strip()))


def split_in_name(file: Path) -> str:
    """The split that a name such as `unc_testA.pth` declares, if it declares exactly one."""
    words = file.stem.casefold().replace("-", "_").replace(".", "_").split("_")
    named = {_SPLIT_SPELLINGS[word] for word in words if word in _SPLIT_SPELLINGS}
    return named.pop() if len(named) == 1 else UNSPLIT


def is_held_out(split: str) -> bool:
    return split != UNSPLIT and not split.casefold().startswith("train")


def split_order(split: str) -> tuple[bool, bool, str]:
    return is_held_out(split), split != "val", split
