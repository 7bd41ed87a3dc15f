"""Generated scenes of coloured shapes, written as photos and a plain table."""

import csv
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from mmengine.dist import barrier, is_main_process
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from mmref.datasets.dataset import ExpressionDataset
from mmref.datasets.readers.raw import CORNERS
from mmref.datasets.scenes.language import Shape, describe
from mmref.datasets.scenes.set_language import describe_sets
from mmref.utils.errors import MMRefError
from mmref.utils.files import cache_dir, staged

VERSION = 1  # Raise it when the scenes change, so that cached ones are not used.
SIDE = 128
MAX_SCENES = 100_000
TABLE = "scenes.csv"
FORMS = ("circle", "square", "triangle")
SIZES = {"small": (14, 18), "large": (25, 31)}
COLOURS = {
    "red": (220, 50, 47),
    "green": (60, 170, 70),
    "blue": (50, 100, 230),
    "yellow": (240, 210, 50),
    "purple": (160, 70, 200),
    "white": (235, 235, 235),
}
ATTRIBUTES = (FORMS, tuple(COLOURS), tuple(SIZES))


def arrange(rng: random.Random) -> list[Shape]:
    """Three to six shapes that do not touch."""
    shapes: list[Shape] = []
    count = rng.randint(3, 6)
    while len(shapes) < count:
        size = rng.choice(list(SIZES))
        side = rng.randint(*SIZES[size])
        left, top = (rng.randint(1, SIDE - side - 1) for _ in range(2))
        right, bottom = left + side, top + side
        boxes = (shape.box for shape in shapes)
        if all(max(x1 - right, left - x2, y1 - bottom, top - y2) > 2 for x1, y1, x2, y2 in boxes):
            form, colour = rng.choice(FORMS), rng.choice(list(COLOURS))
            shapes.append(Shape(form, colour, size, (left, top, right, bottom)))
    return shapes


def _draw(picture: Image.Image, shape: Shape, fill: tuple[int, ...] | int) -> None:
    pen = ImageDraw.Draw(picture)
    left, top, right, bottom = shape.box
    right, bottom = right - 1, bottom - 1  # Pillow's corners are inclusive.
    if shape.form == "triangle":
        pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
    else:
        draw = pen.ellipse if shape.form == "circle" else pen.rectangle
        draw((left, top, right, bottom), fill)


def paint(shapes: list[Shape], rng: random.Random) -> Image.Image:
    photo = Image.new("RGB", (SIDE, SIDE), tuple(rng.randint(25, 60) for _ in range(3)))
    for shape in shapes:
        fill = tuple(min(255, value + rng.randint(-15, 15)) for value in COLOURS[shape.colour])
        _draw(photo, shape, fill)
    return photo


def _mask_cell(shape: Shape) -> str:
    picture = Image.new("L", (SIDE, SIDE))
    _draw(picture, shape, 1)
    encoded = coco_mask.encode(np.asfortranarray(picture))
    return json.dumps({"size": encoded["size"], "counts": encoded["counts"].decode()})


def _rows(
    shapes: list[Shape], split: str, sets_of_objects: bool, rng: random.Random
) -> Iterator[dict[str, Any]]:
    per_kind, per_set_kind = (6, 3) if split == "train" else (2, 2)
    expressions = [(text, [shape]) for text, shape in describe(shapes, per_kind, rng)]
    cells = {x: {**dict(zip(CORNERS, x.box, strict=True)), "category": x.form} for x in shapes}
    if sets_of_objects:
        expressions += describe_sets(shapes, ATTRIBUTES, per_set_kind, rng)
        cells = {shape: {**cells[shape], "mask": _mask_cell(shape)} for shape in shapes}
    for text, targets in expressions:
        for target in [cells[shape] for shape in targets] or [{}]:
            yield {"text": text, "targets": len(targets), **target}
    mentioned = {shape for _, targets in expressions for shape in targets}
    yield from (cells[shape] for shape in shapes if shape not in mentioned)


def write_scenes(
    folder: Path, train: int, val: int, seed: int = 0, sets_of_objects: bool = False
) -> Path:
    """Write `train` and `val` scenes into a new folder, and give the path of their table.

    A scene depends only on the seed, its split and its number. Training scenes have up to six
    expressions of each kind, and validation scenes up to two. `sets_of_objects` adds masks, and
    up to three (or two) plurals, conjunctions, negations and absent things each.
    """
    columns = ["image", "text", *CORNERS, "category", "split"]
    columns += ["targets", "mask"] if sets_of_objects else []
    with staged(folder) as draft:
        (draft / "photos").mkdir(parents=True)
        with (draft / TABLE).open("w", newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, columns, extrasaction="ignore")
            table.writeheader()
            for split, count in (("train", train), ("val", val)):
                for number in range(count):
                    rng = random.Random(f"{seed} {split} {number}")
                    shapes, image = arrange(rng), f"photos/{split}_{number:05}.png"
                    paint(shapes, rng).save(draft / image, compress_level=1)
                    rows = _rows(shapes, split, sets_of_objects, rng)
                    table.writerows({"image": image, "split": split, **row} for row in rows)
    return folder / TABLE


@DATASETS.register_module()
class SceneDataset(ExpressionDataset):
    """Generated scenes, which are written to the cache folder on first use."""

    def __init__(
        self,
        train: int = 3000,
        val: int = 500,
        seed: int = 0,
        sets_of_objects: bool = False,
        **options: Any,
    ) -> None:
        if not (min(train, val) >= 0 and train + val <= MAX_SCENES):
            raise MMRefError(f"{train:,} and {val:,} scenes; the limit is {MAX_SCENES:,} in all.")
        name = f"v{VERSION}-{train:d}-{val:d}-{seed:d}{'-sets' if sets_of_objects else ''}"
        folder = cache_dir() / "scenes" / name
        # The first process writes them; then the first on each machine that has another cache.
        for may_write in (is_main_process(), os.environ.get("LOCAL_RANK") == "0"):
            if may_write and not (folder / TABLE).exists():
                write_scenes(folder, train, val, seed, sets_of_objects)
            barrier()
        super().__init__(path=str(folder / TABLE), **options)
