"""A batch as one block of memory, for its way from a loader's worker to the main process.

torch would share each tensor through a connection of its own, which takes longer than a GPU's step.
"""

import io
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64


class Parcel(NamedTuple):
    outline: bytes
    block: Tensor
    spans: list[slice]


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_plain = type(value) is Tensor and value.dtype != torch.bfloat16  # numpy lacks bf16.
        return (torch.from_numpy, (value.numpy(force=True),)) if is_plain else NotImplemented


def pack(samples: list) -> Parcel:
    buffers: list[pickle.PickleBuffer] = []
    outline, spans, end = io.BytesIO(), [], 0
    _Packer(outline, 5, buffer_callback=buffers.append).dump(samples)
    for buffer in buffers:
        spans.append(slice(end, end + buffer.raw().nbytes))
        end = -(-spans[-1].stop // _ALIGNMENT) * _ALIGNMENT
    block = torch.empty(end, dtype=torch.uint8)
    for span, buffer in zip(spans, buffers, strict=True):
        block.numpy()[span] = np.frombuffer(buffer.raw(), np.uint8)
    return Parcel(outline.getvalue(), block, spans)


def unpack(parcel: Parcel) -> list:
    """The tensors are views of the block, so they are pinned if it is."""
    block = parcel.block.numpy()
    return pickle.loads(parcel.outline, buffers=[block[span] for span in parcel.spans])
