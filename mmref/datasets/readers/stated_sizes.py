"""A table's `width` and `height` columns, where they give the size of each photo."""

from collections.abc import Sequence
from typing import Any

from mmref.datasets.readers.numbers import NumberReader
from mmref.datasets.readers.raw import Box, Size
from mmref.utils.errors import MMRefError

_PAIRS = [(f"{start}width", f"{start}height") for start in ("image_", "img_", "original_", "")]
SIZE_COLUMNS = frozenset(name for pair in _PAIRS for name in pair)


class StatedSizes:
    """Gathers the columns row by row. They may as well measure the box, or the object itself."""

    def __init__(self, header: Sequence[str], numbers: NumberReader) -> None:
        self._columns = next((pair for pair in _PAIRS if set(pair) <= set(header)), None)
        self._numbers = numbers
        self._sizes: dict[str, Size] = {}
        self._votes = 0

    def add(self, name: str, box: Box, cells: dict[str, Any]) -> None:
        if self._columns is None:
            return
        try:
            width, height = (self._numbers.read(cells.get(key), key) for key in self._columns)
            size = round(width), round(height)
        except (MMRefError, ValueError, OverflowError):
            return
        if min(size) < 1:
            return
        x1, y1, x2, y2 = box
        is_the_box = abs(x2 - x1 - width) <= 1.5 and abs(y2 - y1 - height) <= 1.5
        holds_the_box = max(x2, y2) <= 1.1 * max(size) and min(x2, y2) <= 1.1 * min(size)
        is_steady = self._sizes.setdefault(name, size) == size
        self._votes += 1 if is_steady and holds_the_box and not is_the_box else -3

    def by_photo(self) -> dict[str, Size]:
        return self._sizes if self._votes > 0 else {}
