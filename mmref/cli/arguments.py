"""Tells photos from texts in `mmref predict PHOTO... TEXT...`."""

import difflib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from mmref.utils.errors import MMRefError
from mmref.utils.live import check_live, is_live, without_secrets
from mmref.utils.media import VIDEO_SUFFIXES
from mmref.utils.photo_formats import IMAGE_SUFFIXES

_SUFFIX = re.compile(r"(?<=\S)\.[a-z][a-z0-9]{1,4}$")
_SPELT_AS_PATH = re.compile(r"^(\.{0,2}|~|[a-z]:)[/\\]|\S[/\\]$")
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".webp", ".tiff", ".mp4")
_exists = os.path.lexists  # Unlike Path's, it takes a text that is too long for a name.


def _is_path(argument: str) -> bool:
    """Plain words never are, even if a file or a folder has that name."""
    lower = argument.lower()
    if _SPELT_AS_PATH.search(lower) or Path(lower).suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return True
    if suffix := _SUFFIX.search(lower):  # "1.jgp" is a path, and "the van of acme.com" is not.
        is_typo = difflib.get_close_matches(suffix[0], _COMMON_SUFFIXES, cutoff=0.7)
        if is_typo or " " not in argument or _exists(argument):
            return True
    parent = os.path.split(argument)[0]  # "black/white" is a text, unless there is such a folder.
    return bool(parent) and _exists(argument if " " in argument else parent)


def split_arguments(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The paths, which all exist, and the texts after them."""
    count = 1 + max((n for n, argument in enumerate(arguments) if _is_path(argument)), default=0)
    # A name such as IMG_0002 or day2 is no plain word. The last argument is left for a text.
    while count < len(arguments) - 1 and _is_numbered_name(arguments[count]):
        count += 1
    paths, texts = arguments[:count], list(arguments[count:])
    for position, path in enumerate(paths):
        if not _exists(path):
            mend = " Texts come last, and are written without a dot or a slash." if position else ""
            raise MMRefError(f"The photo {path} does not exist. Check the path.{mend}")
    if not texts:
        raise MMRefError('There is no text. Describe the object after the photos: "the left cup".')
    for text in filter(_exists, texts):
        print(f"mmref: note: {text!r} is read as a text; its path is ./{text}", file=sys.stderr)
    return list(map(Path, paths)), texts


def live_argument(arguments: Sequence[str]) -> str | None:
    """The camera or stream, if there is one. It is then the only source, and texts follow it."""
    live = next(filter(is_live, arguments), None)
    if live:
        check_live(live)
        if any(is_live(argument) or _is_path(argument) for argument in arguments[1:]):
            raise MMRefError(f"Give {without_secrets(live)} first, and only texts after it.")
    return live


def _is_numbered_name(argument: str) -> bool:
    return bool(re.search(r"[\d_]", argument)) and _exists(argument)
