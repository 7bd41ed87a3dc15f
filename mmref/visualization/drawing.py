"""Boxes, masks, captions and grids. Every picture that mmref makes is drawn with these."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmref.structures.answers import Answer, Box, Explanation
from mmref.structures.masks import CroppedMask
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged

MAX_PANELS = 200
ANSWER, RUNNER_UP, TRUTH = (255, 64, 129), (255, 193, 7), (0, 230, 118)
_PAPER, _INK, _MARKER = (255, 255, 255), (33, 33, 33), (255, 152, 0)
_HEAT_COLOURS = np.array([(10, 5, 50), (130, 30, 110), (240, 110, 30), (255, 250, 170)])
_MASK_COLOURS = (ANSWER, (0, 176, 255), (255, 234, 0), (170, 0, 255), (29, 233, 182))
_MASK_OPACITY = 128  # Of 255.
_SMALLEST_SIDE, _LARGEST_SIDE = 256, 640
GAP, _LINE, _FONT_SIZE = 10, 22, 14
_SIGNATURE = b"Answers drawn by mmref"

# A line of text is its words, each with the weight from 0 to 1 that it is marked with.
Line = list[tuple[str, float]]
# A box in the photo's pixels or None, its colour, and the width of its outline.
Mark = tuple[Any, tuple[int, int, int] | str, int]


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks accented letters, Greek and Cyrillic."""
    return ImageFont.truetype(Path(__file__).parent / "fonts/DejaVuSans.ttf", size)


def resized(photo: Image.Image, scale: float) -> Image.Image:
    return photo.resize([max(1, round(side * scale)) for side in photo.size], reducing_gap=2.0)


def draw_boxes(picture: Image.Image, marks: Iterable[Mark], scale: float = 1.0) -> Image.Image:
    """A copy of `picture`, which is `scale` times the photo's size, with the boxes in order."""
    picture = picture.copy()
    for box, colour, width in marks:
        if box is not None:
            corners = np.sort(np.reshape(box, (2, 2)), 0).ravel() * scale
            ImageDraw.Draw(picture).rectangle(corners.tolist(), outline=colour, width=width)
    return picture


def draw_masks(picture: Image.Image, masks: Iterable[CroppedMask], scale: float) -> Image.Image:
    """A copy of `picture`, which is `scale` times the photo's size, with translucent masks."""
    picture = picture.copy()
    for mask, colour in zip(masks, itertools.cycle(_MASK_COLOURS)):
        left, top, right, bottom = (round(edge * scale) for edge in mask.window)
        if right > left and bottom > top:
            opacity = Image.fromarray(mask.crop() * np.uint8(_MASK_OPACITY))
            opacity = opacity.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
            picture.paste(colour, (left, top), opacity)
    return picture


def answer_marks(answer: Answer, truth: Any = None) -> list[Mark]:
    """`truth` is a true box, or any number of them as (n, 4)."""
    true_boxes = np.reshape([] if truth is None else truth, (-1, 4))
    return [
        *((box, TRUTH, 5) for box in true_boxes),
        *((other.box, RUNNER_UP, 1) for other in answer.others),
        *((box, ANSWER, 3) for box in _boxes(answer)),
    ]


def _boxes(answer: Answer) -> list[Box]:
    return [found.box for found in answer.objects] or ([answer.box] if answer.box else [])


def why_no_box(answer: Answer) -> str:
    """A text with no known word has no score, and says nothing of what is there."""
    return "no answer" if answer.unknown_words and not answer.score else "not there"


def draw_answers(
    photo: Image.Image,
    answers: Sequence[Answer],
    explanations: Sequence[Explanation] | None = None,
    truths: Sequence[np.ndarray] | np.ndarray | None = None,
) -> Image.Image:
    """Each answer's objects on a copy of the photo, beside its heat map if that is given.

    Args:
        truths: For each answer, its true boxes as (n, 4).
    """
    if len(answers) > MAX_PANELS:
        raise MMRefError(f"A picture holds up to {MAX_PANELS} expressions, not {len(answers)}.")
    scale = np.clip(max(photo.size), _SMALLEST_SIDE, _LARGEST_SIDE) / max(photo.size)
    shown = resized(photo, scale)
    panels = []
    for row, answer in enumerate(answers):
        why = explanations[row] if explanations else Explanation()
        masks = [found.cropped_mask for found in answer.objects if found.cropped_mask]
        marks = answer_marks(answer, None if truths is None else truths[row])
        views = [draw_boxes(draw_masks(shown, masks, scale), marks, scale)]
        if why.heat is not None:
            views.append(_heat_view(shown, why.heat, np.array(why.heat_box) * scale))
        panels.append(_panel(views, _caption(answer, why)))
    return tile(panels)


def draw_frame(frame: Image.Image, answers: Sequence[Answer]) -> Image.Image:
    """All the answers on one copy of a video's frame, each text in a colour of its own."""
    size = max(_FONT_SIZE, min(frame.size) // 36)
    masks = [found.cropped_mask for x in answers for found in x.objects if found.cropped_mask]
    picture, width = draw_masks(frame, masks, 1), size // 6
    pen = ImageDraw.Draw(picture)
    for answer, colour in zip(answers, itertools.cycle(_MASK_COLOURS)):
        text = " ".join(answer.text.split())
        for box in _boxes(answer):
            pen.rectangle(box, outline=colour, width=width)
            length = font(size).getlength(text) + 2 * width
            x, y = max(0, min(box[0], frame.width - length)), max(0, box[1] - 1.25 * size)
            pen.rectangle((x, y, x + length, y + 1.25 * size), colour)
            pen.text((x + width, y), text, _INK, font(size))
    return picture


def _heat_view(photo: Image.Image, heat: np.ndarray, box: np.ndarray) -> Image.Image:
    left, top, right, bottom = box.round().astype(int).tolist()
    levels = Image.new("F", photo.size)
    brightest = max(heat.max(), 0.5)  # What the model doubts stays dim.
    stretched = Image.fromarray((heat / brightest).astype(np.float32)).resize(
        (max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR
    )
    levels.paste(stretched, (left, top))
    stops = np.linspace(0, 1, len(_HEAT_COLOURS))
    colours = np.dstack([np.interp(np.asarray(levels), stops, part) for part in _HEAT_COLOURS.T])
    return Image.blend(photo, Image.fromarray(colours.astype(np.uint8)), 0.7)


def _caption(answer: Answer, why: Explanation) -> list[Line]:
    verdict = f"({answer.score:.2f})" if answer.box else f"({why_no_box(answer)})"
    if len(found := answer.objects) > 1:
        verdict = f"({len(found)} objects, {found[0].score:.2f} to {found[-1].score:.2f})"
    lines = [[(word, 0.0) for word in [*answer.text.split(), verdict]]]
    for name, weights in why.word_weights.items():
        label = (f"{name} {why.module_weights[name]:.2f}:", 0.0)
        lines.append([label, *zip(why.tokens, weights.tolist(), strict=True)])
    return lines


def _panel(views: list[Image.Image], lines: list[Line]) -> Image.Image:
    width = max(_SMALLEST_SIDE, sum(view.width + GAP // 2 for view in views) - GAP // 2)
    words, y = [], views[0].height + 4
    for line in lines:
        x = 0.0
        for word, weight in line:
            length = font(_FONT_SIZE).getlength(word)
            if x and x + length > width:
                x, y = 0, y + _LINE
            words.append((word, weight, x, y, length))
            x += length + _FONT_SIZE / 3
        y += _LINE
    panel = Image.new("RGB", (width, y), _PAPER)
    for column, view in enumerate(views):
        panel.paste(view, (column * (view.width + GAP // 2), 0))
    pen = ImageDraw.Draw(panel, "RGBA")
    for word, weight, x, y, length in words:
        pen.rectangle((x - 2, y, x + length + 2, y + _LINE - 3), (*_MARKER, round(255 * weight)))
        pen.text((x, y), word, _INK, font(_FONT_SIZE))
    return panel


def tile(panels: Sequence[Image.Image]) -> Image.Image:
    """The panels in a grid that is about as wide as it is high, or wider."""
    width = max(panel.width for panel in panels) + GAP
    height = max(panel.height for panel in panels) + GAP
    columns = min(len(panels), math.ceil(math.sqrt(len(panels) * height / width)))
    rows = math.ceil(len(panels) / columns)
    sheet = Image.new("RGB", (columns * width + GAP, rows * height + GAP), _PAPER)
    for index, panel in enumerate(panels):
        sheet.paste(panel, (GAP + index % columns * width, GAP + index // columns * height))
    return sheet


def check_picture_name(path: Path) -> None:
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise MMRefError(f"Cannot save a picture as {path}. End the name with .png or .jpg.")


def save_picture(picture: Image.Image, path: Path) -> None:
    check_picture_name(path)
    with staged(path) as draft:
        picture.save(draft, quality=90, comment=_SIGNATURE)


def is_drawn_by_us(path: Path) -> bool:
    """Whether `save_picture` wrote this JPEG."""
    try:
        with Image.open(path, formats=["JPEG"]) as picture:
            return picture.info.get("comment") == _SIGNATURE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
