"""What the predictor needs from whatever runs a model's steps. Arrays are numpy's."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mmref.structures.geometry import Frame
from mmref.utils.words import Tokenizer


class Regions(NamedTuple):
    """Objects for a two-stage model to choose among: (K, 4) boxes and K category names."""

    boxes: np.ndarray
    categories: Sequence[str]

    @property
    def labels(self) -> np.ndarray:
        """(K,) numbers that are equal where the categories are."""
        return np.unique(self.categories, return_inverse=True)[1]


class Backend(Protocol):
    """See `Grounder` for the steps. Features are the back end's own, and only handed back to it.

    Those of a photo with no candidate are empty, and are never matched or explained.
    """

    name: str
    frame: Frame
    tokenizer: Tokenizer
    takes_candidates: bool
    finds_sets: bool
    explained_modules: Sequence[str]

    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Any]: ...

    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> Any: ...

    def match(self, photo: Any, texts: Any, count: int) -> Sequence[np.ndarray]: ...

    def explain(self, photo: Any, texts: Any) -> dict[str, np.ndarray]: ...

    def wait(self) -> None:
        """Return once the device has finished all that it was given; for timing."""


class MaskBackend(Protocol):
    """See `Masker` for the steps."""

    size: int

    def encode_photo(self, canvas: np.ndarray) -> dict[str, Any]: ...

    def segment(self, photo: dict[str, Any], boxes: np.ndarray) -> Sequence[np.ndarray]: ...
