"""Checkpoint files: written whole, and read without running anything that they name."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, staged
from mmref.utils.sandbox import is_excess, run_in_sandbox

_NAME = re.compile(r"(?:epoch|iter)_(\d+)(?:_step_(\d+))?\.pth")
_GROWTH = 6  # Tensors take their size on disk, but MMEngine's logs are copied several times.


class Inert:
    """Takes the place of an object in a checkpoint that is of no use to us."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


# MMEngine's own checkpoints keep log buffers and data set notes in these. Allowing the real
# `getattr` would let a file reach any object.
_BOOKKEEPING = (
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
)
# torch keeps these in a set keyed by the object, so each name needs a class of its own.
_PLACEHOLDERS: list = [(type("Inert", (Inert,), {}), name) for name in _BOOKKEEPING]


def checkpoint_name(epochs: int, steps: int) -> str:
    """For a run that has finished `epochs`, and taken `steps` in the next."""
    return f"epoch_{epochs}_step_{steps}.pth" if steps else f"epoch_{epochs}.pth"


def list_checkpoints(folder: StrPath) -> list[Path]:
    """Newest first. The order is in the names, so it survives copying the folder."""
    progress = {
        path: [int(number) for number in match.groups("0")]
        for path in Path(folder).glob("*.pth")
        if (match := _NAME.fullmatch(path.name))
    }
    if len({path.name.partition("_")[0] for path in progress}) > 1:
        # The run changed its checkpoint hook, and names in epochs and steps cannot be compared.
        progress = {path: [path.stat().st_mtime_ns] for path in progress}
    return sorted(progress, key=progress.__getitem__, reverse=True)


def write_checkpoint(checkpoint: dict, path: Path) -> None:
    with staged(path) as draft, draft.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # This is how torch reports a full disk.
            raise OSError(str(error.__context__ or error)) from error


def read_checkpoint(path: Path, shown_as: str | None = None) -> dict:
    """Ours, MMEngine's, or bare weights; the weights are always under "state_dict"."""
    if not path.is_file():
        raise MMRefError(f"There is no checkpoint at {path}.")
    name, size = shown_as or path, path.stat().st_size
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            run_in_sandbox(lambda: _unpickle_alone(path), size, _GROWTH * size)
            content = _unpickle(path)
    except Exception as error:  # Damaged bytes fail in many ways, deep inside the readers.
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise MMRefError(
                f"{name} names {named[1]}, which could run code, so it was not loaded. "
                "Ask its author for the weights alone."
            ) from error
        if "not in the zipfile format" in str(error) and _is_legacy(path):
            raise MMRefError(
                f"{name} is in the format from before PyTorch 1.6, which torch {torch.__version__} "
                "no longer reads safely. Ask its author for a newer file, or install torch 2.14."
            ) from error
        cause = f": {error}" if is_excess(error) else ", cut short, or not a checkpoint"
        raise MMRefError(f"{name} is damaged{cause}.") from error
    checkpoint: dict = content if isinstance(content, dict) else {}
    if "state_dict" not in checkpoint:  # Swin's and DeiT's authors keep theirs under "model".
        checkpoint = {"state_dict": checkpoint.get("model", content)}
    weights = checkpoint["state_dict"]
    if not (isinstance(weights, dict) and weights and all(map(_is_weight, weights.items()))):
        raise MMRefError(f"{name} holds no model weights.")
    return checkpoint


def _is_legacy(path: Path) -> bool:
    """torch gives the same refusal for any file that is not a zip archive."""
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _is_weight(entry: tuple) -> bool:
    """A tensor can claim a size for which the file has no bytes."""
    name, value = entry
    is_dense = torch.is_tensor(value) and value.layout == torch.strided and not value.is_meta
    return isinstance(name, str) and is_dense and value.nbytes <= value.untyped_storage().nbytes()


def _unpickle(path: Path) -> Any:
    with torch.serialization.safe_globals(_PLACEHOLDERS):
        return torch.load(path, map_location="cpu", weights_only=True)


def _unpickle_alone(path: Path) -> None:
    torch.set_num_threads(1)  # A forked process has none of its parent's threads to wait for.
    _unpickle(path)
