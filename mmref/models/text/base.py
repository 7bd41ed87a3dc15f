"""What every text encoder offers to the heads."""

from typing import NamedTuple

from torch import Tensor, nn

from mmref.utils.words import Tokenizer


class EncodedText(NamedTuple):
    words: Tensor  # (Q, T, word_channels): each token on its own.
    states: Tensor  # (Q, T, state_channels): each token in its context.
    sentence: Tensor  # (Q, sentence_channels)
    mask: Tensor  # (Q, T): true at real tokens. Values at the others mean nothing.


class TextEncoder(nn.Module):
    """Owns its tokeniser, and maps that tokeniser's ids and mask to `EncodedText`."""

    tokenizer: Tokenizer
    word_channels: int
    state_channels: int
    sentence_channels: int
    remembers = False  # Set while the same texts are read many times.
