"""The fields of a request, from a form, JSON, the query string or a bare photo."""

import json
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import UploadFile
from starlette.requests import Request

from mmref.serve.limits import MAX_TEXT_BYTES, MB
from mmref.serve.schemas import SentFile
from mmref.utils.errors import MMRefError

_TEXT_NAMES = ("text", "texts", "expression", "expressions", "query", "prompt")
_USUAL_NAMES = {**dict.fromkeys(_TEXT_NAMES, "text"), "all": "find_all"}

Pairs = list[tuple[str, Any]]


async def read_fields(request: Request) -> dict[str, Any]:
    """Values by their usual names. `text` is a list, and the rest are given once."""
    fields: dict[str, Any] = {}
    for name, value in _from_form(request.query_params.multi_items()) + await _from_body(request):
        if name == "text":
            fields.setdefault(name, []).extend(value if isinstance(value, list) else [value])
        elif value is None or value == "":  # As a form's blank fields are sent.
            continue
        elif name in fields:
            raise MMRefError(f"The field {name[:50]!r} is given twice. Send one in a request.")
        else:
            fields[name] = value
    return fields


def as_text(content: bytes) -> str:
    if len(content) > MAX_TEXT_BYTES:
        raise MMRefError(f"The fields beside the photo are past {MAX_TEXT_BYTES // MB} MB.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise MMRefError("The fields beside the photo must be UTF-8 text.") from None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MMRefError(f"The JSON cannot be read: {error}.") from None


async def _from_body(request: Request) -> Pairs:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "multipart/form-data":
        async with request.form() as form:
            return _from_form([_read_part(*part) for part in form.multi_items()])
    body = await request.body()
    if kind == "application/json":
        entries = parse_json(as_text(body))
        if not isinstance(entries, dict):
            raise MMRefError('The JSON must be an object, as in {"photo_id": ..., "text": ...}.')
        return [(_usual_name(name), value) for name, value in entries.items()]
    # `curl --data-binary @PHOTO` calls a photo a form, so the content has to decide.
    if kind == "application/x-www-form-urlencoded" and b"=" in body[:50] and b"\0" not in body:
        return _from_form(parse_qsl(as_text(body), keep_blank_values=True))
    return [("photo", SentFile("", body))] if body else []


def _read_part(name: str, part: UploadFile | str) -> tuple[str, Any]:
    if isinstance(part, str):
        return name, part
    # `await part.read()` would use many threads, and glibc keeps what each of them has freed.
    content = part.file.read()
    return "photo", SentFile(part.filename or "", content) if part.filename or content else None


def _from_form(pairs: Pairs) -> Pairs:
    named = ((_usual_name(name), value) for name, value in pairs)
    return [(name, _expressions(value) if name == "text" else value) for name, value in named]


def _usual_name(name: str) -> str:
    return _USUAL_NAMES.get(name, name)


def _expressions(value: str) -> list:
    """A form's field holds one expression, one on each line, or a JSON list of them."""
    if value.lstrip().startswith('["'):
        return parse_json(value)
    return [line for line in value.splitlines() if line.strip()] or [value]
