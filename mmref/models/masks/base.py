"""The contract of a mask model: two steps on tensors, which prediction and export both run."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from mmref.models.base import Features


class Masker(nn.Module, ABC):
    """Segments the object in a box. It brings its own weights, and is never trained here."""

    is_tower = True  # So a stored config keeps its `pretrained`.
    size: int  # The side of the square canvas that the photo is stretched to.

    @abstractmethod
    def encode_photo(self, canvas: Tensor) -> Features:
        """All that does not depend on the boxes, from a (size, size, 3) uint8 RGB canvas."""

    @abstractmethod
    def segment(self, photo: Features, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For `boxes` (N, 4): logits (N, h, w) that cover the canvas, and scores (N,) up to 1."""

    def costly_parts(self) -> list[nn.Module]:
        """Those that prediction may run in half precision, or with packed linear layers."""
        return []
