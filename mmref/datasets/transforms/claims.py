"""What an English expression says, as far as a changed photo could make it false."""

import functools
import re
from typing import NamedTuple

from mmref.datasets.transforms.mirror_words import group_of, word_forms
from mmref.utils.words import split_words

_NEUTRAL = re.compile(r"an?|the|and|in|with|wearing|dressed|is|that|who|has|his|her|its|s|t|not")
_ANYTHING = re.compile(r"(shape|thing|object|item|one)s?")
_SIZE = re.compile(
    r"big|large|small|little|lil|tiny|huge|giant|medium|mini|tall|short|long|wide|narrow|thin|thick"
    r"|alone|lone|single|different|\w{3,}(er|est)"
)
_RANK = re.compile(
    r"(left|right)(most)?|first|second|third|fourth|fifth|sixth|last|\d(st|nd|rd|th)"
)
_IN_THE_FRAME = re.compile(
    r"mid(dle)?|cent(er|re|ral|ered)|corner|edge|end|half(way)?|far|extreme|cut(off)?|off(screen)?"
    r"|frame|image|photo|pic(ture)?|shot|scene|view|visible|part(ial)?(ly)?|whole|entire(ly)?|fully"
    r"|area|section|upper|lower|high|low|up|down"
)
_SIDES = {"left": (-1, 0), "right": (1, 0), "top": (0, -1), "bottom": (0, 1)}
_ACROSS = re.compile(r"(left|right)(most)?")
_DOWN = re.compile(r"(top|bottom)(most)?|above|below")
_DISTANCE = re.compile(r"nearest|closest")


class Claims(NamedTuple):
    """An expression with an unknown word is taken to claim everything.

    Attributes:
        subject: The forms of its first nouns.
        landmarks: The forms of each later noun.
        colour: It names a colour, pattern or material.
        size: It compares the object with its rivals, as "small" and "older" do.
        place: It gives a position, order, relation or pose.
        in_frame: It gives a place in the picture, such as a corner.
        sides: The directions of "on the left" and the like, which also mean a part of the picture.
        orders: Whether it rests on the order from left to right, from top to bottom, by distance.
    """

    is_known: bool
    subject: frozenset[str]
    landmarks: list[set[str]]
    colour: bool
    size: bool
    place: bool
    in_frame: bool
    sides: list[tuple[int, int]]
    orders: list[bool]


@functools.lru_cache(maxsize=2**14)
def claims_of(text: str, names: frozenset[str]) -> Claims:
    """`names` are the words of the photo's categories."""
    words = split_words(text)
    kinds = [_kind(word, names) for word in words]
    nouns = [index for index, kind in enumerate(kinds) if kind == "noun"]
    subject = [index for count, index in enumerate(nouns) if index == nouns[0] + count]
    sides = [
        _SIDES[word]
        for index, word in enumerate(words)
        if word in _SIDES and words[index + 1 : index + 2] != ["of"] and "from" not in words[:index]
    ]
    orders = [any(map(x.fullmatch, words)) for x in (_ACROSS, _DOWN, _DISTANCE)]
    return Claims(
        is_known="unknown" not in kinds,
        subject=frozenset(form for index in subject for form in word_forms(words[index])),
        landmarks=[word_forms(words[index]) for index in nouns[len(subject) :]],
        colour=any(group_of(word) == "colour" for word in words),
        size=any(
            map(_SIZE.fullmatch, (w for w, x in zip(words, kinds, strict=True) if x != "noun"))
        ),
        place="place" in kinds,
        in_frame=any(map(_IN_THE_FRAME.fullmatch, words)),
        sides=sides,
        orders=orders if any(orders) else [True] * 3,
    )


def _kind(word: str, names: frozenset[str]) -> str:
    if _RANK.fullmatch(word):
        return "place"
    if _ANYTHING.fullmatch(word) or not names.isdisjoint(word_forms(word)):
        return "noun"
    if _NEUTRAL.fullmatch(word):
        return "look"
    group = group_of(word) or "unknown"
    return {"colour": "look", "person": "noun"}.get(group, group)
