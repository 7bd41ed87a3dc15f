"""Find the object that a sentence refers to. Importing this package imports no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mmref.samples import sample
from mmref.utils.errors import MMRefError

if TYPE_CHECKING:
    from mmref.apis.loading import load

__version__ = "0.1.0"
__all__ = ["MMRefError", "__version__", "load", "sample"]


def __getattr__(name: str) -> Any:
    if name != "load":
        raise AttributeError(f"module 'mmref' has no attribute {name!r}")
    from mmref.apis.loading import load

    return load
