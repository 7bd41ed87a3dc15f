"""Ultralytics' layout: images/, labels/, the lists of the two splits, and data.yaml."""

import itertools
import os
import shutil
import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mmref.datasets.writers.labelled import LabelSet
from mmref.datasets.writers.outlines import outline
from mmref.structures.answers import Found
from mmref.utils.photos import read_photo

_VAL_EVERY = 10
_STEM_BYTES = 200
_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}
_INTO_THE_PIXEL = 0.25  # Some readers round a polygon's points, and others truncate them.


def write_yolo(folder: Path, labels: LabelSet) -> None:
    import yaml

    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    splits = {"train": "train.txt", "val": "val.txt"}
    description = {**splits, "names": dict(enumerate(labels.categories))}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
    taken: set[str] = set()
    with (
        (folder / splits["train"]).open("w", encoding="utf-8") as train,
        (folder / splits["val"]).open("w", encoding="utf-8") as val,
    ):
        for number, photo in enumerate(labels.photos):
            stem = _new_stem(Path(os.path.relpath(photo.file, labels.root)), taken)
            name = _store_photo(photo.file, folder / "images", stem)
            (val if number % _VAL_EVERY == 1 else train).write(f"./images/{name}\n")
            lines = (_line(*pair, photo.size) for pair in labels.objects(photo))
            (folder / "labels" / f"{stem}.txt").write_text("".join(lines))


def _new_stem(photo: Path, taken: set[str]) -> str:
    """Subfolders become part of the name, since some readers look into none."""
    stem = "_".join([*photo.parent.parts, photo.stem])
    stem = stem.encode(errors="replace")[-_STEM_BYTES:].decode(errors="ignore")
    stem = "".join(x if x.isprintable() else "_" for x in stem).lstrip(".") or "photo"
    choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    stem = next(choice for choice in choices if choice.casefold() not in taken)
    taken.add(stem.casefold())
    return stem


def _store_photo(file: Path, folder: Path, stem: str) -> str:
    """A copy and not a link, because Ultralytics rewrites JPEGs that it finds fault with."""
    if _looks_the_same_everywhere(file):
        return shutil.copyfile(file, folder / f"{stem}{file.suffix}").name
    read_photo(file).save(folder / f"{stem}.jpg", quality=95, subsampling=0)
    return f"{stem}.jpg"


def _looks_the_same_everywhere(file: Path) -> bool:
    """Readers differ on EXIF rotation, transparency and the rarer formats."""
    with Image.open(file) as image:
        is_named_so = file.suffix.lower() in _SUFFIXES.get(image.format or "", ())
        if not is_named_so or image.mode not in ("RGB", "L") or image.has_transparency_data:
            return False
        try:
            return image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        except (OSError, ValueError, SyntaxError, struct.error):  # Its EXIF is damaged.
            return False


def _line(category: int, found: Found, size: tuple[int, int]) -> str:
    start, end = np.reshape(found.box, (2, 2))
    if not found.cropped_mask:
        points = np.array([(start + end) / 2, end - start])
    elif not len(points := outline(found.cropped_mask) + _INTO_THE_PIXEL):
        # A file cannot mix boxes with polygons, so an empty mask becomes its box's outline.
        points = np.array([start, (end[0], start[1]), end, (start[0], end[1])])
    return " ".join([str(category), *(f"{share:.6f}" for share in (points / size).flat)]) + "\n"
