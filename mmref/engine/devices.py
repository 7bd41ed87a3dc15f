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


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Where it is emulated, fp32 is faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
