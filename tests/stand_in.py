"""A model with no weights, whose answers about one photo are known exactly."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from mmref.apis.predictor import Predictor
from mmref.structures.answers import Found
from mmref.structures.geometry import Frame
from mmref.structures.masks import CroppedMask
from mmref.utils.words import split_words

SIZE = (64, 48)
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
RED = [(4, 6, 24, 30), (40, 10, 60, 20)]  # The first has a hole.
GREEN = [(30, 30, 50, 44)]
GUESS = (1, 1, 9, 9)


def patches():
    """Two red objects, a green one and nothing blue."""
    photo = Image.new("RGB", SIZE, "white")
    for colour, boxes in (("red", RED), ("green", GREEN)):
        for box in boxes:
            photo.paste(COLOURS[colour], box)
    photo.paste("white", (10, 12, 16, 20))
    return photo


def mask_in(box):
    mask = np.zeros(SIZE[::-1], bool)
    x1, y1, x2, y2 = map(round, box)
    mask[y1:y2, x1:x2] = (np.asarray(patches()) < 255).any(2)[y1:y2, x1:x2]
    return mask


class _Backend:
    """Answers as if each photo were `patches()`, if it has their size."""

    name, frame, finds_sets = "stand-in", Frame(SIZE[0]), True
    takes_candidates, explained_modules = False, ()

    def __init__(self):
        self.tokenizer = self

    def unknown_words(self, text):
        return [word for word in split_words(text) if word in ("zebra", "zzz")]

    def pieces(self, text):
        return split_words(text)

    def encode(self, texts):
        return texts, None

    def encode_texts(self, texts, mask):
        return [set(split_words(text)) for text in texts]

    def encode_photos(self, canvases, windows, regions):
        return [{"window": window} for window in windows]

    def match(self, photo, texts, count):
        boxes, scores = [], []
        for words in texts:
            boxes.append([*RED, *GREEN, GUESS])
            red, green = "red" in words, "green" in words
            scores.append([0.9 * red, (0.4 if "one" in words else 0.8) * red, 0.7 * green, 0.01])
        order = np.argsort(-np.array(scores), stable=True)[:, :count]
        boxes = np.take_along_axis(np.array(boxes), order[..., None], 1)
        return (
            boxes + np.tile(photo["window"][:2], 2),
            np.take_along_axis(np.array(scores), order, 1),
            order,
        )

    def explain(self, photo, texts):
        return {}


class StandIn(Predictor):
    def __init__(self):
        super().__init__(_Backend(), lambda: SimpleNamespace(size=SIZE[0]))

    def segment(self, photo, boxes):
        return [Found(tuple(box), 1.0, CroppedMask.of(mask_in(box))) for box in boxes]
