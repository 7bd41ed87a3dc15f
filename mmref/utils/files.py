"""Files and folders that are written whole or not at all, and the limit on those that are read."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmref.utils.errors import MMRefError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2 * 1024**3

_DRAFT = ".partial-"


def check_file_size(path: Path, limit: int, mend: str) -> None:
    if (size := path.stat().st_size) > limit:
        raise MMRefError(f"{path} has {size:,} bytes; the limit is {limit:,}. {mend}")


def protect_inputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is one of the `inputs`, under whatever name or link."""
    present = {_identity(path): path for path in outputs if path and Path(path).exists()}
    for path in inputs if present else ():
        if Path(path).exists() and (output := present.get(_identity(path))):
            raise MMRefError(f"{output} is the input itself, {path}. Choose another name.")


def _identity(path: StrPath) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_dev, status.st_ino


@contextmanager
def staged(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, which becomes `path` if the block succeeds."""
    target = Path(path).resolve()
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            yield target  # A pipe or a device is written to, never replaced.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            yield draft
            for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
                _sync(file, os.O_RDWR)
            _replace(draft, target)
        # The new name must outlast a power cut, as older files go next. Not every system can.
        with suppress(OSError):
            _sync(target.parent, os.O_RDONLY)
    except OSError as error:
        raise MMRefError(f"Cannot write {path}: {error.strerror or error}.") from error


def remove_drafts(folder: Path) -> None:
    """Clear what killed processes left in a folder in which nobody is writing."""
    for scratch in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def _sync(path: Path, mode: int) -> None:
    handle = os.open(path, mode)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _replace(draft: Path, target: Path) -> None:
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
    else:
        # This takes two renames. A kill between them leaves the old folder whole and in plain view.
        mark = draft.parent.name.rpartition("-")[2]
        previous = target.rename(target.with_name(f"{target.name}.previous-{mark}"))
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise
        previous.rename(draft)


def cache_dir() -> Path:
    """Where mmref keeps what it can make again: $MMREF_CACHE, or else ~/.cache/mmref."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MMREF_CACHE") or user_cache / "mmref")
