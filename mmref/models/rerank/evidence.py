"""Further opinions on the proposals, such as a second pretrained tower's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mmdet.registry import MODELS
from mmengine.model import BaseModule, ModuleList
from torch import Tensor, nn

from mmref.models.base import Features
from mmref.utils.words import Tokenizer


class EvidenceSource(BaseModule, ABC):
    """Gives `channels` numbers for each pair of an expression and a proposal on its shortlist.

    It gets the canvas as it is, and resizes and normalises it for its own tower. With a `tokenizer`
    of its own, it gets that one's tokens; otherwise the model's.
    """

    channels: int
    tokenizer: Tokenizer | None = None

    @abstractmethod
    def encode_photo(self, canvas: Tensor, boxes: Tensor) -> Features:
        """From the canvas (H, W, 3) uint8 RGB and the proposals (P, 4) in its pixels."""

    @abstractmethod
    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        """From (Q, T) inputs. Every value has Q rows."""

    @abstractmethod
    def forward(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
        """(Q, k, channels), for the rows `shortlist` (Q, k) of the proposals."""


class EvidenceSources(BaseModule):
    """Sums a list of sources into the head's width. Each starts at zero weight, so a trained model
    that gains one gives its old answers until it is trained further.
    """

    def __init__(self, configs: Sequence[dict], channels: int) -> None:
        super().__init__()
        self.sources = ModuleList(map(MODELS.build, configs))
        self.weights = nn.ModuleList(nn.Linear(x.channels, channels, False) for x in self.sources)
        for weight in self.weights.parameters():
            nn.init.zeros_(weight)
        self.tokenizers = [source.tokenizer for source in self.sources if source.tokenizer]

    def encode_photo(self, canvas: Tensor, boxes: Tensor) -> Features:
        return _joined([source.encode_photo(canvas, boxes.detach()) for source in self.sources])

    def encode_texts(self, readings: Sequence[tuple[Tensor, Tensor]]) -> Features:
        """From the tokens and mask of the model's tokeniser, then of each of `tokenizers`."""
        shared, own = readings[0], iter(readings[1:])
        return _joined(
            [x.encode_texts(*(next(own) if x.tokenizer else shared)) for x in self.sources]
        )

    def forward(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor | int:
        return sum(
            weigh(source(_own(number, photo), _own(number, texts), shortlist))
            for number, (source, weigh) in enumerate(zip(self.sources, self.weights, strict=True))
        )


def _joined(parts: list[Features]) -> Features:
    return {f"source{n}_{key}": x for n, part in enumerate(parts) for key, x in part.items()}


def _own(number: int, features: Features) -> Features:
    prefix = f"source{number}_"
    return {key.removeprefix(prefix): x for key, x in features.items() if key.startswith(prefix)}
