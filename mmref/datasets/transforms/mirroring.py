"""What an English expression becomes when its photo is mirrored."""

import functools
import re

from mmref.datasets.transforms.mirror_words import is_safe_word
from mmref.utils.words import split_words

_SIDE_WORD = re.compile(r"(left|right)(most|hand|ward|wards|side|ish)?")
_OTHER_SIDE = {"left": "right", "right": "left"}

# Arrows, "#" and quoted or capitalised lettering say things that the words alone do not.
_SIGN = re.compile(r"[^\w\s.,;:!?()/&'\u2019-]|(?<!\w)'\w")
_CAPITALS = re.compile(r"(?<=\s)(?!(?:I|TV|SUV|T|LEFT|RIGHT)\b)[A-Z]+\b")

# "right behind the dog" and "food left on the plate" name no side, but "on the right behind" does.
_PREPOSITION = re.compile(
    r"above|across|after|against|ahead|around|at|away|before|behind|below|beneath|beside|between"
    r"|by|down|here|in|infront|inside|near|next|now|off|on|out|outside|over|past|smack|there|to"
    r"|under|underneath|up|where|opposite|along(side)?|atop|beyond|close|onto|through"
)
_AFTER_A_VERB = re.compile(r"an?|the|his|her|its|their|open|alone|empty|lying|standing|hanging")
_BEFORE_A_SIDE = re.compile(r"the|on|to|at|from|far|upper|lower|very")
_REMAINING = re.compile(r"last|only|still|who|has|have|few|some|nothing|two|three|bites?|slices")
_IDIOM = re.compile(r"triangles?|way|size|place|spot|field|colou?r|kind|side up|hand lane")

_ORDINAL = re.compile(r"first|second|third|fourth|fifth|sixth|last|1st|2nd|3rd|[4-6]th")
_DIRECTION = re.compile(r"(left|right|top|bottom|front|back|clos|near|far|furth)\w*")
_COUNT = re.compile(r"two|three|four|five|six")
_MISTYPED_SIDE = {"light", "bright", "leaf"}


@functools.lru_cache(maxsize=2**14)
def mirror_text(text: str) -> str | None:
    """The expression with its side words swapped, or None unless that is known to be true."""
    if _SIGN.search(text) or (not text.isupper() and _CAPITALS.search(text)):
        return None
    words = split_words(text)
    mirrored = []
    for place, word in enumerate(words):
        before, after = words[:place], words[place + 1 :]
        if side := _SIDE_WORD.fullmatch(word):
            if not _names_a_side(word, before, after):
                return None
            word = _OTHER_SIDE[side[1]] + (side[2] or "")
        elif not _is_safe(word, before, after):
            return None
        mirrored.append(word)
    return " ".join(mirrored)


def _names_a_side(word: str, before: list[str], after: list[str]) -> bool:
    following = "".join(after[:1])
    if word == "right" and (_IDIOM.fullmatch(following) or _IDIOM.fullmatch(" ".join(after[:2]))):
        return False
    if word not in _OTHER_SIDE or _BEFORE_A_SIDE.fullmatch("".join(before[-1:])):
        return True
    is_verb = _AFTER_A_VERB.fullmatch(following) or any(map(_REMAINING.fullmatch, before))
    return not (_PREPOSITION.fullmatch(following) or (word == "left" and is_verb))


def _is_safe(word: str, before: list[str], after: list[str]) -> bool:
    previous, following = "".join(before[-1:]), "".join(after[:1])
    if _ORDINAL.fullmatch(word):  # With no direction, people count from the left.
        return any(map(_DIRECTION.fullmatch, before + after))
    if _COUNT.fullmatch(word) or word == "one":  # "At three" is a place on a clock's face.
        return previous != "at" and (word == "one" or bool(after))
    if word in _MISTYPED_SIDE and _BEFORE_A_SIDE.fullmatch(previous):
        return following not in ("", "side", "of", "corner")
    if word in ("s", "t"):  # As in "man s hat" and "t shirt". Elsewhere they are lettering.
        return following.startswith("shirt") if word == "t" else previous in ("man", "woman", "it")
    return is_safe_word(word)
