"""The words that a slip of the fingers may have turned into a given one."""

import string


def slips(word: str) -> list[set[str]]:
    """By kind, likeliest first: two letters swapped; one doubled or left out.

    A wrong letter is not among them, as it more often makes a rare word: "moat" is not "most".
    """
    cuts = [(word[:n], word[n], word[n + 1 :]) for n in range(1, len(word))]
    return [
        {start[:-1] + letter + start[-1] + end for start, letter, end in cuts},
        {start + end for start, letter, end in cuts if start[-1] == letter}
        | {start + x + letter + end for start, letter, end in cuts for x in string.ascii_lowercase},
    ]
