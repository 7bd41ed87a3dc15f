"""The text encoder of both papers."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.text.base import EncodedText
from mmref.models.text.words import WordEncoder


@MODELS.register_module()
class BiLSTMEncoder(WordEncoder):
    """Word vectors, and a bidirectional LSTM whose final states are the sentence.

    Args:
        hidden_channels: Width of each direction.
    """

    def __init__(
        self,
        embedding_channels: int = 1024,
        word_channels: int = 512,
        hidden_channels: int = 256,
        **words: Any,
    ) -> None:
        super().__init__(embedding_channels, word_channels, **words)
        self.state_channels = self.sentence_channels = 2 * hidden_channels
        self.forwards = nn.LSTM(word_channels, hidden_channels, batch_first=True)
        self.backwards = nn.LSTM(word_channels, hidden_channels, batch_first=True)

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        words = self.words(tokens)
        return EncodedText(words, *read_both_ways(self.forwards, self.backwards, words, mask), mask)


def read_both_ways(
    forwards: nn.LSTM, backwards: nn.LSTM, words: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """A BiLSTM's states (Q, T, C), and its two final states joined (Q, C).

    Reversing each text within its own length equals a packed BiLSTM, but exports to ONNX, runs on
    the fused kernels, and never waits for a GPU to report the lengths.
    """
    last = mask.sum(1, keepdim=True) - 1
    reverse = (last - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
    ahead = forwards(words)[0]
    behind = _take(backwards(_take(words, reverse))[0], reverse)
    return torch.cat([ahead, behind], -1), torch.cat([_take(ahead, last)[:, 0], behind[:, 0]], -1)


def _take(sequence: Tensor, positions: Tensor) -> Tensor:
    return sequence.gather(1, positions[..., None].expand(-1, -1, sequence.shape[2]))
