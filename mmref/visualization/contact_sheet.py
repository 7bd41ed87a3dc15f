"""Pictures of photos with their boxes and expressions, to judge annotations by eye."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmref.structures.records import Record
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.photos import read_photo
from mmref.visualization.drawing import Mark, draw_boxes, font, resized, save_picture, tile

SAMPLES = 12
TILE_SIZE = (352, 264)
LINE_HEIGHT = 19
COLOURS = ("#d81b60", "#1565c0", "#2e7d32", "#e65100", "#6a1b9a", "#00838f", "#5d4037")
GREY = "#666666"


def draw_annotations(
    photo: Image.Image,
    boxes: np.ndarray,
    texts: Sequence[str],
    targets: np.ndarray,
    title: str = "",
    size: tuple[int, int] = (640, 640),
) -> Image.Image:
    """The photo fitted into `size`, over its texts in their objects' colours.

    Args:
        boxes: (N, 4) in the photo's pixels. Those that no text means are thin and white.
        targets: (Q, N) bool: the objects that each of `texts` means.
    """
    meanings = [tuple(np.flatnonzero(row)) for row in np.asarray(targets)]
    colours = dict(zip(filter(None, dict.fromkeys(meanings)), itertools.cycle(COLOURS)))
    marks: list[Mark] = [(box, "white", 1) for box in boxes]
    marks += [(boxes[row], colour, 3) for rows, colour in colours.items() for row in rows]
    scale = min(size[0] / photo.width, size[1] / photo.height)
    shown = draw_boxes(resized(photo, scale), marks, scale)

    lines = [(title, GREY, 11)] if title else []
    lines += [(text, colours.get(x, GREY), 14) for text, x in zip(texts, meanings, strict=True)]
    picture = Image.new("RGB", (size[0], shown.height + 3 + len(lines) * LINE_HEIGHT), "white")
    picture.paste(shown)
    for index, (text, colour, points) in enumerate(lines):
        text = " ".join(text.split())[:200]
        while font(points).getlength(text) > size[0]:
            text = text[:-2] + "\N{HORIZONTAL ELLIPSIS}"
        place = (0, shown.height + 3 + index * LINE_HEIGHT)
        ImageDraw.Draw(picture).text(place, text, colour, font(points))
    return picture


def save_contact_sheet(records: Sequence[Record], path: StrPath) -> None:
    """Draw a seeded sample of the records, with one expression for each of a few objects."""
    if not records:
        raise MMRefError("There is nothing to draw, as no row can be used. Mend the faults first.")
    picks = sorted(random.Random(0).sample(range(len(records)), min(SAMPLES, len(records))))
    save_picture(tile([_sample(records[index]) for index in picks]), Path(path))


def _sample(record: Record) -> Image.Image:
    rows = np.sort(np.unique(record.targets, axis=0, return_index=True)[1])[:4]
    return draw_annotations(
        read_photo(record.image),
        record.boxes,
        [record.texts[row] for row in rows],
        record.targets[rows],
        f"{record.set_name} {record.split}  {Path(record.image).name}",
        TILE_SIZE,
    )
