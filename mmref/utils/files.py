"""Files and folders that are written whole or not at all, and the limit on those that are read."""

import ctypes
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmref.utils.errors import MMRefError

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2 * 1024**3

_DRAFT = ".partial-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_swept: set[Path] = set()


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
        # Locks on a network folder may not reach other machines, so each clears only its own.
        prefix = f"{_DRAFT}{platform.node()}-"
        with (
            _writing_in(target.parent, prefix),
            tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch,
        ):
            draft = Path(scratch, target.name)
            yield draft
            _flush(draft)
            _replace(draft, target)
    except OSError as error:
        raise MMRefError(f"Cannot write {path}: {error.strerror or error}.") from error


def remove_drafts(folder: Path, prefix: str = _DRAFT) -> None:
    """Clear what killed processes left in a folder in which nobody is writing."""
    for scratch in folder.glob(f"{prefix}*"):
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _writing_in(folder: Path, prefix: str) -> Iterator[None]:
    """Writers share a lock on the folder, so whoever can take it alone knows all drafts as dead."""
    if sys.platform == "win32":
        yield
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        if folder not in _swept:  # Listing a large cache at every write would be slow.
            _swept.add(folder)
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_drafts(folder, prefix)
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(handle, fcntl.LOCK_SH)
        yield
        with suppress(OSError):  # The new name must outlast a power cut, as older files go next.
            os.fsync(handle)
    finally:
        os.close(handle)


def _flush(draft: Path) -> None:
    for file in (draft, *draft.rglob("*")):
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _replace(draft: Path, target: Path) -> None:
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
    elif not _exchange(draft, target):
        # This takes two renames. A kill between them leaves the old folder whole and in plain view.
        mark = draft.parent.name.rpartition("-")[2]
        previous = target.rename(target.with_name(f"{target.name}.previous-{mark}"))
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise
        previous.rename(draft)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, which Linux can do on local file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def cache_dir() -> Path:
    """Where mmref keeps what it can make again: $MMREF_CACHE, or else ~/.cache/mmref."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MMREF_CACHE") or user_cache / "mmref")
