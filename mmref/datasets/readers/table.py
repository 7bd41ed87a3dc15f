"""The plain table, a row for each expression: CSV, TSV, JSON Lines or Parquet."""

import csv
import itertools
import math
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmref.datasets.readers.numbers import NumberReader
from mmref.datasets.readers.raw import (
    CENTRED,
    CORNERS,
    SIZED,
    UNSPLIT,
    Annotations,
    Box,
    Collector,
    Finding,
    corners,
    spell_split,
)
from mmref.datasets.readers.stated_sizes import SIZE_COLUMNS, StatedSizes
from mmref.datasets.readers.target_sets import TargetSets, read_count
from mmref.datasets.readers.text_files import open_text
from mmref.utils.errors import MMRefError

COLUMNS = frozenset({"image", "text", "category", "split", "targets", "mask", *CORNERS, *SIZED})
OPTIONAL_COLUMNS = frozenset({"unit", *CENTRED, *SIZE_COLUMNS})
SAMPLED_PHOTOS, SAMPLED_BOXES = 256, 64  # Of a table, and of each photo, to judge the box form by.
HEADER_WITHIN_LINES, HEADER_WITHIN_CHARACTERS = 50, 2**17
MAX_CELL_CHARACTERS = 2**26
csv.field_size_limit(MAX_CELL_CHARACTERS)  # A large photo's mask is past the default.

# Before a text that a spreadsheet would run. The space keeps "'+' key" an ordinary text.
_GUARD = "' "
_FORMULA = re.compile(rf"(?:{_GUARD}|\s)*[=+\-@\t\r]")

# Each row's number, and its cells by column name or else the reason why it has none.
Rows = Iterable[tuple[int, dict[str, Any] | MMRefError]]


def read_delimited(file: Path, with_masks: bool = False) -> Annotations:
    """Read CSV or TSV. A row's number is its line in the file."""
    header_line, delimiter, header = find_header(file)
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    usual_mark = None if delimiter == ";" else "."
    return _read_rows(
        file,
        header,
        lambda: delimited_rows(file, header_line, delimiter, header),
        with_masks,
        usual_mark,
    )


def read_json_rows(
    file: Path, entries: Callable[[], Iterable[tuple[int, Any]]], with_masks: bool = False
) -> Annotations:
    """Read JSON objects, which `entries` gives with their row numbers each time it is called."""

    def rows() -> Rows:
        for row, entry in entries():
            if not isinstance(entry, dict):
                yield row, MMRefError('The row is not a JSON object such as {"image": ...}.')
            else:
                yield row, {_column_name(key): value for key, value in entry.items()}

    keys = (key for _, entry in entries() if isinstance(entry, dict) for key in entry)
    return _read_rows(
        file, list(dict.fromkeys(map(_column_name, dict.fromkeys(keys)))), rows, with_masks
    )


def read_parquet(file: Path, with_masks: bool = False) -> Annotations:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            names = table.schema_arrow.names
            wanted = (COLUMNS if with_masks else COLUMNS - {"mask"}) | OPTIONAL_COLUMNS
            used = [name for name in names if _column_name(name) in wanted]

            def rows() -> Rows:
                batches = table.iter_batches(columns=used)
                renamed = (batch.rename_columns(list(map(_column_name, used))) for batch in batches)
                return enumerate((cells for batch in renamed for cells in batch.to_pylist()), 1)

            return _read_rows(file, list(map(_column_name, names)), rows, with_masks)
    except (OSError, pyarrow.ArrowException) as error:
        raise MMRefError(f"Cannot read {file} as Parquet: {error} Write it again.") from error


def guarded(text: str) -> str:
    """As a cell that no spreadsheet runs, and that is read back as `text`."""
    return _GUARD + text if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix(_GUARD) if _FORMULA.match(text) else text


def _column_name(cell: str) -> str:
    return cell.strip().casefold()


def find_header(file: Path) -> tuple[int, str, list[str]]:
    """The line, separator and names that give the most known columns. Titles may come before."""
    with open_text(file) as handle:
        lines = list(itertools.islice(handle, HEADER_WITHIN_LINES))
    readings = [
        (
            number,
            delimiter,
            [_column_name(cell) for cell in next(split_rows([start], delimiter), [])],
        )
        for number, line in enumerate(lines, 1)
        if (start := line[:HEADER_WITHIN_CHARACTERS].strip("\r\n")).strip()
        for delimiter in ",;\t|"
    ]
    if not readings:
        raise MMRefError(f"{file} is empty. It needs a header, and a row for each expression.")
    return max(readings, key=lambda reading: len(COLUMNS.intersection(reading[2])))


def split_rows(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def delimited_rows(file: Path, header_line: int, delimiter: str, header: list[str]) -> Rows:
    width = max(index for index, name in enumerate(header, 1) if name)
    with open_text(file) as handle:
        reader = split_rows(itertools.islice(handle, header_line, None), delimiter)
        next_row = header_line + 1
        try:
            for cells in reader:
                row, next_row = next_row, header_line + reader.line_num + 1
                if next_row > row + 1 and _swallows_rows(cells, delimiter):
                    yield row, MMRefError("A quotation mark opens here and takes in the next rows.")
                elif len(cells) > width and "".join(cells[len(header) :]).strip():
                    yield (
                        row,
                        MMRefError(
                            f"The row has {len(cells)} cells and the header {len(header)}. "
                            f"Put quotation marks around a cell that holds {delimiter!r}."
                        ),
                    )
                else:
                    yield row, dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise MMRefError(
                f"{file}, row {next_row}: {error}. Look there for an unclosed quotation mark."
            ) from error


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines holds a box's worth of separators and digits."""
    texts = (
        cell for cell in cells if cell[:1] + cell.rstrip()[-1:] not in ("[]", "{}")
    )  # No mask.
    pieces = (cell.split(delimiter) for cell in texts if "\n" in cell or "\r" in cell)
    return any(sum(piece.strip()[:1].isdigit() for piece in cell) >= 4 for cell in pieces)


def box_columns_of(file: Path, header: Sequence[str]) -> tuple[str, ...]:
    if repeated := sorted(name for name in COLUMNS if header.count(name) > 1):
        raise MMRefError(f"{file} has the column {repeated[0]!r} twice. Keep one.")
    forms = [form for form in (CORNERS, SIZED) if set(form) <= set(header)]
    if len(forms) == 2:
        raise MMRefError(f"{file} has both x1, y1, x2, y2 and x, y, w, h. Keep one form of box.")
    if not forms and set(CENTRED) <= set(header):  # Beside another form, centres are extras.
        if header.count("cx") + header.count("cy") > 2:
            raise MMRefError(f"{file} has the column cx or cy twice. Keep one.")
        forms = [CENTRED]
    if "targets" in header and {*CORNERS, *SIZED}.isdisjoint(header):  # No text has a target.
        forms = [CORNERS]
    if not forms or not {"image", "text"} <= set(header):
        found = ", ".join(name[:30] for name in header[:20] if name) or "none"
        raise MMRefError(
            f"{file} needs the columns image, text, and either x1, y1, x2, y2 or x, y, w, h "
            f"or cx, cy, w, h. Its columns are: {found}."
        )
    return forms[0]


def _read_rows(
    file: Path,
    header: Sequence[str],
    rows: Callable[[], Rows],
    with_masks: bool,
    usual_mark: str | None = ".",
) -> Annotations:
    box_columns = box_columns_of(file, header)

    def column_cells(columns: Sequence[str]) -> Iterator[Any]:
        whole_rows = (cells for _, cells in rows() if isinstance(cells, dict))
        return (cells.get(column) for cells in whole_rows for column in columns)

    numbers = NumberReader(lambda: column_cells(box_columns), usual_mark)
    has_splits = "split" in header and any(map(_text, column_cells(["split"])))
    collector, sizes = Collector(file, "table"), StatedSizes(header, numbers)
    target_sets = TargetSets(collector)
    sample: dict[str, list[Box]] = {}
    is_in_pixels = False
    for row, cells in rows():
        if isinstance(cells, MMRefError):
            collector.reject(row, None, cells)
            continue
        name, text = _text(cells.get("image")), unguarded(_text(cells.get("text")))
        has_box = any(_text(cells.get(key)) for key in box_columns)
        if not (name or text or has_box):
            continue
        if (name.casefold(), text.casefold()) == ("image", "text"):
            continue  # Joined files repeat their header.
        split = spell_split(_text(cells.get("split"))) or (None if has_splits else UNSPLIT)
        try:
            if isinstance(cells.get("text"), list | dict | bytes):
                raise MMRefError("The text is not one string. Give each expression its own row.")
            count = read_count(_text(cells.get("targets")), text, has_box)
            values: Any = [numbers.read(cells.get(key), key) for key in box_columns if count]
            if split is None:
                raise MMRefError("The split is missing, though other rows have one. Give it.")
            raw = collector.photo(split, name and posixpath.normpath(name.replace("\\", "/")))
            if not count:
                target_sets.add(row, split, raw, text, count, None)
                continue
            box = corners(values, box_columns)
            category = unguarded(_text(cells.get("category")))
            target = collector.add_object(row, split, raw, box, category)
            if with_masks:
                raw.add_mask(row, target, _mask(cells.get("mask"), file))
            if text:
                target_sets.add(row, split, raw, text, count, target)
        except MMRefError as error:
            collector.reject(row, split, error)
            continue
        sizes.add(raw.name, box, cells)
        is_in_pixels |= _text(cells.get("unit")).casefold() in ("px", "pixel", "pixels")
        if len(sample) < SAMPLED_PHOTOS or raw.name in sample:
            written = sample.setdefault(raw.name, [])
            if len(written) < SAMPLED_BOXES and tuple(values) not in written:
                written.append(tuple(values))
        if not text and isinstance(blank := cells.get("text"), str) and blank:
            message = f"The text {blank!r} is blank, so the row is an object that nobody mentions."
            collector.notes.append(Finding(str(file), row, message))
    target_sets.finish()
    collector.state_sizes(sizes.by_photo())
    return replace(collector.finish(), form=box_columns, sample={} if is_in_pixels else sample)


def _mask(cell: Any, table: Path) -> Any:
    """Polygons or run lengths, which may still be JSON text, or else the path of a picture."""
    if isinstance(cell, list | dict):
        return cell
    if (text := _text(cell)) in ("", "[]", "null"):
        return None
    return text if text[0] in "[{" else table.absolute().parent / text.replace("\\", "/")


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    is_empty = cell is None or (isinstance(cell, float) and math.isnan(cell))  # As pandas has it.
    return "" if is_empty else str(cell)
