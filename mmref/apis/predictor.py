"""What `mmref.load` gives: photos and sentences in, boxes out. It imports no torch."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mmref.apis.encoded import EncodedPhoto, EncodedTexts, Fitted, Photos, Texts
from mmref.apis.inputs import are_at_hand, batches, numbered_photos
from mmref.apis.segmentation import MaskSource, read_boxes
from mmref.deploy.backend import Backend, MaskBackend, Regions
from mmref.structures.answers import (
    MAX_OBJECTS,
    Answer,
    Explanation,
    Found,
    choose_objects,
    distinct_objects,
)
from mmref.structures.geometry import Placement
from mmref.utils.errors import MMRefError
from mmref.utils.photos import PhotoLike, read_photo
from mmref.utils.words import split_words

if TYPE_CHECKING:
    from mmref.apis.tracking.tracker import Tracker

KEY_FRAME_GAP = 8
MAX_EXPRESSIONS = 10_000
MAX_TOP_K = 1000
_TEXTS_AT_ONCE = 128  # Each costs a score for every candidate, so memory is bounded by this.
_PHOTOS_AT_ONCE = 8
_SHORTLIST_PER_OBJECT = 8  # Some of the best candidates are the same object again.


class Predictor:
    """A trained model. A photo is a path, bytes, a PIL image or an RGB array."""

    def __init__(
        self, backend: Backend, load_masker: Callable[[], MaskBackend] | None = None
    ) -> None:
        self.backend, self.load_masker = backend, load_masker
        self._masker: MaskBackend | None = None
        self._loading = threading.Lock()
        self.reload: Callable[[], Predictor] | None = None

    def __reduce__(self) -> tuple:
        """Packed weights and runtimes' sessions cannot be pickled, so the files are read again."""
        if self.reload is None:
            raise MMRefError("Only a model from mmref.load can be pickled. Save this one first.")
        return self.reload, ()

    @property
    def masker(self) -> MaskBackend:
        """The mask model, which is loaded at its first use."""
        if self.load_masker is None:
            raise MMRefError("This predictor has no mask model. Get one from mmref.load.")
        with self._loading:
            self._masker = self._masker or self.load_masker()
            return self._masker

    def ground(
        self,
        photo: PhotoLike | EncodedPhoto,
        texts: Texts,
        top_k: int = 1,
        min_score: float | None = None,
        *,
        find_all: bool = False,
        masks: bool = False,
    ) -> list[Answer]:
        """An answer for each text, in order. A text with no known word gets no box.

        Args:
            top_k: How many distinct objects to give as `box` and `others`, meant or not.
            min_score: Leave out what scores less, and give the best guess if it scores as much.
            find_all: Give every match, even for a singular text.
            masks: Give each of the `objects` its mask.
        """
        check_choice(top_k, min_score)
        texts, finds_sets = self.encode_texts(texts), self.backend.finds_sets
        wants_many = top_k > 1 or finds_sets or find_all
        count = max(top_k * _SHORTLIST_PER_OBJECT, MAX_OBJECTS) if wants_many else 1
        photo = self.encode(photo, masks=masks)
        boxes, scores, _ = self.rank(photo, texts, count)
        answers, least = [], min_score or 0.0
        for row, text in enumerate(texts.texts):
            own = np.full_like(scores[row], -1) if text in texts.unanswerable else scores[row]
            guesses = distinct_objects(boxes[row], own, top_k)
            meant = choose_objects(boxes[row], own, finds_sets, find_all)
            objects = tuple(Found(*x) for x in meant if x.score >= least)
            sure = [guess for guess in guesses if guess.score >= least]
            has_box = sure and (objects or min_score is not None)
            box, score = sure[0].box if has_box else None, guesses[0].score if guesses else 0.0
            unknown = tuple(texts.unknown_words[row])
            others = tuple(sure[1:] if has_box or top_k == 1 else sure)
            answers.append(Answer(text, box, score, others, unknown, objects))
        return self.with_masks(photo, answers) if masks else answers

    def with_masks(self, photo: PhotoLike | EncodedPhoto, answers: list[Answer]) -> list[Answer]:
        boxes = [found.box for answer in answers for found in answer.objects]
        masks = {found.box: found.cropped_mask for found in self.segment(photo, boxes)}
        return [
            replace(x, objects=tuple(replace(y, cropped_mask=masks[y.box]) for y in x.objects))
            for x in answers
        ]

    def segment(self, photo: PhotoLike | EncodedPhoto, boxes: Any) -> list[Found]:
        """The mask of the object in each of `boxes` (N, 4), with the mask model's own score."""
        boxes = read_boxes(boxes)
        if not isinstance(photo, EncodedPhoto):
            return MaskSource(read_photo(photo), self.masker.size).segment(self.masker, boxes)
        self._check_is_ours(photo)
        if photo.mask_source is None:
            raise MMRefError("Masks need the photo itself, and this was encoded from a canvas.")
        return photo.mask_source.segment(self.masker, boxes)

    def ground_batch(
        self,
        photos: Photos,
        texts: Texts,
        top_k: int = 1,
        min_score: float | None = None,
        *,
        find_all: bool = False,
        masks: bool = False,
    ) -> Iterator[list[Answer]]:
        """The same texts on each photo in turn. Photos are read as answers are taken.

        `photos` may also be a folder, a video, a camera or a stream, as for `track`.
        A photo that cannot be read raises in its own turn, after the answers before it.
        """
        check_choice(top_k, min_score)
        texts, size = self.encode_texts(texts), _PHOTOS_AT_ONCE if are_at_hand(photos) else 1
        return (
            self.ground(photo, texts, top_k, min_score, find_all=find_all, masks=masks)
            for batch in batches(self._fit_each(photos, masks), size)
            for photo in self._encode_the_rest(batch)
        )

    def track(
        self,
        frames: Photos,
        texts: Texts,
        min_score: float | None = None,
        *,
        find_all: bool = False,
        masks: bool = False,
        every: int = KEY_FRAME_GAP,
    ) -> Iterator[list[Answer]]:
        """For each frame, the objects that each text first meant. They are left out while hidden.

        Args:
            frames: A video's path, a folder of frames or any iterable of photos; or else
                "camera:0" or a stream's address, of which only the newest frame is taken.
            find_all: Follow every match, and those that come later too.
            every: The model runs on one frame in this many, and sooner when in doubt.
        """
        tracker = self.tracker(texts, min_score, find_all=find_all, masks=masks, every=every)
        return (tracker.update(photo, number) for number, photo in numbered_photos(frames))

    def tracker(
        self,
        texts: Texts,
        min_score: float | None = None,
        *,
        find_all: bool = False,
        masks: bool = False,
        every: int = KEY_FRAME_GAP,
    ) -> "Tracker":
        """As `track`, for a program that hands over each frame itself, to `update`."""
        check_choice(1, min_score)
        if not (isinstance(every, Integral) and every >= 1):
            raise MMRefError(f"every must be a whole number of at least 1, not {every!r}.")
        try:
            from mmref.apis.tracking.tracker import Tracker
        except ModuleNotFoundError as error:
            raise MMRefError("Tracking needs: pip install scipy opencv-python-headless") from error
        return Tracker(self, self.encode_texts(texts), min_score, find_all, masks, every)

    def encode(
        self,
        photo: PhotoLike | EncodedPhoto,
        candidates: Regions | None = None,
        *,
        masks: bool = False,
    ) -> EncodedPhoto:
        """Do a photo's share of the work once. A two-stage model can be given its `candidates`.

        Args:
            masks: Prepare for masks. Without it they still work, from a rougher copy of the photo.
        """
        if isinstance(photo, EncodedPhoto):
            self._check_is_ours(photo)
            return photo
        regions = None if candidates is None else [candidates]
        return self.encode_fitted([self.fit(photo, masks)], regions)[0]

    def encode_batch(
        self, photos: Photos, candidates: Sequence[Regions] | None = None, *, masks: bool = False
    ) -> list[EncodedPhoto]:
        return self._encode_the_rest(list(self._fit_each(photos, masks)), candidates)

    def _fit_each(self, photos: Photos, masks: bool) -> Iterator[Fitted | EncodedPhoto]:
        if masks:
            _ = self.masker  # If it does not load, that is no photo's fault.
        for position, photo in numbered_photos(photos):
            try:
                fitted = (
                    self.encode(photo)
                    if isinstance(photo, EncodedPhoto)
                    else self.fit(photo, masks)
                )
            except MMRefError as error:
                raise MMRefError(f"At position {position}, counting from 0: {error}") from error
            yield fitted

    def _encode_the_rest(
        self, photos: Sequence[Fitted | EncodedPhoto], candidates: Sequence[Regions] | None = None
    ) -> list[EncodedPhoto]:
        fitted = [photo for photo in photos if not isinstance(photo, EncodedPhoto)]
        if candidates is not None and not len(candidates) == len(fitted) == len(photos):
            raise MMRefError("Give one set of candidates a photo, and no photo that is encoded.")
        encoded = iter(self.encode_fitted(fitted, candidates))
        return [photo if isinstance(photo, EncodedPhoto) else next(encoded) for photo in photos]

    def fit(self, photo: PhotoLike, masks: bool = False) -> Fitted:
        """The photo on the network's canvas. This runs no model, and can run in any thread."""
        image = read_photo(photo)
        placement = self.backend.frame.place(image.size)
        source = MaskSource(image, self.masker.size if masks else None)
        return Fitted(placement.render(image), placement, source)

    def encode_fitted(
        self,
        fitted: Sequence[Fitted | tuple[np.ndarray, Placement]],
        candidates: Sequence[Regions] | None = None,
    ) -> list[EncodedPhoto]:
        if not fitted:
            return []
        canvases, placements, sources = zip(*(Fitted(*x) for x in fitted), strict=True)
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
            EncodedPhoto(own, placement, self.backend, source)
            for own, placement, source in zip(features, placements, sources, strict=True)
        ]

    def encode_texts(self, texts: Texts, allow_unknown: bool = False) -> EncodedTexts:
        """Do the texts' share of the work once. Refuses them if none has a known word.

        Args:
            allow_unknown: Guess a box even for a text with no known word, as evaluation does.
        """
        if isinstance(texts, EncodedTexts):
            self._check_is_ours(texts)
            return texts
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            texts = [texts]
        texts = list(itertools.islice(texts, MAX_EXPRESSIONS + 1))
        if len(texts) > MAX_EXPRESSIONS:
            raise MMRefError(f"Too many expressions: the limit is {MAX_EXPRESSIONS:,} a call.")
        tokenizer = self.backend.tokenizer
        unknown = [tokenizer.unknown_words(text) for text in texts]
        unanswerable = frozenset(
            text
            for text, words in zip(texts, unknown, strict=True)
            if words and not allow_unknown and len(words) == len(split_words(text))
        )
        if unanswerable and unanswerable.issuperset(texts):
            raise no_known_word(texts[0])
        blocks = [
            self.backend.encode_texts(*tokenizer.encode(block))
            for block in batches(texts, _TEXTS_AT_ONCE)
        ]
        return EncodedTexts(texts, unknown, blocks, self.backend, unanswerable)

    def rank(self, photo: EncodedPhoto, texts: EncodedTexts, count: int) -> Sequence[np.ndarray]:
        """The best candidates as arrays: boxes (Q, k, 4), scores (Q, k) and indices (Q, k).

        k is from 1 to `count`. A negative score marks a place that holds no candidate.
        """
        if not (photo.features and texts.blocks):
            nothing = np.full((len(texts.texts), 1), -1)
            return np.zeros((len(nothing), 1, 4)), nothing, nothing
        blocks = [self.backend.match(photo.features, block, count) for block in texts.blocks]
        boxes, scores, picks = map(np.concatenate, zip(*blocks, strict=True))
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise MMRefError("The model gives numbers that are not finite: its training diverged.")
        return photo.placement.to_answers(boxes), scores, picks

    def explain(self, photo: PhotoLike | EncodedPhoto, texts: Texts) -> list[Explanation]:
        """Why each text got its answer: a heat map, and what else the model can tell."""
        photo, texts = self.encode(photo), self.encode_texts(texts)
        explanations, modules = [], self.backend.explained_modules
        for block, wordings in zip(texts.blocks, batches(texts.texts, _TEXTS_AT_ONCE), strict=True):
            reasons = self.backend.explain(photo.features, block) if photo.features else {}
            for row, text in enumerate(wordings):
                known = {} if text in texts.unanswerable else reasons
                fields: dict = {name: value[row] for name, value in known.items()}
                tokens = tuple(self.backend.tokenizer.pieces(text))
                if "heat" in fields:
                    fields["heat_box"] = tuple(
                        photo.placement.to_photo(fields["heat_box"]).tolist()
                    )
                if "word_weights" in fields:
                    weights = fields["word_weights"][:, : len(tokens)]
                    fields["word_weights"] = dict(zip(modules, weights, strict=True))
                if "module_weights" in fields:
                    weights = fields["module_weights"].tolist()
                    fields["module_weights"] = dict(zip(modules, weights, strict=True))
                explanations.append(Explanation(tokens=tokens, **fields))
        return explanations

    def _check_is_ours(self, encoded: EncodedPhoto | EncodedTexts) -> None:
        if encoded.backend is not self.backend:
            raise MMRefError("That was encoded by another model. Encode it again with this one.")


def check_choice(top_k: int, min_score: float | None) -> None:
    if not (isinstance(top_k, Integral) and 1 <= top_k <= MAX_TOP_K):
        raise MMRefError(f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {top_k!r}.")
    if min_score is not None and (not isinstance(min_score, Real) or np.isnan(min_score)):
        raise MMRefError(f"min_score is not a number: {min_score!r}. Scores go from 0 to 1.")


def no_known_word(text: str) -> MMRefError:
    return MMRefError(
        f"The model knows none of the words in {text!r}. Use words like those it was trained on, "
        "or fine-tune it on yours."
    )
