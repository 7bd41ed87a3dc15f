"""The checks that a command makes of its outputs before it starts its work."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mmref.checkpoint.description import locate
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, protect_inputs

_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)[a-z][a-z0-9]{0,6}", re.IGNORECASE)  # Not run.v2 or at0.5.


def has_file_suffix(path: Path) -> bool:
    return bool(_FILE_SUFFIX.fullmatch(path.suffix))


def check_outputs(
    files: Iterable[StrPath | None], folders: Iterable[StrPath | None], inputs: Iterable[StrPath]
) -> None:
    """Refuse outputs that would replace an input or each other, or could not be written."""
    file_paths = [Path(path) for path in files if path]
    folder_paths = [Path(path) for path in folders if path]
    protect_inputs([*file_paths, *folder_paths], inputs)
    for path in folder_paths:
        if path.exists() and not path.is_dir():
            raise MMRefError(f"{path} is a file. Name a folder.")
    for path in file_paths:
        if path.is_dir():
            raise MMRefError(f"{path} is a folder. Name a file.")
    # Several outputs may share a pipe or a device.
    plain = [path.resolve() for path in file_paths if path.is_file() or not path.exists()]
    pairs = itertools.product(plain, map(Path.resolve, folder_paths))
    for path, other in (*itertools.permutations(plain, 2), *pairs):
        if other.is_relative_to(path):
            raise MMRefError(f"Two outputs need the name {path}. Give each its own.")


def model_files(model: StrPath | None) -> Iterator[Path]:
    """A checkpoint, or the weights, graphs and descriptions of a folder or a work directory."""
    path = locate(model)
    yield path
    if path.suffix == ".safetensors":
        yield path.with_name("config.json")
    for pattern in ("config.json", "*.safetensors", "*.onnx", "*.pth", "model/*"):
        yield from path.glob(pattern)
