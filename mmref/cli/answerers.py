"""The two ways in which `mmref predict` answers. Other threads may `prepare` photos ahead."""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmref.apis.encoded import EncodedTexts, Fitted
from mmref.apis.inputs import read_pixels
from mmref.apis.predictor import KEY_FRAME_GAP, Predictor
from mmref.cli.photo_sources import Item
from mmref.structures.answers import Answer, Explanation
from mmref.utils.photos import PhotoLike, read_photo


class Answered(NamedTuple):
    photo: PhotoLike
    size: tuple[int, int]
    answers: list[Answer]
    reasons: list[Explanation] | None = None


class EachAlone:
    def __init__(self, args: argparse.Namespace, model: Predictor, texts: EncodedTexts) -> None:
        self._args, self._model, self._texts = args, model, texts

    def prepare(self, source: PhotoLike) -> tuple[Image.Image, Fitted]:
        image = read_photo(source)
        return image, self._model.fit(image, self._args.masks)

    def answer(self, item: Item, prepared: tuple[Image.Image, Fitted]) -> Answered:
        args, model, texts, (image, fitted) = self._args, self._model, self._texts, prepared
        (photo,) = model.encode_fitted([fitted])
        answers = model.ground(
            photo, texts, args.top_k or 1, args.min_score, find_all=args.all, masks=args.masks
        )
        reasons = model.explain(photo, texts) if item.picture else None
        return Answered(image, image.size, answers, reasons)


class Following:
    """Each video, and each folder of frames, is tracked afresh."""

    prepare = staticmethod(read_pixels)

    def __init__(self, args: argparse.Namespace, model: Predictor, texts: EncodedTexts) -> None:
        options = {"find_all": args.all, "masks": args.masks, "every": args.every or KEY_FRAME_GAP}
        self._start = partial(model.tracker, texts, args.min_score, **options)
        self._tracker = self._start()
        self._clip: Path | None = None

    def answer(self, item: Item, pixels: np.ndarray) -> Answered:
        number = item.heading.get("frame")
        if item.clip != self._clip or number == 0:
            self._tracker, self._clip = self._start(), item.clip
        return Answered(pixels, pixels.shape[1::-1], self._tracker.update(pixels, number))
