"""Mutual guidance within one module: Eq. 1-8 and 10."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmref.models.base import Features
from mmref.models.roi_heads.language import masked_softmax
from mmref.models.roi_heads.norms import NormaliseScale, RowNorm, unit

Elements = Literal["parts", "single", "objects"]


class Tower(nn.Module):
    """One side of Eq. 8. It gives unit vectors, so the two sides' product is their cosine.

    The first product is apart from the rest: being linear, it can come before Eq. 7's sum.
    """

    def __init__(self, in_channels: int, channels: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(in_channels, channels)
        self.rest = nn.Sequential(
            nn.LayerNorm(channels),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(channels, channels),
            nn.LayerNorm(channels),
        )

    def begin(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.first.weight)

    def finish(self, begun: Tensor) -> Tensor:
        return unit(self.rest(begun + self.first.bias))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.finish(self.begin(inputs))


class MutualAttention(nn.Module):
    """Scores regions against phrases. Every wide product is made once a region or once a phrase.

    `forward` and `attend` allow the same leading axes on all their inputs.

    Args:
        elements: What a region's elements are. Without language guidance, the "parts" of one
            object are averaged, and of several "objects" the one that fits best counts.
        visual_guided: Whether the region reweights the words (Eq. 1-4).
        language_guided: Whether the phrase reweights the elements (Eq. 5-7).
        released: Whether to normalise as the authors' code does.
        guide_channels: The width of a `View`'s guide, if it has one.
    """

    def __init__(
        self,
        elements: Elements,
        visual_channels: int,
        word_channels: int,
        channels: int,
        dropout: float,
        visual_guided: bool,
        language_guided: bool,
        released: bool = False,
        guide_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.elements = elements
        self.visual_guided, self.language_guided = visual_guided, language_guided
        self.visual_tower = Tower(visual_channels, channels, dropout)
        self.phrase_tower = Tower(word_channels, channels, dropout)
        if visual_guided:
            self.to_words = nn.Linear(guide_channels or visual_channels, word_channels)
            self.guide_norm = RowNorm(word_channels) if released else nn.Identity()
        if language_guided:
            # W1 of Eq. 5, cut into the element's columns and the phrase's.
            self.key = nn.Linear(visual_channels, channels, bias=False)
            self.query = nn.Linear(word_channels, channels)
            self.phrase_scale = NormaliseScale(word_channels) if released else nn.Identity()
            self.scorer = nn.Linear(channels, 1, bias=False)

    def encode_regions(self, elements: Tensor, present: Tensor, guide: Tensor | None) -> Features:
        """From the fields of a `View`."""
        shares = (present / present.sum(1, keepdim=True).clamp(min=1)).to(elements.dtype)
        mean = shares[:, None] @ elements  # Eq. 2
        regions = {"present": present}
        if self.visual_guided:
            regions["summary"] = unit(
                self.guide_norm(self.to_words(mean[:, 0] if guide is None else guide))
            )
        if self.language_guided:
            regions |= {"keys": self.key(elements), "values": self.visual_tower.begin(elements)}
        elif self.elements == "parts":
            regions |= {"embeddings": self.visual_tower(mean), "present": present[:, :1]}
        else:
            regions["embeddings"] = self.visual_tower(elements)
        return regions

    def encode_phrases(self, phrases: Tensor) -> Features:
        texts = {"embedding": self.phrase_tower(phrases)}
        if self.language_guided:
            texts["query"] = self.query(self.phrase_scale(phrases))
        return texts

    def match_words(
        self, summary: Tensor, words: Tensor, word_weights: Tensor, mask: Tensor
    ) -> Tensor:
        """(Q, K): the cosine of each region with the words as that region weighs them."""
        summary = summary.unsqueeze(-3)
        similarity = summary @ unit(words).mT  # Eq. 1
        weights = masked_softmax(word_weights.unsqueeze(-2) * similarity, mask.unsqueeze(-2))
        return (unit(weights @ words) * summary).sum(-1)  # Eq. 3 and 4

    def attend(self, regions: Features, texts: Features) -> Tensor:
        """(Q, K, N): how much each phrase looks at each element."""
        hidden = (regions["keys"].unsqueeze(-4) + texts["query"][..., None, None, :]).tanh_()
        logits = self.scorer(hidden)[..., 0]  # Eq. 5
        if self.elements == "single":
            return 1 + logits  # A softmax over one element would always be 1.
        return masked_softmax(logits, regions["present"].unsqueeze(-3))  # Eq. 6

    def match_phrase(self, regions: Features, texts: Features) -> Tensor:
        """(Q, K): Eq. 8."""
        if not self.language_guided:
            cosines = torch.einsum(
                "...qc,...knc->...qkn", texts["embedding"], regions["embeddings"]
            )
            return cosines.masked_fill(~regions["present"].unsqueeze(-3), -1).amax(-1)
        attended = self.attend(regions, texts).transpose(-3, -2) @ regions["values"]  # Eq. 7
        return (self.visual_tower.finish(attended) * texts["embedding"].unsqueeze(-3)).sum(-1).mT

    def forward(self, regions: Features, texts: Features) -> Tensor:
        """(Q, K): Eq. 10. A region that has no element scores 0."""
        scores = self.match_phrase(regions, texts)
        if self.visual_guided:
            words = texts["words"], texts["word_weights"], texts["mask"]
            scores = scores + self.match_words(regions["summary"], *words)
        return scores * regions["present"][..., 0].unsqueeze(-2)
