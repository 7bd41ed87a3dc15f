"""A tokeniser of the `tokenizers` library."""

import reprlib
import unicodedata
from collections.abc import Sequence

import numpy as np

from mmref.utils.errors import MMRefError
from mmref.utils.words import pad_tokens, split_words


class Subwords:
    """Reads the same lower-case words as `Vocabulary`, so case and punctuation never matter.

    Args:
        definition: The text of a `tokenizer.json`.
        limit: The most tokens that the encoder has positions for.
        latin_only: Words in other scripts are unknown, although their bytes have tokens.
    """

    def __init__(self, definition: str, padding: int, limit: int, latin_only: bool = False) -> None:
        import tokenizers  # Only models with a transformers encoder need it.

        self.backend = tokenizers.Tokenizer.from_str(definition)
        self.backend.no_truncation()
        self.backend.no_padding()
        self.padding, self.limit, self.latin_only = padding, limit, latin_only
        self.unknown = getattr(self.backend.model, "unk_token", None) or "<unk>"

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [self.backend.encode(" ".join(split_words(text))).ids for text in texts]
        for text, row in zip(texts, rows, strict=True):
            if len(row) > self.limit:
                raise MMRefError(
                    f"The expression {reprlib.repr(text)} has {len(row)} tokens, and this model "
                    f"reads at most {self.limit}. Shorten it."
                )
        return pad_tokens(rows, self.padding)

    def pieces(self, text: str) -> list[str]:
        return self.backend.encode(" ".join(split_words(text))).tokens

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in split_words(text) if not self._knows(word)]

    def _knows(self, word: str) -> bool:
        if self.latin_only and not any(map(str.isascii, unicodedata.normalize("NFKD", word))):
            return False
        return self.unknown not in self.backend.encode(word, add_special_tokens=False).tokens

    def describe(self) -> dict:
        return {
            "definition": self.backend.to_str(),
            "padding": self.padding,
            "limit": self.limit,
            "latin_only": self.latin_only,
        }
