"""Keeps out of a table whatever `mmref check` would call a fault."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mmref.datasets.masks import read_mask
from mmref.datasets.readers.raw import Size
from mmref.datasets.validation import clip_box
from mmref.datasets.writers.editing import Label, Target, wording
from mmref.utils.errors import MMRefError
from mmref.utils.words import split_words

Locate = Callable[[str], Path]


def checked(
    labels: Sequence[Label], size: Size, old: Sequence[Label] = (), locate: Locate | None = None
) -> list[Label]:
    """One photo's labels, without the masks that no longer fit their boxes.

    Args:
        old: Its labels so far, which pass as they are.
        locate: Gives the file of a mask that is a path.
    """
    if len({label.id for label in labels if label.id.strip()}) < len(labels):
        raise MMRefError("Each label of a photo needs an id of its own.")
    texts = Counter(wording(label.text) for label in labels)
    sets = {wording(label.text) for label in labels if len(label.objects) != 1}
    known, targets = set(old), {target for label in old for target in label.objects}

    def check(label: Label) -> Label:
        if label.text or len(label.objects) != 1:
            split_words(label.text)
        if (text := wording(label.text)) in sets and texts[text] > 1:
            raise MMRefError(f"Two labels say {text!r}. Give one of them all the objects.")
        if len({target.box for target in label.objects}) < len(label.objects):
            raise MMRefError(f"{text!r} has the same box twice. Give each object once.")
        objects = (x if x in targets else _fitting(x, size, locate) for x in label.objects)
        return replace(label, objects=tuple(objects))

    return [label if label in known else check(label) for label in labels]


def _fitting(target: Target, size: Size, locate: Locate | None) -> Target:
    clip_box(target.box, size)
    if not target.mask:
        return target
    try:
        if target.mask[0] not in "[{" and locate:
            read_mask(locate(target.mask), target.box, size)
            return target
        mask = read_mask(target.mask, target.box, size)
    except MMRefError:
        return Target(target.box)
    return Target(target.box, json.dumps(mask)) if isinstance(mask, dict) else target
