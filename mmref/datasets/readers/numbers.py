"""Pixel coordinates as spreadsheets write them, with either decimal mark."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from mmref.utils.errors import MMRefError

# No photo is 100,000 pixels wide, so "100,125" can only be a decimal.
_EITHER = re.compile(r"[+-]?[1-9]\d?([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d?(?:,\d{3}\.\d*|\.\d{3},\d*|['\u2019\s]\d{3}(?:[.,]\d*)?)")
_DECIMAL = re.compile(r"[+-]?[\d.,'\u2019\s]*([.,])\d+(?:[eE][+-]?\d+)?")


class NumberReader:
    """Reads one table's numbers. "1,234" is settled by its other numbers, or else refused.

    Args:
        all_cells: Gives every number cell of the table. Called at most once, and only in doubt.
        usual_mark: The decimal mark to take when no number shows it, if the format has one.
    """

    def __init__(self, all_cells: Callable[[], Iterable[Any]], usual_mark: str | None) -> None:
        self._all_cells = all_cells
        self._usual_mark = usual_mark

    def read(self, cell: Any, column: str) -> float:
        try:
            if isinstance(cell, str):
                return float(self._plain(cell.strip(), column))
            if not isinstance(cell, bool):
                return float(cell)
        except MMRefError:
            raise
        except (TypeError, ValueError, OverflowError):
            pass
        if cell is None or not str(cell).strip():
            raise MMRefError(f"{column} is missing. Give all four numbers of the box.")
        raise MMRefError(f"{column} is {cell!r}, which is not a number. Give it in pixels.")

    def _plain(self, text: str, column: str) -> str:
        if text.isdecimal():
            return text
        if doubtful := _EITHER.fullmatch(text):
            mark = doubtful[1]
            if not self._marks and mark == self._usual_mark:
                return text
            if len(self._marks) != 1:
                raise MMRefError(
                    f"{column} is {text!r}, which could mean {text.replace(mark, '')} or "
                    f"{text.replace(mark, '.')}0. Write one of those."
                )
            return text.replace(mark, "." if mark in self._marks else "")
        if _GROUPED.fullmatch(text):
            text = re.sub(r"\b\D", "", text, count=1)
        return text.replace(",", ".").replace("\N{MINUS SIGN}", "-")

    @cached_property
    def _marks(self) -> set[str]:
        """The marks that the table uses beyond doubt for decimals."""
        texts = (cell.strip() for cell in self._all_cells() if isinstance(cell, str))
        matches = (_DECIMAL.fullmatch(text) for text in texts if not _EITHER.fullmatch(text))
        return {match[1] for match in matches if match}
