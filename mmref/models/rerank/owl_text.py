"""OWL-ViT's text tower, asked about the sentence, each token, and each pair of tokens."""

import json
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.checkpoint import hub
from mmref.models.layers.precision import quick_copy
from mmref.models.layers.pretrained import from_folder
from mmref.models.layers.tower import Tower
from mmref.models.rerank.generation.nouns import NOUNS, plural
from mmref.models.rerank.owl_source import PARTS, OwlSource
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.structures.records import Record
from mmref.utils.subwords import Subwords
from mmref.utils.words import MAX_WORDS, Vocabulary, extend_vocabulary, pad_tokens

_MAX_TOKENS = 2 * MAX_WORDS
_REMEMBERED_PHRASES = 1_000_000  # At 1 kB each; the three RefCOCO sets have fewer.
_TOKENS_A_PASS = 96

Phrase = tuple[int, ...]
# The empty phrase and the sentence (Q, 2, C); and each token, alone and in its pair (Q, 2, T, C).
Readings = tuple[Tensor, Tensor]


def _parted(vectors: Tensor, count: int) -> Readings:
    return vectors[:, :2], vectors[:, 2:].unflatten(1, (2, count))


class TextTower(Tower):
    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.network, self.projection = detector.owlvit.text_model, detector.owlvit.text_projection

    def forward(self, tokens: Tensor, positions: Tensor, sees: Tensor, ends: Tensor) -> Tensor:
        """Unit vectors (Q, k, C) at the columns `ends` (Q, k) of `tokens` (Q, n).

        `sees` (n, n) says which columns each may look at, so that a row can hold many phrases.
        """
        states = self.network.embeddings(input_ids=tokens, position_ids=positions[None])
        barrier = torch.where(sees, 0.0, -torch.inf)[None, None]
        for layer in self.network.encoder.layers:
            states = layer(states, barrier)
        states = states.gather(1, ends[..., None].expand(-1, -1, states.shape[2]))
        return F.normalize(self.projection(self.network.final_layer_norm(states)), dim=-1)


@MODELS.register_module()
class OwlTextEncoder(TextEncoder):
    """Puts a slot for the whole sentence before the tokens, so its outputs have T + 1 columns.

    `states` are two unit vectors to compare with the image tower's cells: of the token alone, and
    of the pair that it ends. The sentence stops at the tower's 16 tokens; the rest has no such end.

    Args:
        pretrained, revision: The model on the Hub, or a local folder.
        architecture: Arguments of `OwlViTConfig`, for when nothing is pretrained.
        vocabulary: Stands in for the tokeniser then; learned from the data.
        known_words: If given, typing errors are read as these. The data's words are added.
        phrases: False reads single tokens only, for training on boxes alone.
    """

    # A trained head fits only the towers that it was trained on.
    learned_fields = ("vocabulary", "known_words", "pretrained", "revision", "architecture")

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        texts = [text for record in records for text in record.texts]
        if not (name := config.get("pretrained")):
            return {"vocabulary": extend_vocabulary(config.get("vocabulary", ()), texts, 1)}
        learned: dict = {"revision": hub.pinned_revision(name, config.get("revision"), *PARTS)}
        if "known_words" in config:
            # In a large set, the rarest words are typing errors themselves.
            known = extend_vocabulary(config["known_words"], texts, 1 + len(texts) // 5000)
            learned["known_words"] = extend_vocabulary(known, [*NOUNS, *map(plural, NOUNS)], 1)
        return learned

    def __init__(
        self,
        pretrained: str | None = None,
        revision: str | None = None,
        architecture: dict | None = None,
        vocabulary: Sequence[str] = (),
        phrases: bool = True,
        known_words: Sequence[str] = (),
    ) -> None:
        from transformers import CLIPTokenizer

        super().__init__()
        self.source, self.reads_phrases = OwlSource(pretrained, revision, architecture), phrases
        detector = self.source.load()
        if pretrained is None:
            self.tokenizer, self.start, self.end = Vocabulary(vocabulary), 0, 0
        else:
            clip = from_folder(CLIPTokenizer, self.source.folder())
            self.start, self.end = clip.bos_token_id, clip.eos_token_id
            unmarked = json.loads(clip.backend_tokenizer.to_str()) | {"post_processor": None}
            self.tokenizer = Subwords(json.dumps(unmarked), 0, _MAX_TOKENS, True, known_words)
        self.tower = TextTower(detector)
        self.tower.freeze(is_named=pretrained is not None)
        self.longest = detector.config.text_config.max_position_embeddings - 2
        self.word_channels = self.sentence_channels = detector.config.text_config.hidden_size
        self.state_channels = 2 * self.word_channels
        self.remembered: dict[Phrase, Tensor] = {}
        self._quick_towers: dict[torch.device, nn.Module] = {}

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        if self.training or self.remembers or not self.reads_phrases:
            wholes, by_token = self._recall(tokens, mask)
        elif tokens.is_cuda or torch.compiler.is_exporting():
            wholes, by_token = self._read_at_once(tokens, mask)
        else:
            wholes, by_token = self._read_by_length(tokens, mask)
        (nothing, sentence), (singles, pairs) = wholes.split(1, 1), by_token.unbind(1)
        # All states share a large part, which is that of the empty phrase.
        parts = self.tower.network.embeddings.token_embedding(tokens), singles - nothing
        words = F.layer_norm(torch.stack(parts), [self.word_channels]).sum(0)
        states = torch.cat([sentence.repeat(1, 1, 2), torch.cat([singles, pairs], 2)], 1)
        mask = torch.cat([mask[:, :1], mask], 1)
        return EncodedText(F.pad(words, (0, 0, 1, 0)), states, sentence[:, 0], mask)

    def _read_by_length(self, tokens: Tensor, mask: Tensor) -> Readings:
        """On a CPU padding costs as much as words do, so texts of like length share a pass."""
        widths = (3 * ((mask.sum(1) + 2) // 3)).clamp(max=tokens.shape[1])
        wholes = torch.zeros(len(tokens), 2, self.word_channels)
        by_token = torch.zeros(len(tokens), 2, tokens.shape[1], self.word_channels)
        for width in widths.unique().tolist():
            for rows in (widths == width).nonzero()[:, 0].split(_MAX_TOKENS // width):
                readings = self._read_at_once(tokens[rows, :width], mask[rows, :width])
                wholes[rows], by_token[rows, :, :width] = readings
        return wholes, by_token

    def _read_at_once(self, tokens: Tensor, mask: Tensor) -> Readings:
        """All phrases in one pass.

        Phrases that start alike share those columns, which are: the start mark; an end mark; the
        sentence; and then T each of a token, an end mark, the next token and an end mark.
        """
        count, device = tokens.shape[1], tokens.device
        step, marks = torch.arange(count, device=device), torch.full_like(tokens, self.end)
        lengths = mask.sum(1, keepdim=True).clamp(max=self.longest)
        along = torch.arange(torch.sym_min(count, self.longest) + 1, device=device)
        following = F.pad(tokens, (0, 1))
        sentence = following[:, along].masked_fill(along == lengths, self.end)
        columns = [marks[:, :1], sentence, tokens, marks, following[:, 1:], marks]
        row = F.pad(torch.cat(columns, 1), (1, 0), value=self.start)

        one = torch.ones_like(step)
        positions = torch.cat([0 * one[:1], one[:1], along + 1, one, 2 * one, 2 * one, 3 * one])
        # A column sees the earlier positions of its own phrase; the start mark is in them all.
        # A token and its pair count as one phrase, so no column may see an end mark but its own.
        phrase = torch.cat([-one[:1], -2 * one[:1], 0 * along - 3, step.repeat(4)])
        is_open = torch.cat([one[:1], 0 * one[:1], 0 * along + 1, one, 0 * one, one, 0 * one]) > 0
        sees = ((phrase[:, None] == phrase) | (positions == 0)) & (positions < positions[:, None])
        column = torch.arange(positions.shape[0], device=device)
        sees = (sees & is_open) | (column[:, None] == column)

        single = step + (2 + along.shape[0] + count)
        pair = torch.where(step > 0, single + (2 * count - 1), single)
        ends = [0 * lengths + 1, lengths + 2, *(x.expand_as(tokens) for x in (single, pair))]
        return _parted(self.tower(row, positions, sees, torch.cat(ends, 1)), count)

    def _recall(self, tokens: Tensor, mask: Tensor) -> Readings:
        """The same from memory, since training meets each phrase again and again."""
        phrases: list[Phrase] = []
        for row, length in zip(tokens.tolist(), mask.sum(1).tolist(), strict=True):
            singles = [(token,) for token in row[:length]]
            pairs = [singles[0], *pairwise(row[:length])]
            sentence, padding = tuple(row[:length]), [()] * (len(row) - length)
            if not self.reads_phrases:
                sentence, pairs = (), singles
            phrases += [(), sentence, *singles, *padding, *pairs, *padding]
        vectors = self.embed(phrases, tokens.device).unflatten(0, (len(tokens), -1))
        return _parted(vectors, tokens.shape[1])

    def embed_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """(n, C): each text as one query."""
        rows = zip(*self.tokenizer.encode(texts), strict=True)
        return self.embed([tuple(row[mask].tolist()) for row, mask in rows], device)

    @torch.no_grad()
    def embed(self, phrases: Sequence[Phrase], device: torch.device) -> Tensor:
        """(n, C), rounded to fp16 as they are kept."""
        if len(self.remembered) > _REMEMBERED_PHRASES:
            self.remembered.clear()
        unknown = sorted({phrase for phrase in phrases if phrase not in self.remembered}, key=len)
        # Every pass of one width has the same shape, so a phrase's last bits do not depend on
        # its companions, and a resumed run reads as an undisturbed one does.
        for width, alike in groupby(unknown, self._width):
            group, rows = list(alike), _TOKENS_A_PASS // width
            for start in range(0, len(group), rows):
                batch = group[start : start + rows]
                vectors = self._read_rows([*batch, *[()] * (rows - len(batch))], width, device)
                self.remembered.update(zip(batch, vectors.half().cpu(), strict=False))
        return torch.stack([self.remembered[phrase].float() for phrase in phrases]).to(device)

    def _width(self, phrase: Phrase) -> int:
        return min(4 * -(-(len(phrase) + 2) // 4), self.longest + 2)

    def _read_rows(self, phrases: Sequence[Phrase], width: int, device: torch.device) -> Tensor:
        marked = [[self.start, *phrase[: self.longest], self.end] for phrase in phrases]
        rows, mask = (torch.from_numpy(x).to(device) for x in pad_tokens(marked, 0))
        rows, positions = F.pad(rows, (0, width - rows.shape[1])), torch.arange(width).to(device)
        if device not in self._quick_towers:
            self._quick_towers[device] = quick_copy(self.tower, device)
        with torch.autocast(device.type, enabled=False):
            sees = positions <= positions[:, None]
            ends = mask.sum(1, keepdim=True) - 1
            return self._quick_towers[device](rows, positions, sees, ends)[:, 0]
