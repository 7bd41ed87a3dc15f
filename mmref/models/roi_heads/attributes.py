"""The subject module's side task: naming the attributes that expressions give an object."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmref.structures.records import Record
from mmref.utils.words import split_words


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What follows one of these describes another object.
_RELATIONS = _words(
    "above against at behind below beneath beside between by closest from holding near nearest "
    "next of on over to under"
)
_NOT_ATTRIBUTES = _words(
    "a an and are has her his in is it its one that the their this up very wearing which who with "
    "back background bottom bottommost center centre corner far farthest foreground front furthest "
    "left leftmost lower middle most right rightmost side top topmost upper "
    "first second third fourth last 1st 2nd 3rd 4th"
)


def _describing_words(text: str) -> set[str]:
    return set(takewhile(lambda word: word not in _RELATIONS, split_words(text))) - _NOT_ATTRIBUTES


def count_attributes(records: Sequence[Record], limit: int) -> dict[str, int]:
    """The commonest words that describe an object without naming its category or its place."""
    categories = {name.casefold() for record in records for name in record.categories}
    counts = Counter(
        word
        for record in records
        for text in record.texts
        for word in _describing_words(text) - categories
    )
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


class AttributeClassifier(nn.Linear):
    """Rare words weigh more: 1 / sqrt(count), stretched to run from 1 to 10."""

    word_weights: Tensor

    def __init__(self, channels: int, words: Sequence[str], counts: Sequence[int]) -> None:
        super().__init__(channels, len(words))
        self.columns: Mapping[str, int] = {word: column for column, word in enumerate(words)}
        rarity = torch.tensor(counts, dtype=torch.float32).rsqrt()
        rarity -= rarity.min()
        weights = 1 + 9 * rarity / rarity.max().clamp(min=1e-12)
        self.register_buffer("word_weights", weights, persistent=False)

    def loss(self, features: Tensor, texts: Sequence[str], targets: Tensor) -> Tensor:
        """Summed over the expressions whose object is given an attribute by any of its own.

        Args:
            features: (K, C) of all regions.
            targets: (Q,) the region that each of `texts` refers to.
        """
        named = [
            target * self.out_features + self.columns[word]
            for text, target in zip(texts, targets.tolist(), strict=True)
            for word in _describing_words(text) & self.columns.keys()
        ]
        logits = self(features).float()
        labels = torch.zeros_like(logits)
        labels.view(-1)[named] = 1
        losses = F.binary_cross_entropy_with_logits(
            logits, labels, self.word_weights, reduction="none"
        )
        return (losses.mean(1) * labels.amax(1))[targets].sum()
