"""A table's `targets` column, which joins rows into one expression with several targets."""

import re
import unicodedata
from collections import Counter

from mmref.datasets.readers.raw import Collector, RawRecord
from mmref.utils.errors import MMRefError


def read_count(cell: str, text: str, has_box: bool) -> int:
    """How many objects a row's text means."""
    if not cell:
        return 1
    # pandas writes "2.0" in a column that has blanks.
    if not (whole := re.fullmatch(r"(\d{1,9})(?:[.,]0*)?", cell)):
        raise MMRefError(f"targets is {cell[:30]!r}. Give the number of objects: 0, 1, 2 or more.")
    count = int(whole[1])
    if count != 1 and not text:
        raise MMRefError(f"targets is {count}, but there is no text. Give it, or clear targets.")
    if not count and has_box:
        raise MMRefError("targets is 0, but the row has a box. Clear the box, or correct targets.")
    return count


class TargetSets:
    """Gathers the rows of each expression, which need not follow each other."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._rows: dict[tuple[str, str, str], list[tuple[int, int, int | None]]] = {}

    def add(
        self, row: int, split: str, raw: RawRecord, text: str, count: int, target: int | None
    ) -> None:
        if count == 1 and target is not None:
            raw.add_expression(row, text, (target,))
        else:
            text = " ".join(unicodedata.normalize("NFC", text).split())  # As the rows look.
            self._rows.setdefault((split, raw.name, text), []).append((row, count, target))

    def finish(self) -> None:
        for (split, name, text), rows in self._rows.items():
            raw, (first, count, _) = self._collector.photo(split, name), rows[0]
            times = Counter(target for *_, target in rows if target is not None)
            if text in raw.texts or any(other != count for _, other, _ in rows):
                problem = "but not in every row with this photo and text. Make them agree."
            elif len(times) != count or len(set(times.values())) > 1:
                problem = (
                    f"but this photo and text have {len(rows)} row{'s' * (len(rows) > 1)} and "
                    f"{len(times)} box{'es' * (len(times) > 1)}. Give one row for each object."
                )
            else:
                for row, *_ in rows[:: count or 1]:  # A whole expression may be repeated.
                    raw.add_expression(row, text, tuple(times))
                continue
            error = MMRefError(f"targets is {count} for {text!r}, {problem}")
            self._collector.reject(first, split, error, [text])
