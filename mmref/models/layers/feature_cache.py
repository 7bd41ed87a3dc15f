"""Features of frozen weights, kept on disk from one epoch and one run to the next."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import safetensors.torch
import torch
from mmengine.dist import get_world_size
from mmengine.logging import print_log
from torch import Tensor

from mmref.utils.errors import MMRefError
from mmref.utils.files import cache_dir, staged

VERSION = 1  # Raise it when the same weights and settings come to give other features.
_LEFT_FREE = 2 * 10**9  # Checkpoints need the disk more than the cache does.
_LARGEST = torch.finfo(torch.float16).max


def digest(tensors: Iterable[Tensor], settings: str = "") -> str:
    summary = hashlib.sha256(f"{VERSION} {settings}".encode())
    for tensor in tensors:
        summary.update(f"{tensor.dtype} {tensor.shape}".encode())
        summary.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return summary.hexdigest()[:32]


def _size(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    except OSError:  # Somebody is removing it.
        return 0


class FeatureCache:
    """A folder for each network, and in it a file for each input, both named by their content.

    This network's folder stays under `gigabytes`; what does not fit is computed each time. Other
    networks' folders are never touched.
    """

    def __init__(self, network: str, gigabytes: float) -> None:
        self.folder = cache_dir() / "features" / network
        self._room = gigabytes * 1e9 - _size(self.folder)
        self._is_open = gigabytes > 0

    def fetch(
        self, inputs: Sequence[Tensor], compute: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`compute(*inputs)`, rounded to fp16 even when fresh, so a hit changes no result."""
        file = self.folder / f"{digest(inputs)}.safetensors"
        try:
            stored = safetensors.torch.load_file(file)
            return [stored[str(index)].to(inputs[0].device) for index in range(len(stored))]
        except (OSError, KeyError, safetensors.SafetensorError):  # Absent, or damaged.
            pass
        outputs = [x.clamp(-_LARGEST, _LARGEST).half().contiguous() for x in compute(*inputs)]
        if self._is_open:
            try:
                self._store(file, outputs)
            except (MMRefError, OSError) as error:
                self._is_open = False
                message = f"Features that are not yet cached will be computed each time. {error}"
                print_log(message, "current", logging.WARNING)
        return outputs

    def _store(self, file: Path, outputs: Sequence[Tensor]) -> None:
        content = safetensors.torch.save({str(i): x.cpu() for i, x in enumerate(outputs)})
        self._room -= len(content) * get_world_size()  # The other processes write as much.
        if self._room < 0:
            raise MMRefError(f"{self.folder} is at its limit; raise cache_gigabytes.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free < _LEFT_FREE:
            raise MMRefError(
                f"The disk of {self.folder} is nearly full. Delete the folders beside it that you "
                "no longer need, or set $MMREF_CACHE."
            )
        with staged(file) as draft:
            draft.write_bytes(content)
