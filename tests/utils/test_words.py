import json
import unicodedata

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from mmref import MMRefError
from mmref.utils.subwords import Subwords
from mmref.utils.words import MAX_WORDS, Vocabulary, extend_vocabulary, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The LEFT cup.", ["the", "left", "cup"]),
        ("man's café-blue  hat,2nd", ["mans", "café", "blue", "hat", "2nd"]),
        ("ｃｕｐ\tcafe\u0301", ["cup", "café"]),
        ("左の杯", ["左", "の", "杯"]),
        ("लाल कप", ["लाल", "कप"]),
    ],
)
def test_words(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize("text", ["", "   ", "?!", None])
def test_a_text_without_words_is_named(text):
    with pytest.raises(MMRefError) as refusal:
        split_words(text)
    assert repr(text) in str(refusal.value)


def test_a_long_text_is_read_whole_or_refused():
    assert len(split_words("a " * MAX_WORDS)) == MAX_WORDS
    for text in ("a " * (MAX_WORDS + 1), "a" * 10**7):
        with pytest.raises(MMRefError, match="limit"):
            split_words(text)


@given(st.text("aZé7 ,.'-_!\n杯", max_size=30))
def test_case_and_spacing_do_not_matter(text):
    words = split_words(f"cup {text}")
    assert split_words(f"  CUP  {text.upper()} !") == words
    assert split_words(" ".join(words)) == words


def test_encoding_pads_and_marks_unknown_words():
    vocabulary = Vocabulary(["the", "cup"])
    tokens, mask = vocabulary.encode(["The blue cup", "cup"])
    assert tokens.tolist() == [[2, 1, 3], [3, 0, 0]]
    assert mask.tolist() == [[True, True, True], [True, False, False]]
    assert vocabulary.unknown_words("The blue cup") == ["blue"]


def test_new_words_follow_known_ones_commonest_first():
    texts = ["red mug", "blue mug", "blue mug cup", "red"]
    assert extend_vocabulary(["cup", "the"], texts, 1) == ["cup", "the", "mug", "blue", "red"]
    assert extend_vocabulary([], texts, 3) == ["mug"]


@given(st.text(max_size=40))
def test_any_text_gives_plain_words_or_a_refusal(text):
    try:
        words = split_words(text)
    except MMRefError:
        assert not any(character.isascii() and character.isalnum() for character in text)
        return
    assert {unicodedata.category(character)[0] for character in "".join(words)} <= set("LMN")


sentences = st.lists(st.sampled_from(["the", "cup", "mug", "red", "杯"]), min_size=1, max_size=6)


@given(st.lists(sentences, min_size=1, max_size=5))
def test_both_tokenisers_give_each_text_its_own_words(rows):
    known = ["the", "cup", "杯"]
    ids = {word: index for index, word in enumerate(["<pad>", "<unk>", *known])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    texts = [", ".join(row).title() for row in rows]
    for made in (Vocabulary(known), Subwords(backend.to_str(), 0, 6)):
        tokenizer = type(made)(**json.loads(json.dumps(made.describe())))
        tokens, mask = tokenizer.encode(texts)
        assert not tokens[~mask].any()
        for row, text, own, is_real in zip(rows, texts, tokens, mask, strict=True):
            assert own[is_real].tolist() == [ids.get(word, 1) for word in row]
            assert tokenizer.unknown_words(text) == [word for word in row if word not in known]


def test_invisible_characters_change_no_word():
    formats = [x for x in map(chr, range(0x110000)) if unicodedata.category(x) == "Cf"]
    vocabulary = Vocabulary(["the", "right", "café", "ri", "ght"])
    for mark in [*formats, "\u034f", "\ufe0f", "\u3164", "\U000e0100"]:
        text = f"{mark}the {mark} ri{mark}ght cafe{mark}\u0301"
        assert split_words(text) == ["the", "right", "café"]
        assert vocabulary.encode([text])[0].tolist() == [[2, 3, 4]]


def test_a_vocabulary_that_holds_only_the_parts_of_a_word_still_knows_it():
    vocabulary = Vocabulary(["kaffee", "tasse"])
    assert vocabulary.encode(["rote Kaffee\xadtasse"])[0].tolist() == [[1, 2, 3]]
    assert vocabulary.unknown_words("ro\xadte Kaffee\xadtasse") == ["rote"]
