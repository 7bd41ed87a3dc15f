"""The text encoder of both papers."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.core.records import Record
from mmref.core.words import Vocabulary, extend_vocabulary
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.models.text.glove import copy_glove_vectors


@MODELS.register_module()
class BiLSTMEncoder(TextEncoder):
    """Embedding, a linear layer and a bidirectional LSTM whose final states are the sentence.

    Args:
        hidden_channels: Width of each direction.
        relu: Whether a ReLU follows the linear layer, as in MAttNet.
        min_count: Words that are rarer than this in training share one vector.
        pretrained: A GloVe text file, from which the first columns of the embedding start.
        vocabulary: Learned from the training expressions.
    """

    learned_fields = ("vocabulary",)
    tokenizer: Vocabulary

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        texts = (text for record in records for text in record.texts)
        known = config.get("vocabulary", ())
        return {"vocabulary": extend_vocabulary(known, texts, config.get("min_count", 1))}

    def __init__(
        self,
        embedding_channels: int = 1024,
        word_channels: int = 512,
        hidden_channels: int = 256,
        dropout: float = 0.0,
        relu: bool = False,
        min_count: int = 1,
        pretrained: str | None = None,
        vocabulary: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.tokenizer, self.pretrained = Vocabulary(vocabulary), pretrained
        self.word_channels = word_channels
        self.state_channels = self.sentence_channels = 2 * hidden_channels
        self.embedding = nn.Embedding(len(self.tokenizer), embedding_channels, Vocabulary.PADDING)
        # Training may never meet an unknown word; zero is then the vector that says the least.
        self.embedding.weight.data[Vocabulary.UNKNOWN] = 0
        self.project = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(embedding_channels, word_channels),
            nn.ReLU() if relu else nn.Identity(),
        )
        self.forwards = nn.LSTM(word_channels, hidden_channels, batch_first=True)
        self.backwards = nn.LSTM(word_channels, hidden_channels, batch_first=True)

    def init_weights(self) -> None:
        if self.pretrained is not None:
            copy_glove_vectors(self.pretrained, self.tokenizer.ids, self.embedding.weight.data)

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        words = self.project(self.embedding(tokens))
        return EncodedText(words, *read_both_ways(self.forwards, self.backwards, words, mask), mask)


def read_both_ways(
    forwards: nn.LSTM, backwards: nn.LSTM, words: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """A BiLSTM's states (Q, T, C), and its two final states joined (Q, C).

    Reversing each text within its own length equals a packed BiLSTM, but exports to ONNX, runs on
    the fused kernels, and never waits for a GPU to report the lengths.
    """
    last = mask.sum(1, keepdim=True) - 1
    reverse = (last - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
    ahead = forwards(words)[0]
    behind = _take(backwards(_take(words, reverse))[0], reverse)
    return torch.cat([ahead, behind], -1), torch.cat([_take(ahead, last)[:, 0], behind[:, 0]], -1)


def _take(sequence: Tensor, positions: Tensor) -> Tensor:
    return sequence.gather(1, positions[..., None].expand(-1, -1, sequence.shape[2]))
