"""A tokeniser of the `tokenizers` library."""

import reprlib
import unicodedata
from collections.abc import Sequence

import numpy as np

from mmref.utils.errors import MMRefError
from mmref.utils.spelling import slips
from mmref.utils.words import pad_tokens, split_words

_MENDED_LENGTHS = range(4, 20)
_FOREIGN_ARTICLES = {
    *("el", "la", "los", "las", "un", "una", "le", "les", "une", "il", "lo", "gli", "os", "um"),
    *("uma", "der", "die", "das", "den", "ein", "eine", "de", "het", "een"),
}


class Subwords:
    """Reads the same lower-case words as `Vocabulary`, so case and punctuation never matter.

    Args:
        definition: The text of a `tokenizer.json`.
        limit: The most tokens that the encoder has positions for.
        latin_only: Words in other scripts are unknown, although their bytes have tokens.
        known_words: The commonest first. A word that is none of these, and has no token of its
            own, is read as the one that it is a slip of the fingers for.
    """

    def __init__(
        self,
        definition: str,
        padding: int,
        limit: int,
        latin_only: bool = False,
        known_words: Sequence[str] = (),
    ) -> None:
        import tokenizers  # Only models with a transformers encoder need it.

        self.backend = tokenizers.Tokenizer.from_str(definition)
        self.backend.no_truncation()
        self.backend.no_padding()
        self.padding, self.limit, self.latin_only = padding, limit, latin_only
        self.unknown = getattr(self.backend.model, "unk_token", None) or "<unk>"
        self.ranks = {word: rank for rank, word in enumerate(known_words)}

    def _spelt(self, text: str) -> str:
        return " ".join(map(self._mended, split_words(text)))

    def _mended(self, word: str) -> str:
        if not self.ranks or word in self.ranks or len(word) not in _MENDED_LENGTHS:
            return word
        if len(self.backend.encode(word, add_special_tokens=False)) > 1:
            for meant in slips(word):
                if known := meant & self.ranks.keys():
                    return min(known, key=self.ranks.__getitem__)
        return word

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [self.backend.encode(self._spelt(text)).ids for text in texts]
        for text, row in zip(texts, rows, strict=True):
            if len(row) > self.limit:
                raise MMRefError(
                    f"The expression {reprlib.repr(text)} has {len(row)} tokens, and this model "
                    f"reads at most {self.limit}. Shorten it."
                )
        return pad_tokens(rows, self.padding)

    def pieces(self, text: str) -> list[str]:
        return self.backend.encode(self._spelt(text)).tokens

    def unknown_words(self, text: str) -> list[str]:
        words = split_words(text)
        if self.ranks and len(words) > 1 and words[0] in _FOREIGN_ARTICLES:
            # Any word has tokens, and the tower would answer "la cuchara" with some large thing.
            return [words[0], *(word for word in words[1:] if word not in self.ranks)]
        return [word for word in words if not self._knows(word)]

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
            "known_words": list(self.ranks),
        }
