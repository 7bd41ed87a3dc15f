"""A table's `targets` column, which joins rows into one expression with several targets."""

import re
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
        self._rows: dict[tuple[str, str, str, int], list[tuple[int, int]]] = {}

    def add(self, row: int, split: str, raw: RawRecord, text: str, count: int, target: int) -> None:
        if count == 1:
            raw.add_expression(row, text, (target,))
        else:
            self._rows.setdefault((split, raw.name, text, count), []).append((row, target))

    def finish(self) -> None:
        for (split, name, text, count), rows in self._rows.items():
            times = Counter(target for _, target in rows)
            if len(times) == count and len(set(times.values())) == 1:
                for row, _ in rows[::count]:  # A whole expression may be repeated, as a row may.
                    self._collector.photo(split, name).add_expression(row, text, tuple(times))
            else:
                message = (
                    f"targets is {count} for {text!r}, but its rows in this photo number "
                    f"{len(rows)} and its boxes {len(times)}. Give one row for each object."
                )
                self._collector.reject(rows[0][0], split, MMRefError(message), [text])
