"""MMDetection's ODVG files: JSON Lines, a line a photo or an expression."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.mentions import Entries, Mention, Target, collect
from mmref.datasets.readers.raw import Annotations, read_box, read_size


def read_odvg(file: Path, entries: Entries) -> Annotations:
    def mentions(entry: Any) -> Iterator[Mention]:
        for text, targets in _expressions(entry["grounding"]):
            yield Mention(entry["filename"], read_size(entry), targets, text)

    return collect(file, "odvg", entries, mentions)


def _expressions(grounding: Any) -> list[tuple[str, list[Target]]]:
    """Regions that have the same phrase at the same place in the caption are one expression."""
    regions = grounding["regions"]
    if not regions:
        return [(grounding["caption"], [])]
    meanings: dict[tuple[str, str], list[Target]] = {}
    for region in regions:
        boxes, phrases = region["bbox"], region["phrase"]
        # MMDetection's refcoco2odvg.py keeps only the expression's root noun as the phrase.
        if len(regions) == 1 and "tokens_positive" in region:
            phrases = grounding.get("caption", phrases)
        if boxes != [] and not isinstance(boxes[0], list):
            boxes = [boxes]
        for phrase in phrases if isinstance(phrases, list) else [phrases]:
            targets = meanings.setdefault((phrase, str(region.get("tokens_positive"))), [])
            targets += [Target(read_box(box, sized=False)) for box in boxes]
    return [(phrase, targets) for (phrase, _), targets in meanings.items()]
