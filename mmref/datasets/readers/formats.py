"""Picks the reader for a file, and remembers what it read."""

import functools
from collections.abc import Callable
from pathlib import Path

from mmref.datasets.readers import mdetr, minigpt4, odvg, refer, table, transvg
from mmref.datasets.readers.mentions import Entries
from mmref.datasets.readers.raw import Annotations
from mmref.datasets.readers.text_files import json_lines, load_json, open_text
from mmref.utils.errors import MMRefError
from mmref.utils.files import MAX_FILE_BYTES, check_file_size
from mmref.utils.garbage import collection_paused


def read_annotations(file: Path) -> Annotations:
    """A file's raw records. While it stays unchanged, a process parses it only once."""
    suffix = file.suffix.casefold()
    if suffix not in _READERS:
        raise MMRefError(
            f"{file} is not a kind of annotation file that can be read. "
            f"Use one of: {' '.join(_READERS)}"
        )
    parts = [file, file.with_name(refer.INSTANCES)] if suffix == ".p" else [file]
    return _read_once(file, tuple(map(_version, parts)))


def _version(file: Path) -> tuple[int, ...]:
    if not file.is_file():
        raise MMRefError(f"{file} does not exist. Check the path, or unpack the set again.")
    check_file_size(file, MAX_FILE_BYTES, "Divide it into several files.")
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=8)
def _read_once(file: Path, version: object) -> Annotations:
    with collection_paused():
        return _READERS[file.suffix.casefold()](file)


def _read_json(file: Path) -> Annotations:
    if _is_json_lines(file):
        return _read_entries(file, lambda: json_lines(file))
    content = load_json(file)
    if isinstance(content, dict) and "images" in content:
        return mdetr.read_mdetr(file, content)
    entries = content if isinstance(content, list) else [content]
    return _read_entries(file, lambda: enumerate(entries, 1))


def _is_json_lines(file: Path) -> bool:
    """Goes by the content, since ODVG files are JSON Lines but are named .json."""
    with open_text(file) as handle:
        lines = filter(None, map(str.strip, handle))
        first, second = next(lines, ""), next(lines, "")
    if not first:
        raise MMRefError(f"{file} is empty. It needs an entry for each expression.")
    return first.startswith("{") and first.endswith("}") and second.startswith("{")


def _read_entries(file: Path, entries: Callable[[], Entries]) -> Annotations:
    first = next((entry for _, entry in entries() if isinstance(entry, dict) and entry), {})
    if "grounding" in first:
        return odvg.read_odvg(file, entries())
    if "img_id" in first and "bbox" in first:
        return minigpt4.read_minigpt4(file, entries())
    return table.read_json_rows(file, entries)


_READERS: dict[str, Callable[[Path], Annotations]] = {
    ".csv": table.read_delimited,
    ".tsv": table.read_delimited,
    ".txt": table.read_delimited,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".parquet": table.read_parquet,
    ".json": _read_json,
    ".pth": transvg.read_transvg,
    ".p": refer.read_refer,
}
