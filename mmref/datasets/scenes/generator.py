"""Generated scenes of coloured shapes, written as photos and a plain table."""

import csv
import os
import random
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine.dist import barrier, is_main_process
from PIL import Image, ImageDraw

from mmref.datasets.dataset import ExpressionDataset
from mmref.datasets.scenes.language import Shape, describe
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


def paint(shapes: list[Shape], rng: random.Random) -> Image.Image:
    photo = Image.new("RGB", (SIDE, SIDE), tuple(rng.randint(25, 60) for _ in range(3)))
    pen = ImageDraw.Draw(photo)
    for shape in shapes:
        fill = tuple(min(255, value + rng.randint(-15, 15)) for value in COLOURS[shape.colour])
        left, top, right, bottom = shape.box
        right, bottom = right - 1, bottom - 1  # Pillow's corners are inclusive.
        if shape.form == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
        else:
            draw = pen.ellipse if shape.form == "circle" else pen.rectangle
            draw((left, top, right, bottom), fill)
    return photo


def write_scenes(folder: Path, train: int, val: int, seed: int = 0) -> Path:
    """Write `train` and `val` scenes into a new folder, and give the path of their table.

    A scene depends only on the seed, its split and its number. Training scenes have up to six
    expressions of each kind, and validation scenes up to two.
    """
    with staged(folder) as draft:
        (draft / "photos").mkdir(parents=True)
        with (draft / TABLE).open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["image", "text", "x1", "y1", "x2", "y2", "category", "split"])
            for split, count, per_kind in (("train", train, 6), ("val", val, 2)):
                for number in range(count):
                    rng = random.Random(f"{seed} {split} {number}")
                    shapes, image = arrange(rng), f"photos/{split}_{number:05}.png"
                    paint(shapes, rng).save(draft / image, compress_level=1)
                    rows = describe(shapes, per_kind, rng)
                    mentioned = {shape for _, shape in rows}
                    rows += [("", shape) for shape in shapes if shape not in mentioned]
                    table.writerows([image, text, *x.box, x.form, split] for text, x in rows)
    return folder / TABLE


@DATASETS.register_module()
class SceneDataset(ExpressionDataset):
    """Generated scenes, which are written to the cache folder on first use."""

    def __init__(self, train: int = 3000, val: int = 500, seed: int = 0, **options: Any) -> None:
        if not (min(train, val) >= 0 and train + val <= MAX_SCENES):
            raise MMRefError(f"{train:,} and {val:,} scenes; the limit is {MAX_SCENES:,} in all.")
        folder = cache_dir() / "scenes" / f"v{VERSION}-{train:d}-{val:d}-{seed:d}"
        # The first process writes them; then the first on each machine that has another cache.
        for may_write in (is_main_process(), os.environ.get("LOCAL_RANK") == "0"):
            if may_write and not (folder / TABLE).exists():
                write_scenes(folder, train, val, seed)
            barrier()
        super().__init__(path=str(folder / TABLE), **options)
