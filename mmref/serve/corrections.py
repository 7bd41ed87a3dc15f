"""Corrected boxes as a zip of their photos and a plain table."""

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import IO
from zipfile import ZipFile

from PIL import Image
from starlette.datastructures import FormData, UploadFile

from mmref.datasets.readers.raw import CORNERS
from mmref.datasets.validation import clip_box
from mmref.datasets.writers.table import write_rows
from mmref.serve.fields import as_text, parse_json
from mmref.serve.schemas import HOW_TO_UPLOAD, Correction, SentFile, validated
from mmref.utils.errors import MMRefError
from mmref.utils.photo_formats import PHOTO_SUFFIXES
from mmref.utils.photos import photo_size

TABLE = "corrections.csv"


def write_corrections(form: FormData, max_bytes: int, target: IO[bytes]) -> None:
    """Check what was sent as `mmref check` would. One part, of up to `max_bytes`, is in memory."""
    listed = form.get("corrections", "[]")
    if not isinstance(listed, str):
        listed = as_text(_read(listed, max_bytes).content)
    entries = parse_json(listed)
    if not entries or not isinstance(entries, list):
        raise MMRefError("Send `corrections`, a JSON list of {photo, text, box}, and their photos.")
    corrections = [validated(Correction, entry) for entry in entries]
    parts: Sequence[UploadFile | str] = form.getlist("photo")
    with ZipFile(target, "w") as archive:
        stored: dict[int, tuple[str, tuple[int, int]]] = {}
        for index in sorted({correction.photo for correction in corrections}):
            if index >= len(parts) or isinstance(part := parts[index], str):
                raise MMRefError(f"Photo {index}, counting from 0, is missing. {HOW_TO_UPLOAD}.")
            stored[index] = _store(_read(part, max_bytes), archive)
        rows = []
        for correction in corrections:
            path, size = stored[correction.photo]
            rows.append((path, correction.text, *clip_box(correction.box, size)))
        write_rows(table := io.BytesIO(), ["image", "text", *CORNERS], rows)
        archive.writestr(TABLE, table.getvalue())


def _read(part: UploadFile, max_bytes: int) -> SentFile:
    if (part.size or 0) > max_bytes:
        raise MMRefError(f"{part.filename!r} is past the limit of {max_bytes:,} bytes. Reduce it.")
    part.file.seek(0)
    return SentFile(part.filename or "", part.file.read())


def _store(photo: SentFile, archive: ZipFile) -> tuple[str, tuple[int, int]]:
    with photo.named_in_errors():
        size = photo_size(photo.content)
    path = f"photos/{_safe_name(photo)}"
    if path not in archive.namelist():
        archive.writestr(path, photo.content)
    return path, size


def _safe_name(photo: SentFile) -> str:
    """The hash keeps namesakes apart, even when several zips are unpacked into one folder."""
    name = PureWindowsPath(photo.name)  # It splits at both kinds of slash.
    stem = "-".join(re.findall(r"\w+", name.stem))[:50] or "photo"
    suffix = name.suffix.lower()
    if suffix not in PHOTO_SUFFIXES:
        suffix = f".{Image.open(io.BytesIO(photo.content)).format}".lower()
    return f"{stem}-{hashlib.sha256(photo.content).hexdigest()[:10]}{suffix}"
