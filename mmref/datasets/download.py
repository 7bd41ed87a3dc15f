"""Fetches the official annotations and photos, carrying on where an earlier try stopped."""

import contextlib
import http.client
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from rich.progress import Progress, TaskID

from mmref.datasets.archives import (
    MAX_UNPACKED_BYTES,
    DamagedArchiveError,
    already_there,
    is_installed,
    unpack,
)
from mmref.datasets.sources import COCO_SETS
from mmref.utils.errors import MMRefError

# The annotations' own host is down, so they come from the Wayback Machine's copies of it.
_ARCHIVED = (
    "https://web.archive.org/web/{}/https://bvisionweb1.cs.unc.edu/licheng/referit/data/{}.zip"
)
URLS = {
    "refcoco": _ARCHIVED.format("20220413011718", "refcoco"),
    "refcoco+": _ARCHIVED.format("20220413011656", "refcoco+"),
    "refcocog": _ARCHIVED.format("20220413012904", "refcocog"),
    "refclef": _ARCHIVED.format("20220413011817", "refclef"),
    "train2014": "http://images.cocodataset.org/zips/train2014.zip",
}
DEFAULT_NAMES = (*COCO_SETS, "train2014")
TIMEOUT_SECONDS = 60
FRUITLESS_TRIES = 3
_CHUNK_BYTES = 1024**2


def install(
    names: Sequence[str],
    zips: Sequence[Path],
    root: Path,
    progress: Progress,
    mirror: str | None = None,
    keep_zips: bool = False,
) -> None:
    """Fill a refer root from the user's own `zips`, then by fetching those `names` it lacks."""
    names = [name.casefold() for name in names or (() if zips else DEFAULT_NAMES)]
    if unknown := [name for name in names if name not in URLS]:
        raise MMRefError(
            f"There is nothing named {unknown[0]!r} to fetch. Choose from {', '.join(URLS)}, "
            "or pass --zip with a file that you have."
        )
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise MMRefError(f"The mirror {mirror} is not an http(s) address. For files, pass --zip.")
    for file in zips:
        unpack(file, root, progress)
    for name in names:
        if is_installed(name, root):
            progress.console.print(already_there(name, root), markup=False, soft_wrap=True)
            continue
        url = f"{mirror.rstrip('/')}/{urllib.parse.quote(name)}.zip" if mirror else URLS[name]
        file = root / "downloads" / f"{name}.zip"
        if not file.is_file():
            fetch(url, file, progress)
        try:
            unpacked = unpack(file, root, progress)
        except DamagedArchiveError as error:
            file.unlink()
            raise MMRefError(
                f"What {url} sent is not a whole zip, and was discarded. "
                "Run the command again, or pass --mirror or --zip."
            ) from error
        if name not in unpacked:
            raise MMRefError(f"{file} holds no {name} folder. Remove it, and use another source.")
        if not keep_zips:
            file.unlink()
            with contextlib.suppress(OSError):  # It may hold other downloads.
                file.parent.rmdir()


def fetch(url: str, file: Path, progress: Progress) -> None:
    """Download to `file`, which appears only when whole. Retries for as long as it gets further."""
    part = file.with_name(f"{file.name}.part")
    task = progress.add_task(f"Fetching {file.name}", total=None)
    furthest, fruitless = 0, 0
    while True:
        try:
            part.parent.mkdir(parents=True, exist_ok=True)
            _fetch_rest(url, part, progress, task)
            part.replace(file)
            return
        except MMRefError:
            part.unlink()
            raise
        except (OSError, ValueError, http.client.HTTPException) as error:
            size = _size(part)
            furthest, fruitless = (size, 0) if size > furthest else (furthest, fruitless + 1)
            if fruitless == FRUITLESS_TRIES:
                raise MMRefError(
                    f"Cannot fetch {url} into {part.parent}: {error}. "
                    "Run the command again to resume, or pass --mirror or --zip."
                ) from error


def _size(part: Path) -> int:
    return part.stat().st_size if part.is_file() else 0


def _fetch_rest(url: str, part: Path, progress: Progress, task: TaskID) -> None:
    start = _size(part)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        error.close()
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to fetch. The zip's checksums will tell if it is whole.
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        start = 0  # This server cannot resume, and sends everything.
    length = response.headers.get("Content-Length")
    total = None if length is None else start + int(length)
    progress.update(task, completed=start, total=total)
    with response, part.open("ab" if start else "wb") as handle:
        while chunk := response.read1(_CHUNK_BYTES):
            if max(total or 0, handle.tell()) > MAX_UNPACKED_BYTES:
                raise MMRefError(
                    f"{url} sends over {MAX_UNPACKED_BYTES:,} bytes, more than any official zip."
                )
            handle.write(chunk)
            progress.advance(task, len(chunk))
    if total is not None and _size(part) < total:
        raise ConnectionError(f"the connection closed after {_size(part):,} of {total:,} bytes")
