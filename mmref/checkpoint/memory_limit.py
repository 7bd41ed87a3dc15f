"""Keeps a description from building a model far larger than the weights that came with it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmref.utils.errors import MMRefError

_FACTORIES = {
    getattr(torch, name)
    for name in ("empty", "zeros", "ones", "full", "rand", "randn", "arange", "linspace", "eye")
}
_COPIES = 8  # Weights may be stored in half precision, and some parts are built more than once.
_SPARE_BYTES = 512 * 1024**2
_UNSTORED_BYTES = 6 * 1024**3
_BYTES_A_TENSOR = 32 * 1024  # Its module's Python objects, so that endless small layers end too.


class MemoryLimit(TorchFunctionMode):
    """Within this, each new tensor is measured before it is made.

    Args:
        has_more: Whether the model has large parts that are not among `stored`, such as towers.
    """

    def __init__(self, stored: Iterable[Tensor], has_more: bool) -> None:
        super().__init__()
        storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in stored}
        self.limit = _COPIES * sum(storages.values())
        self.limit += _UNSTORED_BYTES if has_more else _SPARE_BYTES
        self.spent = 0

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            self.spent += _BYTES_A_TENSOR + func(*args, **{**kwargs, "device": "meta"}).nbytes
            if self.spent > self.limit:
                raise MMRefError(
                    f"The model as described needs over {self.limit:,} bytes, far more than its "
                    "stored weights fill. They do not belong together; fetch the model again."
                )
        return func(*args, **kwargs)
