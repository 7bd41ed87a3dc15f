"""A head that lives outside mmref. docs/extending.md walks through it."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models import CorrelationHead
from mmref.models.base import Features
from mmref.models.text.base import EncodedText


@MODELS.register_module()
class SideHead(CorrelationHead):
    """RCCF's head, where a cell also gains or loses by the rivals on each side of it.

    A filter sees one cell at a time, but "the leftmost circle" is about all the other circles.
    """

    def __init__(self, channels: int, text_channels: int, **rest: Any) -> None:
        super().__init__(channels=channels, text_channels=text_channels, **rest)
        self.to_rival = nn.Linear(text_channels, channels)
        self.to_sides = nn.Linear(text_channels, 4)

    def encode_texts(self, text: EncodedText) -> Features:
        own = {"rival": self.to_rival(text.sentence), "sides": self.to_sides(text.sentence)}
        return super().encode_texts(text) | own

    def score(self, photo: Features, texts: Features) -> Tensor:
        rivals = torch.einsum("qc,hwc->qhw", texts["rival"], photo["level0"]).float()
        rivals = (rivals - 4).sigmoid() * photo["inside"]
        left, right, above, below = texts["sides"][..., None].unbind(1)
        across = _weigh_sides(rivals.amax(1), left, right)
        down = _weigh_sides(rivals.amax(2), above, below)
        return super().score(photo, texts) + (down[:, :, None] + across[:, None]).flatten(1)


def _weigh_sides(rivals: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """(Q, n): whether rivals lie before and after each place along an axis, weighted."""
    passed = rivals.cumsum(1)
    return before * (passed - rivals).tanh() + after * (passed[:, -1:] - passed).tanh()
