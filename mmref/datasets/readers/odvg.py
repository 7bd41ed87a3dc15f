"""MMDetection's ODVG files: JSON Lines, a line a photo or an expression."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.mentions import Entries, Mention, collect, only
from mmref.datasets.readers.raw import (
    Annotations,
    read_box,
    read_size,
)


def read_odvg(file: Path, entries: Entries) -> Annotations:
    def mentions(entry: Any) -> Iterator[Mention]:
        grounding = entry["grounding"]
        regions = grounding["regions"]
        for region in regions:
            numbers, phrases = region["bbox"], region["phrase"]
            # MMDetection's refcoco2odvg.py keeps only the expression's root noun as the phrase.
            if len(regions) == 1 and "tokens_positive" in region:
                phrases = grounding.get("caption", phrases)
            if numbers and isinstance(numbers[0], list):
                numbers = only(numbers, phrases)
            box = read_box(numbers, sized=False)
            for phrase in phrases if isinstance(phrases, list) else [phrases]:
                yield Mention(entry["filename"], read_size(entry), box, phrase)

    return collect(file, "odvg", entries, mentions)
