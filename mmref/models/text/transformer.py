"""Any text encoder of the transformers library."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmref.checkpoint import hub
from mmref.models.layers.pretrained import from_folder, load_network
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.structures.records import Record
from mmref.utils.subwords import Subwords
from mmref.utils.words import Vocabulary, extend_vocabulary

_PARTS = hub.CONFIG, hub.TOKENIZER, hub.WEIGHTS


@MODELS.register_module()
class TransformerEncoder(TextEncoder):
    """The sentence is the mean of the last hidden states.

    The architecture and the tokeniser are stored with the model, which then loads offline.

    Args:
        pretrained, revision: A Hub name or a folder. It decides `architecture` and `subwords`.
        frozen: Whether its weights stay as they start.
        last_layers: How many layers' states are averaged.
        architecture: Arguments of `AutoConfig.for_model`.
        vocabulary: Stands in for `subwords` when nothing is pretrained; learned from the data.
    """

    learned_fields = ("architecture", "subwords", "vocabulary")

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        from transformers import AutoConfig, AutoTokenizer

        name = config.get("pretrained")
        if config.get("subwords"):
            return {}
        if name is None or config.get("vocabulary"):
            texts = (text for record in records for text in record.texts)
            return {"vocabulary": extend_vocabulary(config.get("vocabulary", ()), texts, 1)}
        folder = hub.fetch(name, config.get("revision"), *_PARTS)
        architecture, tokenizer = (from_folder(x, folder) for x in (AutoConfig, AutoTokenizer))
        positions = getattr(architecture, "max_position_embeddings", tokenizer.model_max_length)
        subwords = {
            "definition": tokenizer.backend_tokenizer.to_str(),
            "padding": tokenizer.pad_token_id or 0,
            "limit": min(positions, tokenizer.model_max_length),
        }
        return {"architecture": architecture.to_diff_dict(), "subwords": subwords}

    def __init__(
        self,
        pretrained: str | None = None,
        frozen: bool = False,
        architecture: dict | None = None,
        subwords: dict | None = None,
        vocabulary: Sequence[str] = (),
        revision: str | None = None,
        last_layers: int = 1,
    ) -> None:
        from transformers import AutoConfig, AutoModelForTextEncoding

        super().__init__()
        self.pretrained, self.revision, self.frozen = pretrained, revision, frozen
        self.last_layers = last_layers
        # These two can name code to fetch, and a stored model may come from anyone.
        settings = {
            key: value
            for key, value in (architecture or {"model_type": "bert"}).items()
            if key != "auto_map" and "_implementation" not in key
        }
        if subwords:
            self.tokenizer = Subwords(**subwords)
        else:
            self.tokenizer = words = Vocabulary(vocabulary)
            settings.update(vocab_size=len(words), pad_token_id=Vocabulary.PADDING)
        config = AutoConfig.for_model(**settings)
        self.network = AutoModelForTextEncoding.from_config(config, trust_remote_code=False).float()
        if getattr(self.network, "pooler", None) is not None:
            self.network.pooler = None  # It would get no gradient.
        self.network.requires_grad_(not frozen)
        self.word_channels = self.network.get_input_embeddings().embedding_dim
        self.state_channels = self.sentence_channels = config.hidden_size

    def init_weights(self) -> None:
        if self.pretrained is not None:
            folder = hub.fetch(self.pretrained, self.revision, *_PARTS)
            trained = load_network(type(self.network), folder, unused="pooler.").state_dict()
            self.network.load_state_dict({key: trained[key] for key in self.network.state_dict()})

    def train(self, mode: bool = True) -> "TransformerEncoder":
        return super().train(mode and not self.frozen)

    def forward(self, tokens: Tensor, mask: Tensor) -> EncodedText:
        read = self.network(input_ids=tokens, attention_mask=mask.long(), output_hidden_states=True)
        states = torch.stack([*read.hidden_states[-self.last_layers : -1], read[0]]).mean(0)
        sentence = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return EncodedText(self.network.get_input_embeddings()(tokens), states, sentence, mask)
