import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import BertConfig, BertModel, BertTokenizer

from mmref import MMRefError
from mmref.models import BiLSTMEncoder, TransformerEncoder
from mmref.structures.records import Record

WORDS = ["the", "left", "cup", "mug"]
TEXTS = ["the left cup", "mug", "the cup left the mug"]
GLOVE = "the 1 2\nMug 7 8\n. . . 0 0\ncup 3 4\nmug 5 6\nzebra 9 9\n"


def encode(encoder, texts):
    return encoder.eval()(*map(torch.from_numpy, encoder.tokenizer.encode(texts)))


def test_the_bilstm_is_a_packed_one():
    encoder = BiLSTMEncoder(6, 5, 4, vocabulary=WORDS)
    packed = nn.LSTM(5, 4, batch_first=True, bidirectional=True)
    reverse = {f"{key}_reverse": value for key, value in encoder.backwards.state_dict().items()}
    packed.load_state_dict(encoder.forwards.state_dict() | reverse)
    text = encode(encoder, TEXTS)
    inputs = pack_padded_sequence(text.words, [3, 1, 5], batch_first=True, enforce_sorted=False)
    states, (final, _) = packed(inputs)
    torch.testing.assert_close(text.sentence, torch.cat(list(final), 1))
    states = pad_packed_sequence(states, batch_first=True)[0]
    torch.testing.assert_close(text.states[text.mask], states[text.mask])


def started_from(path, content, channels=3):
    path.write_bytes(content.encode())
    encoder = BiLSTMEncoder(channels, 4, 4, pretrained=str(path), vocabulary=WORDS)
    encoder.init_weights()
    return encoder


@pytest.mark.parametrize(
    "content",
    [GLOVE, "6 2\n" + GLOVE, "\ufeff" + GLOVE.replace("\n", "\r\n\r\n"), GLOVE.replace(" ", "\t")],
)
def test_glove_fills_the_first_columns(tmp_path, content):
    encoder = started_from(tmp_path / "glove.txt", content)
    rows = [encoder.tokenizer.ids[word] for word in ("the", "cup", "mug")]
    assert encoder.embedding.weight[rows, :2].tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the 1 2\ncup 3\n", "line 2"),
        ("the 1,5 2\n", "line 1"),
        ("zebra 1 2\n", "none of the training words"),
        ("the 1 2 3 4\n", "embedding_channels"),
    ],
)
def test_a_faulty_glove_file_is_refused(tmp_path, content, message):
    with pytest.raises(MMRefError, match=message):
        started_from(tmp_path / "glove.txt", content)


@pytest.fixture
def small_bert(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##most"]
    tokenizer = BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = BertConfig(
        vocab_size=len(pieces), num_hidden_layers=1, max_position_embeddings=9, **sizes
    )
    network = BertModel(config).eval()
    for part in (tokenizer, network):
        part.save_pretrained(tmp_path)
    config = {"pretrained": str(tmp_path)}
    records = [Record("", np.zeros((1, 4)), ("",), ("cup",), np.zeros(1))]
    encoder = TransformerEncoder(**config, **TransformerEncoder.learn(config, records))
    encoder.init_weights()
    return encoder, tokenizer, network


def test_a_transformer_gives_what_transformers_does(small_bert):
    encoder, tokenizer, network = small_bert
    sentences = encode(encoder, ["The LEFTMOST cup.", "mug"]).sentence
    for text, sentence in zip(["the leftmost cup", "mug"], sentences, strict=True):
        states = network(**tokenizer(text, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(sentence, states[0].mean(0))
    assert encoder.tokenizer.unknown_words("leftmost zebra") == ["zebra"]


def test_a_transformer_never_cuts_a_text(small_bert):
    with pytest.raises(MMRefError, match="10 tokens"):
        encode(small_bert[0], ["cup " * 8])
