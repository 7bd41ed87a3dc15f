"""Picks the reader for a file, and remembers what it read."""

import functools
from collections.abc import Callable
from pathlib import Path

from mmref.datasets.readers import mdetr, minigpt4, odvg, refer, table, transvg
from mmref.datasets.readers.coco_detection import read_coco_detection
from mmref.datasets.readers.coco_files import CocoFile
from mmref.datasets.readers.mentions import Entries
from mmref.datasets.readers.raw import Annotations
from mmref.datasets.readers.text_files import json_lines, load_json, open_text
from mmref.utils.errors import MMRefError
from mmref.utils.files import MAX_FILE_BYTES, check_file_size
from mmref.utils.garbage import collection_paused


def read_annotations(file: Path, with_masks: bool = False) -> Annotations:
    """A file's raw records. While it stays unchanged, a process parses it only once."""
    suffix = file.suffix.casefold()
    if suffix not in _READERS:
        raise MMRefError(
            f"{file} is not a kind of annotation file that can be read. "
            f"Use one of: {' '.join(_READERS)}"
        )
    parts = [file, file.with_name(refer.INSTANCES)] if refer.is_refs_file(file) else [file]
    return _read_once(file, with_masks, tuple(map(_version, parts)))


def _version(file: Path) -> tuple[int, ...]:
    if not file.is_file():
        raise MMRefError(f"{file} does not exist. Check the path, or unpack the set again.")
    check_file_size(file, MAX_FILE_BYTES, "Divide it into several files.")
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=8)
def _read_once(file: Path, with_masks: bool, version: object) -> Annotations:
    with collection_paused():
        return _READERS[file.suffix.casefold()](file, with_masks)


def _read_json(file: Path, with_masks: bool) -> Annotations:
    if refer.is_refs_file(file):
        return refer.read_refer(file, with_masks)
    if _is_json_lines(file):
        return _read_entries(file, lambda: json_lines(file), with_masks)
    content = load_json(file, with_masks)
    if isinstance(content, dict) and "images" in content:
        coco = CocoFile.of(file, content)
        has_captions = any(isinstance(entry, dict) and "caption" in entry for entry in coco.photos)
        return (mdetr.read_mdetr if has_captions else read_coco_detection)(file, coco)
    entries = content if isinstance(content, list) else [content]
    return _read_entries(file, lambda: enumerate(entries, 1), with_masks)


def _is_json_lines(file: Path) -> bool:
    """Goes by the content, since ODVG files are JSON Lines but are named .json."""
    with open_text(file) as handle:
        lines = filter(None, map(str.strip, handle))
        first, second = next(lines, ""), next(lines, "")
    if not first:
        raise MMRefError(f"{file} is empty. It needs an entry for each expression.")
    return first.startswith("{") and first.endswith("}") and second.startswith("{")


def _read_entries(file: Path, entries: Callable[[], Entries], with_masks: bool) -> Annotations:
    first = next((entry for _, entry in entries() if isinstance(entry, dict) and entry), {})
    if "grounding" in first:
        return odvg.read_odvg(file, entries())
    if "img_id" in first and "bbox" in first:
        return minigpt4.read_minigpt4(file, entries())
    return table.read_json_rows(file, entries, with_masks)


_READERS: dict[str, Callable[[Path, bool], Annotations]] = {
    ".csv": table.read_delimited,
    ".tsv": table.read_delimited,
    ".txt": table.read_delimited,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".parquet": table.read_parquet,
    ".json": _read_json,
    ".pth": lambda file, _: transvg.read_transvg(file),
    ".p": refer.read_refer,
}
