"""The words that a slip of the fingers may have turned into a given one."""

import string

_ROWS = "qwertyuiop", "asdfghjkl", "zxcvbnm"
_BESIDE = {key: row[max(n - 1, 0) : n + 2] for row in _ROWS for n, key in enumerate(row)}


def slips(word: str) -> list[set[str]]:
    """By kind, likeliest first: two letters swapped; one doubled or left out; the next key.

    The first letter stays and vowels are not exchanged, as those more often make another word.
    """
    cuts = [(word[:n], word[n], word[n + 1 :]) for n in range(1, len(word))]
    return [
        {
            start + end[:1] + letter + end[1:]
            for start, letter, end in [("", word[0], word[1:]), *cuts]
        },
        {start + end for start, letter, end in cuts if start[-1] == letter}
        | {start + x + letter + end for start, letter, end in cuts for x in string.ascii_lowercase},
        {
            start + key + end
            for start, letter, end in cuts
            for key in _BESIDE.get(letter, "")
            if not {key, letter} <= set("aeiou")
        },
    ]
