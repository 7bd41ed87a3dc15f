"""MDETR's and MM-Grounding-DINO's files."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.datasets.readers.coco_files import CocoFile
from mmref.datasets.readers.mentions import Mention, Target, collect
from mmref.datasets.readers.raw import Annotations, read_box, read_size
from mmref.utils.errors import MMRefError

Span = tuple[int, int]


def read_mdetr(file: Path, coco: CocoFile) -> Annotations:
    """COCO JSON in which a row, an entry of `images`, is one caption."""

    def target(annotation: Any) -> Target:
        box = read_box(annotation["bbox"], sized=True)
        return Target(box, coco.category(annotation), annotation.get("segmentation"))

    def mentions(entry: Any) -> Iterator[Mention]:
        # gRefCOCO's converter gives an expression with no target a placeholder that is `empty`.
        annotations = [x for x in coco.objects[str(entry["id"])] if not x.get("empty")]
        for text, meant in _expressions(entry["caption"], annotations):
            yield Mention(entry["file_name"], read_size(entry), list(map(target, meant)), text)

    return collect(file, "mdetr", enumerate(coco.photos, 1), mentions)


def _expressions(caption: str, annotations: list[Any]) -> list[tuple[str, list[Any]]]:
    spans = [annotation.get("tokens_positive") or [] for annotation in annotations]
    if all(own == spans[0] for own in spans):  # A referring expression marks only its root noun.
        return [(caption, annotations)]
    phrases = defaultdict(list)
    for annotation, own in zip(annotations, spans, strict=True):
        for span in _joined(caption, own):
            phrases[span].append(annotation)
    return [(caption[start:end], meant) for (start, end), meant in sorted(phrases.items())]


def _joined(caption: str, spans: list[Span]) -> list[Span]:
    """Spans with only space between them are one phrase."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if not 0 <= start < min(end, len(caption)):
            raise MMRefError(f"tokens_positive {[start, end]} is not in {caption!r}. Correct it.")
        if joined and not caption[joined[-1][1] : start].strip():
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
