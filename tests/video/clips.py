"""Clips of coloured squares whose places are known, and a model that finds them by their colour."""

import numpy as np
from scipy import ndimage

from tests.stand_in import COLOURS, StandIn

SIZE, SIDE = (192, 128), 24


def square(x, y):
    return np.array([x, y, x + SIDE, y + SIDE]).round().astype(int)


def painted(red=(), green=(), wall=None):
    frame = np.full((*SIZE[::-1], 3), 60, np.uint8)
    for colour, boxes in (("green", green), ("red", red), ("wall", [wall] if wall else [])):
        for x1, y1, x2, y2 in np.reshape(boxes, (-1, 4)).clip(0).astype(int):
            frame[y1:y2, x1:x2] = COLOURS.get(colour, (130, 130, 110))
    return frame


def crossing(count=40, rise=0, rival_speed=1.0):
    """The boxes of two squares that swap sides. With no `rise`, one covers the other wholly."""
    shares = np.linspace(-1, 1, count)
    return [
        (square(84 + 74 * t, 50 + rise * t), square(84 - 74 * t * rival_speed, 50)) for t in shares
    ]


class ColourFinder(StandIn):
    """Touching squares are one object to it. With "left", all but the leftmost score next to 0."""

    def __init__(self, finds_sets=True):
        super().__init__()
        self.groundings, self.sureness = 0, 0.9
        self.backend.finds_sets, self.backend.frame = finds_sets, type(self.backend.frame)(SIZE[0])
        self.backend.encode_photos = lambda canvases, *_: [{"canvas": x} for x in canvases]
        self.backend.match = self._match

    def _match(self, photo, texts, count):
        self.groundings += 1
        boxes, scores = (
            np.tile([1.0, 33, 9, 41], (len(texts), 8, 1)),
            np.full((len(texts), 8), -1.0),
        )
        scores[:, 0] = 0.001
        for row, words in enumerate(texts):
            colour = COLOURS["green" if "green" in words else "red"]
            is_object = np.abs(photo["canvas"] - np.array(colour)).max(2) < 100
            parts = ndimage.find_objects(ndimage.label(is_object)[0])
            found = sorted((x.start, y.start, x.stop, y.stop) for y, x in parts)
            for place, box in enumerate(found):
                boxes[row, place] = box
                scores[row, place] = 0.01 if place and "left" in words else self.sureness
        return boxes[:, :count], scores[:, :count], scores[:, :count]
