"""Runs sentences over the whole folder, and saves the answers as labels that await review."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from mmref.apis.predictor import EncodedTexts, Predictor, no_known_word
from mmref.datasets.writers.editing import Label, Target, wording
from mmref.datasets.writers.labelled import categories_of, doubt_about, if_there
from mmref.serve.label_checks import checked
from mmref.serve.label_store import LabelStore, Photos, StaleError
from mmref.serve.limits import STOPPING, BusyError
from mmref.serve.schemas import Sentences
from mmref.serve.worker import Worker
from mmref.structures.answers import Answer
from mmref.utils.errors import MMRefError
from mmref.utils.photos import photo_size

Result = TypeVar("Result")

_SAVE_EVERY_SECONDS = 2
_GUESSES = 5


class Prelabelling:
    """A photo keeps the label that it has for a sentence, so a stopped run can be repeated."""

    def __init__(self, model: Predictor, worker: Worker, store: LabelStore) -> None:
        self._model, self._worker, self.store = model, worker, store
        self._stop, self._thread = threading.Event(), threading.Thread()
        self._progress: dict = {}

    @property
    def progress(self) -> dict:
        return {**self._progress, "running": self._thread.is_alive()}

    def start(self, asked: Sentences) -> None:
        """Call it on the model's thread."""
        if self._thread.is_alive():
            raise MMRefError("Other sentences are still running. Stop them first.")
        texts = self._model.encode_texts(categories_of(asked.text))
        if texts.unanswerable:  # Their labels would call the thing absent.
            raise no_known_word(min(texts.unanswerable))
        if asked.masks:
            _ = self._model.masker  # If it does not load, that is no photo's fault.
        photos = self.store.photos()
        self._progress = {"done": 0, "total": len(photos), "failed": 0, "problem": ""}
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, args=(photos, texts, asked))
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self, photos: list[str], texts: EncodedTexts, asked: Sentences) -> None:
        unsaved: dict[str, list[Label]] = {}
        wanted, saved_at = set(map(wording, texts.texts)), time.monotonic()

        def answer(photo: str) -> list[Label]:
            labels = self.store.read([photo])[photo]
            if wanted <= {wording(label.text) for label in labels}:
                return []
            return self._worker.submit(partial(self._labels, photo, texts, asked)).result()

        def add(old: Photos) -> Photos:
            said = {photo: {wording(label.text) for label in old[photo]} for photo in old}
            return {
                photo: [*old[photo], *(x for x in new if wording(x.text) not in said[photo])]
                for photo, new in unsaved.items()
            }

        try:
            for photo in photos:
                if self._stop.is_set():
                    break
                try:
                    unsaved[photo] = self._patiently(partial(answer, photo))
                except MMRefError as error:
                    self._progress |= {
                        "failed": self._progress["failed"] + 1,
                        "problem": str(error),
                    }
                self._progress["done"] += 1
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    self._patiently(partial(self.store.update, unsaved, add))
                    unsaved.clear()
                    saved_at = time.monotonic()
            self._patiently(partial(self.store.update, unsaved, add))
        except BusyError:  # It was stopped while it waited.
            return

    def _patiently(self, job: Callable[[], Result]) -> Result:
        while True:
            try:
                return job()
            except (BusyError, StaleError):
                if self._stop.wait(0.5):
                    raise BusyError(STOPPING) from None

    def _labels(self, photo: str, texts: EncodedTexts, asked: Sentences) -> list[Label]:
        path = self.store.folder.path(photo)
        options = {"find_all": asked.find_all, "masks": asked.masks}
        answers = self._model.ground(path, texts, _GUESSES, **options)
        return checked([_as_label(if_there(answer)) for answer in answers], photo_size(path))


def _as_label(answer: Answer) -> Label:
    targets = {}
    for found in answer.objects:
        x1, y1, x2, y2 = map(round, found.box)
        box = (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else found.box
        targets[box] = Target(box, json.dumps(found.rle) if found.cropped_mask else "")
    return Label(
        f"m{secrets.token_hex(6)}", answer.text, tuple(targets.values()), doubt_about(answer)
    )
