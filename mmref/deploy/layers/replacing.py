"""Swapping a trained network's layers for faster ones that give the same results."""

from collections.abc import Callable
from typing import Any

from torch import nn


def replace_layers(network: nn.Module, choose: Callable[[Any], nn.Module]) -> None:
    """Put `choose(layer)` in the place of each layer."""
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if (chosen := choose(layer)) is not layer:
                setattr(parent, name, chosen)


def is_plain_3x3(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.padding == layer.dilation == (1, 1)
        and (layer.groups, layer.padding_mode) == (1, "zeros")
    )
