"""One tokeniser made of several, for a model with several text towers."""

from collections.abc import Sequence

import numpy as np

from mmref.utils.subwords import Subwords
from mmref.utils.words import Tokenizer, Vocabulary


class JointTokenizer:
    """Gives tokens and masks (Q, S, T), a row for each of S `parts`. The first names the words."""

    def __init__(self, parts: Sequence[Tokenizer]) -> None:
        self.parts = parts

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        encoded = [part.encode(texts) for part in self.parts]
        width = max(tokens.shape[1] for tokens, _ in encoded)
        tokens, mask = (
            np.stack([np.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in arrays], 1)
            for arrays in zip(*encoded, strict=True)
        )
        return tokens, mask

    def pieces(self, text: str) -> list[str]:
        return self.parts[0].pieces(text)

    def unknown_words(self, text: str) -> list[str]:
        return self.parts[0].unknown_words(text)

    def describe(self) -> dict:
        return {"parts": [part.describe() for part in self.parts]}


def build_tokenizer(description: dict) -> Tokenizer:
    """The one whose `describe` gave this."""
    if "parts" in description:
        return JointTokenizer(list(map(build_tokenizer, description["parts"])))
    return (Vocabulary if "words" in description else Subwords)(**description)
