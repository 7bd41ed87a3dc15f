"""Files and folders that are written whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmref.core.errors import MMRefError

StrPath = str | os.PathLike[str]


@contextmanager
def staged(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, which becomes `path` if the block succeeds."""
    target = Path(path).resolve()
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            yield target  # A pipe or a device is written to, never replaced.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            yield draft
            _flush(draft)
            _replace(draft, target)
    except OSError as error:
        raise MMRefError(f"Cannot write {path}: {error.strerror or error}.") from error


def _flush(draft: Path) -> None:
    for file in (draft, *draft.rglob("*")):
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _replace(draft: Path, target: Path) -> None:
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
        return
    # A folder cannot be renamed over another, so the old one stays whole under a second name.
    previous = target.with_name(f".{target.name}.previous")
    shutil.rmtree(previous, ignore_errors=True)
    target.rename(previous)
    draft.rename(target)
    shutil.rmtree(previous)


def cache_dir() -> Path:
    """Where mmref keeps what it can make again: $MMREF_CACHE, or else ~/.cache/mmref."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MMREF_CACHE") or user_cache / "mmref")
