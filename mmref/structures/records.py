"""The one record type that every annotation reader gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mmref.utils.photos import check_annotated_size, read_photo

Mask = list[list[float]] | dict[str, Any]


@dataclass(frozen=True, slots=True)
class Record:
    """One photo in one split of one set, with its N objects and Q expressions.

    Attributes:
        image: Path of the photo.
        boxes: (N, 4) float32 x1, y1, x2, y2 in the pixels of the photo as a viewer shows it.
            Objects that nobody mentions are included: they are context and candidates.
        categories: N category names; empty strings where the source has none.
        texts: Q expressions, as written.
        targets: (Q, N) bool: the objects that each expression means, which may be none or
            several. It can be given as (Q,) rows of `boxes`, for one target each.
        split: Such as "train" or "testA".
        set_name: Such as "refcoco+".
        size: Width and height, if the annotations state them.
        image_id: The photo's id in its collection (COCO's, say), if it has one.
        shared_in: The published scheme, such as "refcocog/refs(google)", if it has this photo in
            both a training and a held-out split.
        masks: Empty, or for each object its mask in COCO's form (a list of polygons, or a
            run-length dict), or None.
        lists_only_mentioned: Whether its file lists no unmentioned object, so that the photo
            probably holds more candidates than `boxes`.
        unusable: Expressions that a published file's faults cost, "" where even the text is lost.
            They are scored as misses. A split's first record also holds those of lost photos.
    """

    image: str
    boxes: np.ndarray
    categories: tuple[str, ...]
    texts: tuple[str, ...]
    targets: np.ndarray
    split: str = ""
    set_name: str = ""
    size: tuple[int, int] | None = None
    image_id: int | None = None
    shared_in: str = ""
    masks: tuple[Mask | None, ...] = ()
    lists_only_mentioned: bool = False
    unusable: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.targets.ndim == 1:
            object.__setattr__(self, "targets", self.targets[:, None] == np.arange(len(self.boxes)))

    @property
    def first_targets(self) -> np.ndarray:
        """(Q,) the row of each expression's first target, or -1 if it has none."""
        return np.column_stack([~self.targets.any(1), self.targets]).argmax(1) - 1

    @property
    def has_sets(self) -> bool:
        """Whether any expression means no object, or several."""
        return bool((self.targets.sum(1) != 1).any())

    @property
    def is_mentioned(self) -> np.ndarray:
        """(N,) whether any expression means each object."""
        return np.asarray(self.targets.any(0))


def read_record_photo(record: Record) -> Image.Image:
    """The photo of `record`, if it is the size that its boxes were drawn on."""
    photo = read_photo(record.image)
    check_annotated_size(record.image, photo.size, record.size)
    return photo
