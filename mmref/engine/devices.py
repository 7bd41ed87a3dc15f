"""The device that a model runs on."""

import torch

from mmref.utils.errors import MMRefError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default, a GPU when there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MMRefError(
            f"The device {name!r} is not available here. Use 'cpu', or 'cuda' or 'cuda:N' on a "
            "machine with that GPU."
        ) from error


def set_threads(threads: int | None) -> None:
    if threads:
        torch.set_num_threads(threads)
