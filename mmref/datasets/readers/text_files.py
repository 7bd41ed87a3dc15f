"""Opening UTF-8 text and JSON, with failures put in a user's terms."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from mmref.utils.errors import MMRefError


@contextmanager
def open_text(file: Path) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as handle:
            yield handle
    except UnicodeDecodeError as error:
        raise MMRefError(
            f"{file} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise MMRefError(f"Cannot read {file}: {error.strerror or error}.") from error


def load_json(file: Path, with_masks: bool = False) -> Any:
    decoder = json.JSONDecoder(object_hook=None if with_masks else _without_mask)
    with open_text(file) as handle:
        return _parse(decoder.decode, handle.read(), file, 1)


def json_lines(file: Path) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with its line number."""
    with open_text(file) as handle:
        for number, line in enumerate(handle, 1):
            if line.strip():
                yield number, _parse(json.loads, line.rstrip(), file, number)


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file, so each unwanted one is dropped as soon as it is read."""
    entry.pop("segmentation", None)
    return entry


def _parse(decode: Callable[[str], Any], text: str, file: Path, first_line: int) -> Any:
    try:
        return decode(text)
    except json.JSONDecodeError as error:
        raise MMRefError(
            f"{file} is not valid JSON at line {first_line + error.lineno - 1}, "
            f"column {error.colno}: {error.msg}. Correct it, or fetch the file again."
        ) from error
    except (RecursionError, ValueError) as error:
        raise MMRefError(f"{file} cannot be read as JSON: {error}.") from error
