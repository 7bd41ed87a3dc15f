"""What makes two photos the same one: equal bytes, or equal COCO ids."""

import base64
import functools
import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmref.datasets.readers.mentions import coco_id

DIGEST_LENGTH = 8  # Base64 digits. Among 100,000 photos, one in 10^9 others is taken for one.
_COCO_2017_NAME = re.compile(r"(?:train|val)2017[/\\](\d{12})\.\w+$")
_READERS = 8

Version = tuple[int, ...]  # A file's size, and what else tells that it has changed.


def text_digest(text: str) -> str:
    return _shortened(hashlib.sha256(text.encode(errors="replace")).digest())


def photo_digests(paths: Iterable[str]) -> dict[str, set[str]]:
    """The digests of each photo's bytes, if it is there, and of its COCO id, if it has one."""
    versions = {path: _version(path) for path in set(paths)}
    return _digests(versions, [path for path, version in versions.items() if version])


def first_copies(paths: Iterable[str], reads: bool = True) -> dict[str, str]:
    """For each path, the first in order of those that hold the same photo.

    Args:
        reads: Whether to compare bytes too. Only files of equal size are read.
    """
    versions = {path: _version(path) if reads else () for path in sorted(set(paths))}
    sizes = Counter(version[:1] for version in versions.values())
    # Among themselves, COCO photos go by their ids, as in the published splits.
    doubtful = {x[:1] for path, x in versions.items() if sizes[x[:1]] > 1 and not coco_id(path)}
    alike = [path for path, version in versions.items() if version and version[:1] in doubtful]
    parents = {path: path for path in versions}

    def root(path: str) -> str:
        while parents[path] != path:
            path = parents[path]
        return path

    holders: dict[str, str] = {}
    for path, digests in _digests(versions, alike).items():
        for digest in digests:
            first, second = sorted([root(path), root(holders.setdefault(digest, path))])
            parents[second] = first
    return {path: root(path) for path in versions}


def _digests(versions: dict[str, Version], to_read: list[str]) -> dict[str, set[str]]:
    digests = {path: _coco_digest(path) for path in versions}

    def read_share(start: int) -> None:
        for path in to_read[start::_READERS]:
            digests[path].update(_file_digest(path, versions[path]))

    with ThreadPoolExecutor(_READERS) as readers:
        list(readers.map(read_share, range(min(_READERS, len(to_read)))))
    return digests


def _coco_digest(path: str) -> set[str]:
    """COCO photos are often resized, and keep their ids from the 2014 release to that of 2017."""
    number = int(match[1]) if (match := _COCO_2017_NAME.search(path)) else coco_id(path)
    return set() if number is None else {text_digest(f"COCO {number}")}


def _version(path: str) -> Version:
    try:
        status = os.stat(path)  # noqa: PTH116 (A Path for each photo would take longer.)
    except (OSError, ValueError):
        return ()
    is_file = stat.S_ISREG(status.st_mode) and status.st_size
    return (status.st_size, status.st_ino, status.st_ctime_ns) if is_file else ()


@functools.lru_cache(maxsize=2**17)
def _file_digest(path: str, version: Version) -> tuple[str, ...]:
    try:
        with Path(path).open("rb") as file:
            return (_shortened(hashlib.file_digest(file, "sha256").digest()),)
    except OSError:  # Whoever needs its pixels reports that.
        return ()


def _shortened(digest: bytes) -> str:
    return base64.b64encode(digest).decode()[:DIGEST_LENGTH]
