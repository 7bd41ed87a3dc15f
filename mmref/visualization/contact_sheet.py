"""One picture of sample photos with their boxes and expressions, to judge annotations by eye."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmref.structures.records import Record
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, staged
from mmref.utils.photos import read_photo

SAMPLES, COLUMNS = 12, 4
PHOTO_SIZE = (352, 264)
MARGIN, LINE_HEIGHT = 12, 19
COLOURS = ("#d81b60", "#1565c0", "#2e7d32", "#e65100")  # One for each expression shown.
GREY = "#666666"


def check_sheet_name(path: StrPath) -> None:
    if Path(path).suffix.casefold() not in (".png", ".jpg", ".jpeg", ".webp", ".pdf"):
        raise MMRefError(f"Cannot save a picture as {path}. End its name in .png or .jpg.")


def save_contact_sheet(records: Sequence[Record], path: StrPath) -> None:
    """Draw a seeded sample of the records. Unmentioned objects have thin white boxes."""
    if not records:
        raise MMRefError("There is nothing to draw, as no row can be used. Mend the faults first.")
    picks = sorted(random.Random(0).sample(range(len(records)), min(SAMPLES, len(records))))
    tiles = [_tile(records[index]) for index in picks]
    width, height = (side + MARGIN for side in tiles[0].size)
    columns, rows = min(COLUMNS, len(tiles)), math.ceil(len(tiles) / COLUMNS)
    sheet = Image.new("RGB", (columns * width + MARGIN, rows * height + MARGIN), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (MARGIN + index % COLUMNS * width, MARGIN + index // COLUMNS * height))
    with staged(path) as draft:
        sheet.save(draft)


def _tile(record: Record) -> Image.Image:
    photo = read_photo(record.image)
    scale = min(PHOTO_SIZE[0] / photo.width, PHOTO_SIZE[1] / photo.height)
    photo = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
    boxes = (record.boxes * scale).tolist()
    first_texts: dict[int, str] = {}
    for target, text in zip(record.first_targets.tolist(), record.texts, strict=True):
        first_texts.setdefault(target, text)

    pen = ImageDraw.Draw(photo)
    for box in boxes:
        pen.rectangle(box, outline="white")
    lines = [(f"{record.set_name} {record.split}  {Path(record.image).name}", GREY)]
    for (target, text), colour in zip(first_texts.items(), COLOURS, strict=False):
        pen.rectangle(boxes[target], outline=colour, width=3)
        lines.append((text, colour))

    tile = Image.new(
        "RGB", (PHOTO_SIZE[0], PHOTO_SIZE[1] + (len(COLOURS) + 1) * LINE_HEIGHT), "white"
    )
    tile.paste(ImageOps.pad(photo, PHOTO_SIZE, color="#eeeeee"))
    for index, (text, colour) in enumerate(lines):
        font = _font(11 if index == 0 else 14)
        place = (0, PHOTO_SIZE[1] + 3 + index * LINE_HEIGHT)
        ImageDraw.Draw(tile).text(place, _shortened(text, font), colour, font)
    return tile


def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # Pillow's own font lacks accented letters, Greek and Cyrillic.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def _shortened(text: str, font: ImageFont.FreeTypeFont) -> str:
    text = " ".join(text.split())[:200]
    while font.getlength(text) > PHOTO_SIZE[0]:
        text = text[:-2] + "\N{HORIZONTAL ELLIPSIS}"
    return text
