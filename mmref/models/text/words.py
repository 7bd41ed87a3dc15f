"""Learned word vectors, for a head that reads their order itself."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.text.base import EncodedText, TextEncoder
from mmref.models.text.glove import copy_glove_vectors
from mmref.structures.records import Record
from mmref.utils.words import Vocabulary, extend_vocabulary


@MODELS.register_module()
class WordEncoder(TextEncoder):
    """An embedding and a linear layer. The sentence is the mean of its words.

    Args:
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
        dropout: float = 0.0,
        relu: bool = False,
        min_count: int = 1,
        pretrained: str | None = None,
        vocabulary: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.tokenizer, self.pretrained = Vocabulary(vocabulary), pretrained
        self.word_channels = self.state_channels = self.sentence_channels = word_channels
        self.embedding = nn.Embedding(len(self.tokenizer), embedding_channels, Vocabulary.PADDING)
        # Training may never meet an unknown word; zero is then the vector that says the least.
        self.embedding.weight.data[Vocabulary.UNKNOWN] = 0
        self.project = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(embedding_channels, word_channels),
            nn.ReLU() if relu else nn.Identity(),
        )

    def init_weights(self) -> None:
        if self.pretrained is not None:
            copy_glove_vectors(self.pretrained, self.tokenizer.ids, self.embedding.weight.data)

    def words(self, tokens: Tensor) -> Tensor:
        return self.project(self.embedding(tokens))

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        words, shares = self.words(tokens), mask / mask.sum(1, keepdim=True)
        return EncodedText(words, words, (words * shares[..., None]).sum(1), mask)
