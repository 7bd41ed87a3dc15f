"""Pickles of plain data, read without letting them name a class or a function."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NoReturn

from mmref.utils.errors import MMRefError
from mmref.utils.files import MAX_FILE_BYTES, StrPath
from mmref.utils.sandbox import MAX_MEMORY, run_in_sandbox

_GROWTH = 40  # In memory, annotations take up to about twenty times their size on disk.
_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")


def load_plain_pickle(path: StrPath) -> Any:
    """The lists, dicts, strings and numbers in a file from `pickle.dump` or `torch.save`."""
    try:
        size = Path(path).stat().st_size
        run_in_sandbox(lambda: _spell_out(_load(path)), size, min(_GROWTH * size, MAX_MEMORY))
        return _load(path)
    except OSError as error:
        raise MMRefError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # Damaged bytes make the unpickler raise nearly anything.
        raise MMRefError(
            f"Cannot read {path}: {str(error) or type(error).__name__}. It must be a whole pickle "
            "of lists, dicts, strings and numbers only; fetch it again, or save it so."
        ) from error


def _load(path: StrPath) -> Any:
    with Path(path).open("rb") as file:
        return _load_zipped(file) if file.peek(4).startswith(b"PK\3\4") else _load_flat(file)


def _spell_out(content: object) -> None:
    """Visit each value wherever it occurs, as a reader will: a list can hold another many times."""
    writer = pickle.Pickler(io.BytesIO())
    writer.fast = True
    writer.dump(content)


def _load_next(file: IO[bytes]) -> Any:
    return _PlainUnpickler(file, encoding="utf-8").load()  # For Python 2's byte strings.


def _load_flat(file: IO[bytes]) -> Any:
    first = _load_next(file)
    if first != _TORCH_MAGIC_NUMBER:
        return first
    _version, _platform, content = (_load_next(file) for _ in range(3))
    return content


def _load_zipped(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = [item for item in archive.infolist() if item.filename.endswith("/data.pkl")]
        if len(members) != 1:
            raise pickle.UnpicklingError("it is a zip archive that torch.save did not write")
        if members[0].file_size > MAX_FILE_BYTES:  # The trial bounds this only on Linux.
            raise pickle.UnpicklingError(f"it unpacks to over {MAX_FILE_BYTES:,} bytes")
        with archive.open(members[0]) as member:
            return _load_next(member)
