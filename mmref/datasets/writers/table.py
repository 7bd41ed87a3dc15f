"""The plain table, as CSV, TSV or JSON Lines."""

import codecs
import csv
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from mmref.datasets.readers.raw import CORNERS
from mmref.datasets.readers.table import guarded
from mmref.datasets.writers.labelled import Labelled, LabelSet, doubt_about
from mmref.structures.answers import Box
from mmref.utils.errors import MMRefError

_COLUMNS = ("image", "text", *CORNERS, "targets", "category", "score", "doubt")


def write_table(path: Path, labels: LabelSet) -> None:
    columns = (*_COLUMNS, "mask") if labels.has_masks else _COLUMNS
    rows = (row[: len(columns)] for photo in labels.photos for row in _rows(labels, photo))
    with path.open("wb") as file:
        write_rows(file, columns, rows, path.suffix.lower(), path.parent)


def check_table_name(photo: Path) -> None:
    """Refuse a photo that a table's reader would look for under another name."""
    name = photo.as_posix()
    if "\\" in name or name != name.rstrip() or name != name.encode(errors="replace").decode():
        raise MMRefError(
            f"A table cannot name the photo {name!a}: it has a backslash, a space at its end, or "
            "bytes that are not UTF-8. Rename it, or write COCO labels."
        )


def _rows(labels: LabelSet, photo: Labelled) -> Iterator[tuple]:
    image = labels.path_to(photo)
    # In a table, rows with one box are one object, which has one category.
    categories: dict[Box, str] = {}
    for text, place in labels.categories.items():
        objects, doubt = photo.answers[place].objects, doubt_about(photo.answers[place])
        if not objects:
            yield image, text, None, None, None, None, 0, None, None, doubt, None
        for found in objects:
            category = categories.setdefault(found.box, text)
            yield image, text, *found.box, len(objects), category, found.score, doubt, found.rle


def write_rows(
    file: IO[bytes],
    columns: Sequence[str],
    rows: Iterable[Sequence],
    suffix: str = ".csv",
    scratch: Path | None = None,
) -> None:
    """Write a table in which no spreadsheet finds a formula. None is an empty cell.

    Args:
        scratch: The folder in which the rows wait until it is known whether all are ASCII.
    """
    safe_rows = ([safe_cell(*pair) for pair in zip(columns, row, strict=True)] for row in rows)
    if suffix == ".jsonl":
        for row in safe_rows:
            file.write(json.dumps(dict(zip(columns, row, strict=True))).encode() + b"\n")
        return
    delimiter, is_ascii = "\t" if suffix == ".tsv" else ",", True
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=scratch) as table:
        csv.writer(table, delimiter=delimiter).writerow(columns)
        writer = csv.writer(table, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        for row in safe_rows:
            writer.writerow(json.dumps(cell) if isinstance(cell, dict) else cell for cell in row)
            is_ascii &= all(cell.isascii() for cell in row if isinstance(cell, str))
        file.write(b"" if is_ascii else codecs.BOM_UTF8)  # Excel needs the mark.
        table.seek(0)
        file.writelines(line.encode() for line in table)


def safe_cell(column: str, cell: Any) -> Any:
    """As a cell that no spreadsheet runs, and that mmref reads back as `cell`."""
    if column == "image":
        return cell if cell[0].isalnum() or cell[0] in "._" else f"./{cell}"
    return guarded(cell) if isinstance(cell, str) else cell
