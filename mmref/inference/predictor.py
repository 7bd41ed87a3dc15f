"""What `mmref.load` gives: photos and sentences in, boxes out. It imports no torch."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmref.core.errors import MMRefError
from mmref.core.geometry import Placement
from mmref.core.photos import PhotoLike, read_photo
from mmref.core.words import MODULES, split_words
from mmref.inference.answers import Answer, Explanation, distinct_objects
from mmref.inference.backend import Backend, Regions

MAX_EXPRESSIONS = 10_000
MAX_TOP_K = 1000
_TEXTS_AT_ONCE = 128  # Each costs a score for every candidate, so memory is bounded by this.
_PHOTOS_AT_ONCE = 8
_SHORTLIST_PER_OBJECT = 8  # Some of the best candidates are the same object again.


@dataclass(frozen=True, repr=False)
class EncodedPhoto:
    features: Any
    placement: Placement
    backend: Backend


@dataclass(frozen=True, repr=False)
class EncodedTexts:
    texts: list[str]
    unknown_words: list[list[str]]
    blocks: list[Any]
    backend: Backend


Texts = str | Iterable[str] | EncodedTexts


class Predictor:
    """A trained model. A photo is a path, bytes, a PIL image or an RGB array."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def ground(
        self, photo: PhotoLike | EncodedPhoto, texts: Texts, top_k: int = 1, min_score: float = 0.0
    ) -> list[Answer]:
        """An answer for each text, in order.

        Args:
            top_k: How many distinct objects to give, the answer's own included.
            min_score: Objects that score less are left out; the answer's box may then be None.
        """
        if not 1 <= top_k <= MAX_TOP_K:
            raise MMRefError(f"top_k must be from 1 to {MAX_TOP_K}, not {top_k}.")
        if np.isnan(min_score):
            raise MMRefError("min_score is not a number. Scores go from 0 to 1.")
        texts = self.encode_texts(texts)
        boxes, scores, _ = self.rank(
            self.encode(photo), texts, 1 if top_k == 1 else top_k * _SHORTLIST_PER_OBJECT
        )
        answers = []
        for row, text in enumerate(texts.texts):
            objects = distinct_objects(boxes[row], scores[row], top_k)
            sure = [candidate for candidate in objects if candidate.score >= min_score]
            box, score = sure[0].box if sure else None, objects[0].score if objects else 0.0
            answers.append(Answer(text, box, score, tuple(sure[1:]), (*texts.unknown_words[row],)))
        return answers

    def ground_batch(
        self, photos: Iterable[PhotoLike], texts: Texts, top_k: int = 1, min_score: float = 0.0
    ) -> Iterator[list[Answer]]:
        """The same texts on each photo in turn. Photos are read as answers are taken."""
        texts = self.encode_texts(texts)
        for batch in batches(photos, _PHOTOS_AT_ONCE):
            for photo in self.encode_batch(batch):
                yield self.ground(photo, texts, top_k, min_score)

    def encode(
        self, photo: PhotoLike | EncodedPhoto, candidates: Regions | None = None
    ) -> EncodedPhoto:
        """Do a photo's share of the work once. A two-stage model can be given its `candidates`."""
        if isinstance(photo, EncodedPhoto):
            self._check_is_ours(photo)
            return photo
        return self.encode_batch([photo], None if candidates is None else [candidates])[0]

    def encode_batch(
        self, photos: Sequence[PhotoLike], candidates: Sequence[Regions] | None = None
    ) -> list[EncodedPhoto]:
        return self.encode_fitted([self.fit(photo) for photo in photos], candidates)

    def fit(self, photo: PhotoLike) -> tuple[np.ndarray, Placement]:
        """The photo on the network's canvas. This runs no model, and can run in any thread."""
        image = read_photo(photo)
        placement = self.backend.frame.place(image.size)
        return placement.render(image), placement

    def encode_fitted(
        self,
        fitted: Sequence[tuple[np.ndarray, Placement]],
        candidates: Sequence[Regions] | None = None,
    ) -> list[EncodedPhoto]:
        if not fitted:
            return []
        canvases, placements = zip(*fitted, strict=True)
        if candidates is not None:
            if not self.backend.takes_candidates:
                raise MMRefError("This model has one stage, so it cannot be given candidates.")
            candidates = [
                Regions(placement.to_canvas(np.reshape(boxes, (-1, 4))), categories)
                for placement, (boxes, categories) in zip(placements, candidates, strict=True)
            ]
        windows = np.array([placement.window for placement in placements], np.float32)
        features = self.backend.encode_photos(canvases, windows, candidates)
        return [
            EncodedPhoto(*pair, self.backend) for pair in zip(features, placements, strict=True)
        ]

    def encode_texts(self, texts: Texts, allow_unknown: bool = False) -> EncodedTexts:
        """Do the texts' share of the work once.

        Args:
            allow_unknown: Accept a text none of whose words the model knows, as evaluation does.
        """
        if isinstance(texts, EncodedTexts):
            self._check_is_ours(texts)
            return texts
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            texts = [texts]
        texts = list(itertools.islice(texts, MAX_EXPRESSIONS + 1))
        if len(texts) > MAX_EXPRESSIONS:
            raise MMRefError(f"Too many expressions: the limit is {MAX_EXPRESSIONS:,} a call.")
        tokenizer = self.backend.tokenizer
        unknown = [tokenizer.unknown_words(text) for text in texts]
        for text, words in zip(texts, unknown, strict=True):
            if words and not allow_unknown and len(words) == len(split_words(text)):
                raise MMRefError(
                    f"The model knows none of the words in {text!r}. Use words like those it was "
                    "trained on, or fine-tune it on yours."
                )
        blocks = [
            self.backend.encode_texts(*tokenizer.encode(block))
            for block in batches(texts, _TEXTS_AT_ONCE)
        ]
        return EncodedTexts(texts, unknown, blocks, self.backend)

    def rank(self, photo: EncodedPhoto, texts: EncodedTexts, count: int) -> Sequence[np.ndarray]:
        """The best candidates as arrays: boxes (Q, k, 4), scores (Q, k) and indices (Q, k).

        k is from 1 to `count`. A negative score marks a place that holds no candidate.
        """
        blocks = [self.backend.match(photo.features, block, count) for block in texts.blocks]
        if not blocks or not blocks[0][1].size:
            nothing = np.full((len(texts.texts), 1), -1)
            return np.zeros((len(nothing), 1, 4)), nothing, nothing
        boxes, scores, picks = map(np.concatenate, zip(*blocks, strict=True))
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise MMRefError("The model gives numbers that are not finite: its training diverged.")
        return photo.placement.to_answers(boxes), scores, picks

    def explain(self, photo: PhotoLike | EncodedPhoto, texts: Texts) -> list[Explanation]:
        """Why each text got its answer: a heat map, and what else the model can tell."""
        photo, texts = self.encode(photo), self.encode_texts(texts)
        explanations = []
        for block, wordings in zip(texts.blocks, batches(texts.texts, _TEXTS_AT_ONCE), strict=True):
            reasons = self.backend.explain(photo.features, block)
            for row, text in enumerate(wordings):
                fields: dict = {name: value[row] for name, value in reasons.items()}
                tokens = tuple(self.backend.tokenizer.pieces(text))
                if "heat" in fields:
                    fields["heat_box"] = tuple(
                        photo.placement.to_photo(fields["heat_box"]).tolist()
                    )
                if "word_weights" in fields:
                    words, modules = fields["word_weights"], fields["module_weights"].tolist()
                    fields["word_weights"] = dict(
                        zip(MODULES, words[:, : len(tokens)], strict=True)
                    )
                    fields["module_weights"] = dict(zip(MODULES, modules, strict=True))
                explanations.append(Explanation(tokens=tokens, **fields))
        return explanations

    def _check_is_ours(self, encoded: EncodedPhoto | EncodedTexts) -> None:
        if encoded.backend is not self.backend:
            raise MMRefError("That was encoded by another model. Encode it again with this one.")


def batches(items: Iterable, size: int) -> Iterator[list]:
    """Lists of `size` items, the last perhaps shorter, taken only as they are needed."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
