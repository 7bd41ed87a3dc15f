"""A plain table as labels that can be changed, while every other row and cell stays as written."""

import codecs
import hashlib
import io
import math
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mmref.datasets.readers import table as reader
from mmref.datasets.readers.numbers import NumberReader
from mmref.datasets.readers.raw import CORNERS, SIZED, Box, corners
from mmref.datasets.readers.target_sets import read_count
from mmref.datasets.writers.table import safe_cell
from mmref.utils.errors import MMRefError

_NEEDS_QUOTES = re.compile(r'^\s|[",;|\t\r\n]')  # A spreadsheet may split at any of these.


@dataclass(frozen=True)
class Target:
    box: Box
    mask: str = ""  # As in its cell.


@dataclass(frozen=True)
class Label:
    """A text and the objects that it means in one photo. With none, the thing is not there.

    Attributes:
        id: It lasts through changes, and no other label of the photo has it.
        doubt: The model's, from 0 to 1, until a person has reviewed its answer.
        cells: The other columns of its rows, so that undoing its removal brings them back.
    """

    id: str
    text: str
    objects: tuple[Target, ...]
    doubt: float | None = None
    cells: tuple[dict[str, str], ...] = field(default=(), compare=False)


@dataclass(eq=False)
class _Row:
    """`count` is None if the row is no label. `text` is as in the file, without its line end."""

    text: str
    cells: dict[str, str]
    count: int | None = None
    box: Box | None = None

    def get(self, column: str) -> str:
        return self.cells.get(column, "").strip()


def wording(text: str) -> str:
    """What the rows of one expression have in common."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class EditableTable:
    """A CSV or TSV file in memory. It is refused if its rows cannot be told apart.

    Attributes:
        labels: By the photo's path from the table, and then by id.
        unusable: How many rows have a fault that keeps them from being labels.
    """

    def __init__(self, file: Path | None = None) -> None:
        self.content = file.read_bytes() if file and file.exists() else b""
        root = f"{file.parent.resolve().as_posix()}/" if file else ""
        self._title, self._heading = "", ",".join(["image", "text", *CORNERS, "targets"])
        self._delimiter, self._header = ",", self._heading.split(",")
        self._form: tuple[str, ...] = CORNERS
        self._line_end = "\r\n" if b"\r\n" in self.content else "\n"
        self._rows = self._read(file) if file and self.content.strip() else []
        self._numbers = NumberReader(
            lambda: (row.cells.get(key) for row in self._rows for key in self._form),
            None if self._delimiter == ";" else ".",
        )
        self._has_splits = any(row.get("split") for row in self._rows)
        self.labels: dict[str, dict[str, Label]] = {}
        self._rows_of: dict[str, dict[str, list[_Row]]] = {}
        self.unusable = 0
        by_photo: dict[str, list[_Row]] = {}
        for row in self._rows:
            if row.get("image") and row.get("image").casefold() != "image":
                self._interpret(row)
                self.unusable += row.count is None
                name = posixpath.normpath(row.get("image").replace("\\", "/"))
                by_photo.setdefault(name.removeprefix(root), []).append(row)
        for photo, rows in by_photo.items():
            self._index(photo, rows)

    def _read(self, file: Path) -> list[_Row]:
        start, self._delimiter, self._header = reader.find_header(file)
        self._form = reader.box_columns_of(file, self._header)
        parsed = list(reader.delimited_rows(file, start, self._delimiter, self._header))
        lines = io.StringIO(self.content.decode("utf-8-sig", "replace"), newline="").readlines()
        self._title = "".join(lines[: start - 1])
        self._heading = "".join(lines[start - 1 : start]).rstrip("\r\n")
        rows = []
        ends = [number for number, _ in parsed[1:]] + [len(lines) + 1]
        for (number, cells), end in zip(parsed, ends, strict=False):
            if isinstance(cells, MMRefError):
                raise MMRefError(f"{file}, row {number}: {cells}")
            rows.append(_Row("".join(lines[number - 1 : end - 1]).rstrip("\r\n"), cells))
        if rows and len(list(reader.split_rows([rows[-1].text, "next"], self._delimiter))) < 2:
            raise MMRefError(f"{file}, row {parsed[-1][0]}: A quotation mark is never closed.")
        return rows

    def _interpret(self, row: _Row) -> None:
        with suppress(MMRefError):
            count = read_count(row.get("targets"), row.get("text"), any(map(row.get, self._form)))
            numbers = [self._numbers.read(row.get(key), key) for key in self._form if count]
            if all(map(math.isfinite, numbers)):
                row.count, row.box = count, corners(numbers, self._form) if count else None

    def _index(self, photo: str, rows: Iterable[_Row]) -> None:
        """Rows form labels as they form expressions. A copied row's id joins nothing."""
        groups: dict[object, list[_Row]] = {}
        for row in rows:
            if row.count is not None:
                key = row if row.count == 1 else wording(row.get("text"))
                groups.setdefault(key, []).append(row)
        self.labels[photo], self._rows_of[photo] = {}, {}
        own = {"image", "text", "targets", "mask", "doubt", "mmref_id", "", *self._form}
        times: Counter[str] = Counter()
        for group in groups.values():
            first = group[0]
            text = reader.unguarded(first.get("text"))
            targets = {x.box: Target(x.box, x.get("mask")) for x in group if x.box}
            name = reader.unguarded(first.get("mmref_id"))
            name = name or "r" + hashlib.sha1(repr((text, *targets)).encode()).hexdigest()[:11]
            times[name] += 1
            name += f"~{times[name]}" * (times[name] > 1)
            others = tuple({k: v for k, v in x.cells.items() if v and k not in own} for x in group)
            label = Label(name, text, tuple(targets.values()), _doubt(first), others)
            self.labels[photo][name], self._rows_of[photo][name] = label, group

    def put(self, photos: Mapping[str, Sequence[Label]]) -> bytes:
        """Make these the photos' labels, and give the file's new content."""
        self._add_columns([label for labels in photos.values() for label in labels])
        replaced: dict[_Row, list[_Row]] = {}
        added: list[_Row] = []
        for photo, labels in photos.items():
            old, old_rows = self.labels.get(photo, {}), self._rows_of.get(photo, {})
            beside = [row for rows in old_rows.values() for row in rows]
            rows_of = {
                label.id: old_rows[label.id]
                if old.get(label.id) == label and not _is_numbered(label, old_rows[label.id])
                else self._rows_for(photo, label, old_rows.get(label.id, []), beside)
                for label in labels
            }
            for name, (first, *rest) in old_rows.items():
                if rows_of.get(name) is not old_rows[name]:
                    replaced |= {first: rows_of.get(name, []), **{row: [] for row in rest}}
            new = [row for name, rows in rows_of.items() if name not in old for row in rows]
            added += new
            self._index(photo, [x for row in beside for x in replaced.get(row, [row])] + new)
        self._rows = [x for row in self._rows for x in replaced.get(row, [row])] + added
        lines = [self._title + self._heading, *(row.text for row in self._rows), ""]
        text = self._line_end.join(lines)
        needs_mark = self.content.isascii() and not text.isascii()  # For Excel.
        has_mark = needs_mark or self.content.startswith(codecs.BOM_UTF8)
        return codecs.BOM_UTF8 * has_mark + text.encode()

    def _rows_for(
        self, photo: str, label: Label, old: list[_Row], beside: list[_Row]
    ) -> list[_Row]:
        """Each object takes over the row with its box, or else one that has become free."""
        boxes = [target.box for target in label.objects]
        free = iter([row for row in old if row.box not in boxes])
        rows, targets = [], label.objects or (None,)
        for place, target in enumerate(targets):
            box = target.box if target else None
            model = next((x for x in old if x.box == box), None) or next(free, None)
            cells = {} if model else {"image": safe_cell("image", photo)}
            if not model and place < len(label.cells):
                cells = {k: v for k, v in label.cells[place].items() if k in self._header} | cells
            known = (model.cells if model else {}) | cells
            if self._has_splits and not known.get("split", "").strip():
                cells["split"] = next(filter(None, (x.get("split") for x in beside)), "train")
            if not model or model.box != box:
                cells |= self._box_cells(box)
                twins = (x.get("category") for x in beside if box and x.box == box)
                if category := next(filter(None, twins), None):  # An object has only one.
                    cells["category"] = category
            cells |= {
                "text": reader.guarded(label.text),
                "targets": str(len(boxes)),
                "mmref_id": reader.guarded(label.id),
                "doubt": "" if label.doubt is None else self._number(label.doubt),
                "mask": reader.guarded(target.mask) if target else "",
            }
            rows.append(self._changed(model, cells))
        return rows

    def _box_cells(self, box: Box | None) -> dict[str, str]:
        if box is None:
            return dict.fromkeys(self._form, "")
        x1, y1, x2, y2 = box
        start = (x1, y1) if self._form == SIZED else ((x1 + x2) / 2, (y1 + y2) / 2)
        numbers = box if self._form == CORNERS else (*start, x2 - x1, y2 - y1)
        return dict(zip(self._form, map(self._number, numbers), strict=True))

    def _number(self, number: float) -> str:
        text = f"{number:.15g}"
        text += "0" * (text[-4:-3] == ".")  # "1.250" could mean 1250.
        return text.replace(".", "," if self._delimiter == ";" else ".")

    def _changed(self, model: _Row | None, cells: dict[str, str]) -> _Row:
        written = self._cells_in(model.text) if model else []
        written += [""] * (len(self._header) - len(written))
        written = [cells.get(name, x) for name, x in zip(self._header, written, strict=False)]
        row = _Row(
            self._delimiter.join(map(_quoted, written)),
            dict(zip(self._header, written, strict=True)),
        )
        self._interpret(row)
        return row

    def _add_columns(self, labels: Sequence[Label]) -> None:
        is_needed = {
            **dict.fromkeys((*self._form, "mmref_id"), True),
            "targets": any(len(label.objects) != 1 for label in labels),
            "doubt": any(label.doubt is not None for label in labels),
            "mask": any(target.mask for label in labels for target in label.objects),
        }
        if names := [name for name in is_needed if is_needed[name] and name not in self._header]:
            self._heading += "".join(self._delimiter + name for name in names)
            self._header += names
            for row in self._rows:
                if row.text.strip():  # Some readers refuse a short row.
                    missing = len(self._header) - len(self._cells_in(row.text))
                    row.text += self._delimiter * missing

    def _cells_in(self, text: str) -> list[str]:
        return next(reader.split_rows([text], self._delimiter))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _is_numbered(label: Label, rows: list[_Row]) -> bool:
    """Whether its id depends on a twin further up, and so has to be written down to last."""
    return "~" in label.id and rows[0].get("mmref_id") != label.id


def _doubt(row: _Row) -> float | None:
    with suppress(ValueError):
        if 0 <= (doubt := float(row.get("doubt").replace(",", "."))) <= 1:
            return doubt
    return None
