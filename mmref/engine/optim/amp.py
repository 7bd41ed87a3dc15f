"""`--amp` on any device. MMEngine's own wrapper refuses a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import nn

from mmref.models.layers.precision import has_fast_bfloat16


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """bf16 has the range of fp32, so it needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def wrapper_for(device: torch.device, config: dict) -> dict:
    """The optimiser wrapper's `config`, changed if it asks for what only a GPU has."""
    if config.get("type") != "AmpOptimWrapper" or device.type != "cpu":
        return config
    rest = {key: value for key, value in config.items() if key not in ("loss_scale", "dtype")}
    if has_fast_bfloat16(device):
        return {**rest, "type": "CpuAmpOptimWrapper"}
    print_log("This CPU has no bf16 instructions, so training stays in fp32.", "current")
    return {**rest, "type": "OptimWrapper"}
