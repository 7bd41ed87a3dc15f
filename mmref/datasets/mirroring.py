"""What an English expression becomes when its photo is mirrored."""

import re

from mmref.core.words import split_words

_SIDE_WORD = re.compile(r"(left|right)(most|hand|handed|ward|wards|side|ish)?")
_OTHER_SIDE = {"left": "right", "right": "left"}

# Words that hold "left" or "right" and name no side.
_NEUTRAL = re.compile(r"(b|f|up|copy|out|al|sp)right\w*|leftovers?|cleft")
# Sides given in ways that cannot be swapped with confidence: run together, misspelt or
# abbreviated, by the clock or the compass, or in another common language.
_UNSURE = re.compile(
    r".*(left|right).*|l|r|lt|rt|lft|rgt|[lr]hs|le[ft]|lfet|letf|elft|rig[ht]|rigth|rih?gt|riht"
    r"|rght|rite|irght|\d*o?clock(wise)?|(anti|counter)clockwise|(north|south)?(east|west)(ern)?"
    r"|link(s|e[mnrs]?)|recht(s|e[mnrs]?)|gauche|droite?|izquierd[ao]|derech[ao]|sinistra|destra"
    r"|esquerd[ao]|direit[ao]"
)
# "right behind the dog" and "food left on the plate" name no side, but "on the right behind" does.
_PREPOSITION = re.compile(
    r"above|across|after|against|ahead|around|at|away|before|behind|below|beneath|beside|between"
    r"|by|down|here|in|infront|inside|near|next|now|off|on|out|outside|over|past|smack|there|to"
    r"|under|underneath|up|where|opposite|along(side)?|atop|beyond|close|onto|through"
)
_BEFORE_A_SIDE = re.compile(r"the|on|to|at|from|far|upper|lower|very")
_REMAINING = {"last", "only", "still"}  # As in "the last slice left".


def mirror_text(text: str) -> str | None:
    """The expression with its side words swapped, or None if that might not be true."""
    words = split_words(text)
    mirrored: list[str] = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if side := _SIDE_WORD.fullmatch(word):
            is_leftover = word == "left" and not _REMAINING.isdisjoint(mirrored)
            may_be_no_side = is_leftover or (not side[2] and _PREPOSITION.fullmatch(after))
            if may_be_no_side and not _BEFORE_A_SIDE.fullmatch(before):
                return None
            word = _OTHER_SIDE[side[1]] + (side[2] or "")
        elif not word.isascii() or (_UNSURE.fullmatch(word) and not _NEUTRAL.fullmatch(word)):
            return None
        mirrored.append(word)
    return " ".join(mirrored)
