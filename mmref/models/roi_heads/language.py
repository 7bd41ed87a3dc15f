"""MAttNet's language attention, which splits an expression among the three modules."""

from torch import Tensor, nn

from mmref.models.text.base import EncodedText

MODULES = ("subject", "location", "relation")


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis. A row that is wholly masked comes out even, not as NaN."""
    return logits.masked_fill(~mask, -1e4).softmax(-1)


class LanguageAttention(nn.Module):
    def __init__(self, state_channels: int, sentence_channels: int) -> None:
        super().__init__()
        # A softmax over words cancels a bias, which would then never get a gradient.
        self.word_scorer = nn.Linear(state_channels, len(MODULES), bias=False)
        self.module_scorer = nn.Linear(sentence_channels, len(MODULES))

    def forward(self, text: EncodedText) -> tuple[Tensor, Tensor, Tensor]:
        """Word weights lambda (Q, 3, T), phrases q (Q, 3, C) and module weights omega (Q, 3)."""
        word_weights = masked_softmax(self.word_scorer(text.states).mT, text.mask[:, None])
        module_weights = self.module_scorer(text.sentence).softmax(-1)
        return word_weights, word_weights @ text.words, module_weights
