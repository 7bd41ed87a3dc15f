"""What the server asks of the model. All of it runs on the worker's thread."""

import base64
import hashlib
import io
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache
from PIL import Image

from mmref.apis.predictor import EncodedPhoto, Predictor
from mmref.serve.schemas import Boxes, PhotoUpload, Question
from mmref.utils.errors import MMRefError
from mmref.utils.photos import read_photo

PREVIEW_SIDE = 2048
_ENTRY_BYTES = 2**16  # Counted for each photo, so that those with no features are bounded too.


class UnknownPhotoError(MMRefError):
    pass


class _Kept(NamedTuple):
    photo: EncodedPhoto
    file: bytes  # For the mask model, which needs a sharp copy. Empty once it has had one.


class Service:
    def __init__(self, model: Predictor, kept_bytes: int) -> None:
        def size(kept: _Kept) -> int:
            return min(kept_bytes, _ENTRY_BYTES + kept.photo.nbytes + len(kept.file))

        self.model = model
        self._kept: LRUCache[str, _Kept] = LRUCache(kept_bytes, size)

    def warm_up(self) -> None:
        texts = self.model.encode_texts(["zzz"], allow_unknown=True)
        for _ in range(2):  # A GPU records its graph at the second photo.
            photo = self.model.encode(Image.linear_gradient("L"))
            self.model.ground(photo, texts)
        self.model.explain(photo, texts)

    def keep(self, upload: PhotoUpload) -> dict:
        with upload.photo.named_in_errors():
            image = read_photo(upload.photo.content)
        photo_id = hashlib.sha256(upload.photo.content).hexdigest()[:32]
        if not self._kept.get(photo_id):
            self._kept[photo_id] = _Kept(self.model.encode(image), upload.photo.content)
        reply = {"photo_id": photo_id, "width": image.width, "height": image.height}
        return reply | ({"preview": _preview(image)} if upload.preview else {})

    def ground(self, question: Question) -> list[dict]:
        texts = self.model.encode_texts(question.text)
        photo = self._photo_of(question)
        choice = question.top_k or 1, question.min_score
        answers = self.model.ground(
            photo, texts, *choice, find_all=question.find_all, masks=question.masks
        )
        if question.masks and question.photo_id:
            self._kept[question.photo_id] = _Kept(photo, b"")  # This counts the new features.
        rows = [answer.to_json(with_others=question.top_k is not None) for answer in answers]
        if question.heat:
            for row, why in zip(rows, self.model.explain(photo, texts), strict=True):
                row["heat"] = None if why.heat is None else why.heat.astype(float).round(3).tolist()
                row["heat_box"] = why.heat_box
        return rows

    def outline(self, asked: Boxes) -> list[dict | None]:
        photo = self._kept_photo(asked.photo_id, masks=True)
        masks = [found.rle for found in self.model.segment(photo, asked.boxes)]
        self._kept[asked.photo_id] = _Kept(photo, b"")
        return masks

    def _photo_of(self, question: Question) -> EncodedPhoto:
        if question.photo:
            with question.photo.named_in_errors():
                return self.model.encode(question.photo.content, masks=question.masks)
        return self._kept_photo(question.photo_id or "", question.masks)

    def _kept_photo(self, photo_id: str, masks: bool) -> EncodedPhoto:
        if not (kept := self._kept.get(photo_id)):
            raise UnknownPhotoError("No photo with that id is kept now. Send it to /photos again.")
        if masks and kept.file:
            return replace(kept.photo, mask_source=self.model.fit(kept.file, True).mask_source)
        return kept.photo


def _preview(image: Image.Image) -> str:
    file = io.BytesIO()
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    image.save(file, "JPEG", quality=95, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
