import string

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from mmref.utils.subwords import Subwords
from mmref.utils.tokenizers import build_tokenizer

KNOWN = ["left", "shirt", "short", "yellow", "woman", "ball", "lift"]


@pytest.fixture(scope="module")
def tokenizer():
    letters = [f"{mark}{letter}" for mark in ("", "##") for letter in string.ascii_lowercase]
    pieces = ["[UNK]", *KNOWN, "felt", "balk", *letters]
    backend = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return build_tokenizer(Subwords(backend.to_str(), 0, 64, known_words=KNOWN).describe())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("letf", "left"),
        ("yelow", "yellow"),
        ("womman", "woman"),
        ("shrt", "shirt"),
        ("elft", "left"),
    ],
)
def test_a_slip_of_the_fingers_is_read_as_the_commonest_word_that_fits(tokenizer, typed, meant):
    assert tokenizer.pieces(typed) == [meant]
    assert (tokenizer.encode([typed])[0] == tokenizer.encode([meant])[0]).all()


@pytest.mark.parametrize("word", ["balk", "shirr", "mellow", "bal", "colander"])
def test_what_may_be_a_word_of_its_own_stays(tokenizer, word):
    assert "".join(tokenizer.pieces(word)).replace("#", "") == word


@pytest.mark.parametrize(
    ("text", "unknown"),
    [("la cuchara", ["la", "cuchara"]), ("LA shirt", ["la"]), ("die", []), ("left colander", [])],
)
def test_words_after_another_languages_article_are_unknown(tokenizer, text, unknown):
    assert tokenizer.unknown_words(text) == unknown
