"""Corrected boxes as a zip of their photos and a plain table, and such a table read back."""

import hashlib
import io
import re
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import IO
from zipfile import ZipFile

from PIL import Image
from starlette.datastructures import FormData, UploadFile

from mmref.datasets.validation import clip_box
from mmref.datasets.writers.editing import EditableTable, Label, Target
from mmref.serve.fields import as_text, parse_json
from mmref.serve.label_checks import checked
from mmref.serve.schemas import HOW_TO_UPLOAD, Correction, SentFile, validated
from mmref.utils.errors import MMRefError
from mmref.utils.photo_formats import PHOTO_SUFFIXES
from mmref.utils.photos import photo_size
from mmref.utils.words import split_words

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
        labels: dict[tuple[str, tuple[int, int]], list[Label]] = {}
        for number, entry in enumerate(corrections, 1):
            path, size = photo = stored[entry.photo]
            given = [Target(entry.box)] if entry.box else entry.objects or ()
            try:
                objects = tuple(Target(clip_box(x.box, size), x.mask) for x in given)
            except MMRefError as error:
                raise MMRefError(f"{entry.text[:50]!r} in {path}: {error}") from None
            labels.setdefault(photo, []).append(Label(f"c{number}", entry.text, objects))
        photos = {path: checked(own, size) for (path, size), own in labels.items()}
        archive.writestr(TABLE, EditableTable().put(photos))


def read_table(sent: SentFile) -> dict:
    """Each photo's path with its labels, and how many rows cannot be used."""
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, TABLE)).write_bytes(sent.content)
        try:
            table = EditableTable(file)
        except MMRefError as error:
            raise MMRefError(str(error).replace(str(file), repr(sent.name))) from None
    usable = {photo: list(filter(_is_usable, own.values())) for photo, own in table.labels.items()}
    left_out = sum(len(own) - len(usable[photo]) for photo, own in table.labels.items())
    photos = [(photo, list(map(asdict, labels))) for photo, labels in usable.items()]
    return {"photos": photos, "unusable": table.unusable + left_out}


def _is_usable(label: Label) -> bool:
    try:
        for target in label.objects:
            clip_box(target.box, None)
        return not label.text or bool(split_words(label.text))
    except MMRefError:
        return False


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
