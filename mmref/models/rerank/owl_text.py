"""OWL-ViT's text tower, asked about the sentence and about each token on its own."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor

from mmref.core.records import Record
from mmref.core.subwords import Subwords
from mmref.core.words import MAX_CHARACTERS, Vocabulary, extend_vocabulary, pad_tokens
from mmref.models.layers.tower import Tower
from mmref.models.rerank.owl_tower import fetch, load_owlvit
from mmref.models.text.base import EncodedText, TextEncoder

_REMEMBERED_SENTENCES = 400_000  # At 1 kB each; the three RefCOCO sets have fewer.


class TextTower(Tower):
    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.network, self.projection = detector.owlvit.text_model, detector.owlvit.text_projection

    def forward(self, tokens: Tensor, last: Tensor) -> Tensor:
        """Unit vectors (n, C) at the positions `last`. It is causal, so padding needs no mask."""
        states = self.network(input_ids=tokens).last_hidden_state
        ends = states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]
        return F.normalize(self.projection(ends), dim=-1)


@MODELS.register_module()
class OwlTextEncoder(TextEncoder):
    """`sentence` reads the tower's 16 tokens; `words` and `states` cover a text of any length.

    `states` are unit vectors to compare with the image tower's cells.

    Args:
        pretrained, revision: The model on the Hub, or a local folder.
        architecture: Arguments of `OwlViTConfig`, for when nothing is pretrained.
        vocabulary: Stands in for the tokeniser then; learned from the data.
        sentences: False leaves `sentence` at zero, for training on boxes alone.
    """

    # A trained head fits only the towers that it was trained on.
    learned_fields = ("vocabulary", "pretrained", "revision", "architecture")

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        texts = (text for record in records for text in record.texts)
        known = config.get("vocabulary", ())
        return (
            {} if config.get("pretrained") else {"vocabulary": extend_vocabulary(known, texts, 1)}
        )

    def __init__(
        self,
        pretrained: str | None = None,
        revision: str | None = None,
        architecture: dict | None = None,
        vocabulary: Sequence[str] = (),
        sentences: bool = True,
    ) -> None:
        super().__init__()
        detector = load_owlvit(pretrained, revision, architecture)
        self.name, self.reads_sentences = pretrained and f"{pretrained}@{revision}", sentences
        # The image side takes its half from here; in a list, it is not a part of this module.
        self.detector = [detector]
        self.tower = TextTower(detector)
        self.tower.freeze(is_named=pretrained is not None)
        self.positions = detector.config.text_config.max_position_embeddings
        self.word_channels = detector.config.text_config.hidden_size
        self.state_channels = self.sentence_channels = self.word_channels
        self.remembered: dict[tuple[int, ...], Tensor] = {}
        if pretrained is None:
            self.tokenizer, self.start, self.end = Vocabulary(vocabulary), 0, 0
        else:
            from transformers import CLIPTokenizer

            clip = fetch(CLIPTokenizer, pretrained, revision)
            self.start, self.end = clip.bos_token_id, clip.eos_token_id
            definition = clip.backend_tokenizer.to_str()
            self.tokenizer = Subwords(definition, 0, MAX_CHARACTERS, latin_only=True)

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        ends = [torch.full_like(tokens, self.start), tokens, torch.full_like(tokens, self.end)]
        alone = torch.stack(ends, -1).flatten(0, 1)
        states = self._embed(alone, torch.full_like(alone[:, 0], 2), True).unflatten(
            0, tokens.shape
        )
        sentence = self.embed_sentences(tokens, mask) if self.reads_sentences else 0 * states[:, 0]
        # All states share a large part, which is that of the first token, the start mark.
        parts = self.tower.network.embeddings.token_embedding(tokens), states - states[:, :1]
        words = F.layer_norm(torch.stack(parts), [self.word_channels]).sum(0)
        return EncodedText(words, states, sentence, mask)

    def embed_sentences(self, tokens: Tensor, mask: Tensor) -> Tensor:
        tokens = tokens[:, : self.positions]
        last = (mask.sum(1) - 1).clamp(max=self.positions - 1)
        is_last = torch.arange(tokens.shape[1], device=tokens.device) == last[:, None]
        may_keep = self.training and len(self.remembered) < _REMEMBERED_SENTENCES
        return self._embed(tokens.masked_fill(is_last, self.end), last, may_keep)

    def _embed(self, tokens: Tensor, last: Tensor, remember: bool) -> Tensor:
        """The frozen tower's answers, each computed once, and rounded to fp16 if kept or not."""
        if torch.compiler.is_exporting():
            return self.tower(tokens, last)
        keys = [
            tuple(row[: end + 1]) for row, end in zip(tokens.tolist(), last.tolist(), strict=True)
        ]
        fresh = self.remembered if remember else {}
        unknown = sorted(
            (key for key in dict.fromkeys(keys) if key not in self.remembered), key=len
        )
        # Each pass reads all the weights, so texts of about the same length share one.
        for _, alike in groupby(unknown, lambda key: -(-len(key) // 4)):
            group = list(alike)
            rows, mask = (torch.from_numpy(x).to(tokens.device) for x in pad_tokens(group, 0))
            with torch.no_grad(), torch.autocast(rows.device.type, enabled=False):
                fresh.update(zip(group, self.tower(rows, mask.sum(1) - 1).half(), strict=True))
        vectors = [fresh[key] if key in fresh else self.remembered[key] for key in keys]
        return torch.stack(vectors).float()
