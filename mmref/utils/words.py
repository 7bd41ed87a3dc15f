"""Expressions to words, and words to token ids."""

import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from mmref.utils.errors import MMRefError

MAX_CHARACTERS = 2000
MAX_WORDS = 128  # RefCOCOg's longest expression has fewer than 50.


class _Spacing(dict[int, str]):
    """A `str.translate` table, filled on demand, that leaves words with spaces between them."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in "'\N{RIGHT SINGLE QUOTATION MARK}":
            spaced = ""  # RefCOCO spells "man's" as "mans".
        elif unicodedata.category(character)[0] not in "LMN":
            spaced = " "
        elif unicodedata.name(character, "").startswith("CJK"):
            spaced = f" {character} "  # Written without spaces, so each one is a word.
        else:
            spaced = character
        self[code] = spaced
        return spaced


_SPACING = _Spacing()
# Letters and marks that show nothing, such as variation selectors. Format characters are the rest.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def _visible(text: str) -> str:
    """Without soft hyphens, zero-width spaces and the like, which pasted text carries unseen."""
    if text.isascii():
        return text
    return "".join(x for x in _BLANK.sub("", text) if unicodedata.category(x) != "Cf")


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split()


def split_words(text: str) -> list[str]:
    """Lower-case words without punctuation. Refuses a text that has none, or too many."""
    if not isinstance(text, str):
        raise MMRefError(f"An expression must be a string, not {reprlib.repr(text)}.")
    if len(text) > MAX_CHARACTERS:
        raise _too_long(text, f"{len(text):,} characters", MAX_CHARACTERS)
    words = _words(_visible(text))
    if not words:
        raise MMRefError(
            f"The expression {text!r} has no words. Describe the object, as in 'the left cup'."
        )
    if len(words) > MAX_WORDS:
        raise _too_long(text, f"{len(words)} words", MAX_WORDS)
    return words


def _too_long(text: str, length: str, limit: int) -> MMRefError:
    return MMRefError(
        f"The expression {reprlib.repr(text)} has {length}; the limit is {limit:,}. Shorten it."
    )


def count_words(texts: Iterable[str]) -> Counter[str]:
    return Counter(word for text in texts for word in split_words(text))


def pad_tokens(rows: Sequence[Sequence[int]], padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Token ids (Q, T), padded on the right, and the (Q, T) mask of the real ones."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(mask.shape, padding, dtype=np.int64)
    tokens[mask] = np.concatenate(rows)
    return tokens, mask


class Tokenizer(Protocol):
    """What a text encoder reads expressions with."""

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Token ids (Q, T), padded on the right, and the (Q, T) mask of the real ones."""

    def pieces(self, text: str) -> list[str]:
        """What each token of `text` stands for, to show to people."""

    def unknown_words(self, text: str) -> list[str]:
        """The words of `text` that the model cannot tell from any other unknown word."""

    def describe(self) -> dict:
        """The arguments that make this tokeniser again, as JSON holds them."""


class Vocabulary:
    """A tokeniser with one id a word."""

    PADDING, UNKNOWN, FIRST_WORD = range(3)

    def __init__(self, words: Sequence[str]) -> None:
        self.ids = {word: index for index, word in enumerate(words, self.FIRST_WORD)}

    def __len__(self) -> int:
        return self.FIRST_WORD + len(self.ids)

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [[self.ids.get(word, self.UNKNOWN) for word in self.pieces(text)] for text in texts]
        return pad_tokens(rows, self.PADDING)

    def pieces(self, text: str) -> list[str]:
        words = split_words(text)
        if text == _visible(text):
            return words
        parted = [word for run in text.split() for word in self._known_reading(run)]
        return parted if 0 < len(parted) <= MAX_WORDS else words

    def _known_reading(self, run: str) -> list[str]:
        """A stored vocabulary may hold only the parts on either side of an invisible character."""
        readings = _words(_visible(run)), _words(run)
        return next((x for x in readings if all(word in self.ids for word in x)), readings[0])

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in self.pieces(text) if word not in self.ids]

    def describe(self) -> dict:
        return {"words": list(self.ids)}


def extend_vocabulary(known: Sequence[str], texts: Iterable[str], min_count: int) -> list[str]:
    """`known` in its own order, so that trained vectors keep their rows, then the new words."""
    counts = count_words(texts)
    added = {word for word, count in counts.items() if count >= min_count}.difference(known)
    return [*known, *sorted(added, key=lambda word: (-counts[word], word))]
