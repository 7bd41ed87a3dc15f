"""A small decoder in which an expression's k candidates read its words and look at each other."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.base import Features
from mmref.models.boxes import sizes_of
from mmref.models.rerank.geometry import (
    BOX_CHANNELS,
    PAIR_CHANNELS,
    describe_boxes,
    describe_pairs,
    lie_towards,
)
from mmref.models.text.base import EncodedText
from mmref.models.text.bilstm import read_both_ways

_PAIR_WIDTH = 24
_RANKS = 5


def _silent(in_channels: int, out_channels: int) -> nn.Linear:
    """Starts at zero, so that an input which training on boxes alone lacks joins in smoothly."""
    layer = nn.Linear(in_channels, out_channels, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _mlp(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    layers = nn.Linear(in_channels, hidden_channels), nn.Linear(hidden_channels, out_channels)
    return nn.Sequential(layers[0], nn.ReLU(inplace=True), layers[1])


def _by_head(values: Tensor, heads: int) -> Tensor:
    """(Q, n, heads * C) to (Q, heads, n, C)."""
    return values.unflatten(2, (heads, -1)).transpose(1, 2)


class ReadWords(nn.Module):
    """Attention from candidates to words, which also gathers the stage's evidence for them."""

    def __init__(self, channels: int, heads: int, evidence_channels: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = (
            nn.Linear(channels, channels),
            nn.Linear(channels, 2 * channels),
        )
        self.output = nn.Linear(channels, channels)
        self.steer = _silent(evidence_channels, heads)
        self.weigh = _silent(heads * evidence_channels, channels)

    def forward(self, candidates: Tensor, words: Tensor, mask: Tensor, evidence: Tensor) -> Tensor:
        query = _by_head(self.query(candidates), self.heads)
        key, value = _by_head(self.key_value(words), self.heads).chunk(2, -1)
        logits = query @ key.mT / query.shape[-1] ** 0.5 + self.steer(evidence).permute(0, 3, 1, 2)
        attention = logits.masked_fill(~mask[:, None, None], -torch.inf).softmax(-1)
        read = (attention @ value).transpose(1, 2).flatten(2)
        return self.output(read) + self.weigh((attention.transpose(1, 2) @ evidence).flatten(2))


class CompareCandidates(nn.Module):
    """Attention among candidates that sees how each pair is placed.

    Its gates are sigmoids: unlike a softmax, they can count, as "second from the left" needs.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads, self.width = heads, channels // heads
        self.project = nn.Linear(channels, 3 * channels + heads * _PAIR_WIDTH)
        self.output = nn.Linear(channels + heads * _PAIR_WIDTH, channels)

    def forward(self, candidates: Tensor, pairs: Tensor) -> Tensor:
        parts = _by_head(self.project(candidates), self.heads)
        query, key, value, where = parts.split([self.width] * 3 + [_PAIR_WIDTH], -1)
        by_place = (where.transpose(1, 2) @ pairs.mT).transpose(1, 2)
        gates = torch.sigmoid((query @ key.mT + by_place) / self.width**0.5 - 2)
        seen = [(gates @ value).transpose(1, 2), gates.transpose(1, 2) @ pairs]
        return self.output(torch.cat(seen, -1).flatten(2))


class CountRivals(nn.Module):
    """How many candidates of the wanted kind lie on each side, against how many the text asks for.

    Attention can learn this too, but only slowly.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm, self.is_wanted = nn.LayerNorm(channels), nn.Linear(channels, heads)
        self.asks = nn.Linear(channels, heads * 4 * _RANKS)
        self.output = nn.Linear(heads, channels)

    def forward(self, candidates: Tensor, sentence: Tensor, sides: Tensor) -> Tensor:
        wanted = self.is_wanted(self.norm(candidates)).sigmoid()
        counts = (sides @ wanted[:, None]).mT[..., None]  # (Q, k, heads, 4, 1)
        is_rank = (1 - (counts - torch.arange(_RANKS, device=counts.device)).abs()).relu()
        asked = self.asks(sentence).unflatten(1, (-1, 4 * _RANKS))[:, None]
        return self.output((is_rank.flatten(3) * asked).sum(3) * wanted)


class DecoderLayer(nn.Module):
    def __init__(self, channels: int, heads: int, evidence_channels: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(3))
        self.read = ReadWords(channels, heads, evidence_channels)
        self.compare = CompareCandidates(channels, heads)
        self.think = _mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor, pairs: Tensor, texts: Features, evidence: Tensor) -> Tensor:
        x = x + self.read(self.norms[0](x), texts["words"], texts["mask"], evidence)
        x = x + self.compare(self.norms[1](x), pairs)
        return x + self.think(self.norms[2](x))


@MODELS.register_module()
class RerankHead(nn.Module):
    """Scores each candidate from its look, its place, the stage's guess and the others.

    Args:
        appearance_channels, evidence_channels: The stage's.
        word_channels: The text encoder's.
        dropout: On the words, and with `appearance_dropout` on the looks: those two are what a
            small data set is memorised by. `word_dropout` hides words, but not their evidence.
        refines: Also correct the boxes and judge them, which a frozen stage cannot learn to do.
        counts: Count rivals before the last layer, for data with many ordinals.
        weighs_prior: Let each text say how far the stage's own ranking counts. It counts in full
            at first, so the head has only to learn what to add to it.
    """

    def __init__(
        self,
        appearance_channels: int,
        evidence_channels: int,
        word_channels: int,
        channels: int = 128,
        layers: int = 2,
        heads: int = 4,
        dropout: float = 0.0,
        appearance_dropout: float | None = None,
        word_dropout: float = 0.0,
        refines: bool = False,
        counts: bool = False,
        weighs_prior: bool = False,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.dropout, self.word_dropout = nn.Dropout(dropout), word_dropout
        self.blur = nn.Dropout(dropout if appearance_dropout is None else appearance_dropout)
        self.see = _silent(appearance_channels, channels)
        self.place = _mlp(BOX_CHANNELS + 1, channels, channels)
        self.pair = _mlp(PAIR_CHANNELS, _PAIR_WIDTH, _PAIR_WIDTH)
        self.embed = nn.Linear(word_channels, channels)
        self.forwards = nn.LSTM(channels, channels // 2, batch_first=True)
        self.backwards = nn.LSTM(channels, channels // 2, batch_first=True)
        self.guess = _silent(2 + 2 * evidence_channels, channels)
        self.layers = nn.ModuleList(
            DecoderLayer(channels, heads, evidence_channels) for _ in range(layers)
        )
        self.judge = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 1))
        self.trust = nn.Parameter(torch.zeros(()))  # In the stage's own ranking.
        self.refine = (
            nn.Sequential(nn.LayerNorm(channels), _silent(channels, 5)) if refines else None
        )
        self.count = CountRivals(channels, heads) if counts else None
        self.weigh_prior = _silent(channels, 1) if weighs_prior else None

    def encode_photo(self, photo: Features, window: Tensor) -> Features:
        """The proposals' `layout` (P, 4) in fractions of the photo, and `tokens` (P, C).

        If it refines, also better `boxes`, and `fit` (P,): the logit of each being an object's.
        """
        corner, size = window[:2], window[2:] - window[:2]
        layout = ((photo["boxes"] - corner.repeat(2)) / size.repeat(2)).clamp(0, 1)
        sureness = (photo["objectness"][:, None].clamp(min=-8) + 3) / 2
        tokens = self.place(torch.cat([describe_boxes(layout), sureness], 1))
        tokens = tokens + self.see(self.blur(photo["appearance"]))
        if self.refine is None:
            return {"layout": layout, "tokens": tokens}
        moves, fit = self.refine(tokens).float().split([4, 1], 1)
        boxes = photo["boxes"] + 0.05 * moves * sizes_of(photo["boxes"]).repeat(1, 2)
        return {"layout": layout, "tokens": tokens, "boxes": boxes, "fit": fit[:, 0]}

    def encode_texts(self, text: EncodedText) -> Features:
        words = text.words
        if self.training and self.word_dropout:
            words = words * (torch.rand_like(words[..., :1]) > self.word_dropout)
        words = self.dropout(self.embed(words))
        states, sentence = read_both_ways(self.forwards, self.backwards, words, text.mask)
        return {
            "words": F.layer_norm(words + states, words.shape[2:]),
            "sentence": sentence,
            "mask": text.mask,
        }

    def forward(self, listed: Features, texts: Features) -> tuple[Tensor, Tensor]:
        """(Q, k) logits, against zero for "none of them"; and the candidates' states (Q, k, C).

        Args:
            listed: Each expression's `tokens`, `layout`, `prior` and `evidence`, all (Q, k, ...).
        """
        prior, evidence = listed["prior"].clamp(min=-12), listed["evidence"]
        lead = prior - prior.amax(1, keepdim=True)
        shares = texts["mask"] / texts["mask"].sum(1, keepdim=True)
        overall = (evidence * shares[:, None, :, None]).sum(2)
        guesses = torch.cat([torch.stack([prior / 4, lead], -1), evidence[:, :, 0], overall], -1)
        x = listed["tokens"] + texts["sentence"][:, None] + self.guess(guesses)
        pairs = self.pair(describe_pairs(listed["layout"]))
        for layer in self.layers:
            if self.count is not None and layer is self.layers[-1]:
                x = x + self.count(x, texts["sentence"], lie_towards(listed["layout"]))
            x = layer(x, pairs, texts, evidence)
        trust = self.trust
        if self.weigh_prior is not None:
            trust = trust + 2 * self.weigh_prior(texts["sentence"]).float().sigmoid()
        return self.judge(x)[..., 0].float() + trust * lead, x
