"""Photos and texts on their way through a predictor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mmref.apis.segmentation import MaskSource
from mmref.deploy.backend import Backend
from mmref.structures.geometry import Placement
from mmref.utils.errors import MMRefError
from mmref.utils.photos import PhotoLike


class _Encoded:
    def __reduce__(self) -> NoReturn:
        raise MMRefError("What a model encoded stays in its process. Send the photo or the texts.")


@dataclass(frozen=True, repr=False)
class EncodedPhoto(_Encoded):
    features: Any
    placement: Placement
    backend: Backend
    mask_source: MaskSource | None = None

    @property
    def nbytes(self) -> int:
        """The memory that it holds, which grows once, when it first gives a mask."""
        features = sum(value.nbytes for value in self.features.values())
        return features + (self.mask_source.nbytes if self.mask_source else 0)


@dataclass(frozen=True, repr=False)
class EncodedTexts(_Encoded):
    texts: list[str]
    unknown_words: list[list[str]]
    blocks: list[Any]
    backend: Backend
    unanswerable: frozenset[str] = frozenset()  # The texts with no known word, which get no box.


Texts = str | Iterable[str] | EncodedTexts
Photos = PhotoLike | EncodedPhoto | Iterable[PhotoLike | EncodedPhoto]


class Fitted(NamedTuple):
    canvas: np.ndarray
    placement: Placement
    mask_source: MaskSource | None = None
