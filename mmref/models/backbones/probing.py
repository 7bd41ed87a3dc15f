"""Building any registered backbone and neck. One pass finds their maps' widths and strides."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmcv.cnn import ConvAWS2d, ConvWS2d
from mmdet.models.backbones.trident_resnet import TridentConv
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.layers.narrow import guard_narrow_layers
from mmref.structures.geometry import Frame
from mmref.utils.errors import MMRefError, first_line

_COARSEST_STRIDE = 128


class Shapes(NamedTuple):
    """Of each map, in the order given. A stride is canvas pixels a cell."""

    channels: list[int]
    strides: list[float]


def build_backbone(
    backbone: dict, neck: dict | list | None, frame: Frame
) -> tuple[Any, Any, Shapes]:
    """Channels-last modules, and what the last of them gives. A neck is told its `in_channels`."""
    if frame.longest:
        raise MMRefError("This model needs a square frame. Remove model.frame.longest.")
    wants_frame = "frame" in _arguments(backbone)
    parts = [MODELS.build({"frame": frame, **backbone} if wants_frame else backbone)]
    maps = _probe(parts[0], frame.size)
    for config in neck if isinstance(neck, list) else filter(None, [neck]):
        parts.append(MODELS.build({"in_channels": [x.shape[1] for x in maps], **config}))
        maps = _run(parts[-1], maps)
    for part in parts:
        guard_narrow_layers(part.to(memory_format=torch.channels_last))
        for layer in part.modules():
            if isinstance(layer, ConvWS2d | ConvAWS2d):  # They view their weights as rows.
                layer.weight.data = layer.weight.data.flatten().view(layer.weight.shape)
            elif isinstance(layer, TridentConv):  # MMDetection leaves its memory as it was found.
                nn.init.kaiming_uniform_(layer.weight)
    trunk, *necks = parts
    merger = nn.Sequential(*necks) if isinstance(neck, list) else next(iter(necks), None)
    shapes = Shapes([x.shape[1] for x in maps], [frame.size / x.shape[3] for x in maps])
    return trunk, merger, shapes


def _arguments(config: dict) -> Any:
    kind = MODELS.get(config["type"]) if isinstance(config["type"], str) else config["type"]
    return inspect.signature(kind).parameters if kind else ()


def _probe(backbone: nn.Module, side: int) -> Sequence[Tensor]:
    try:
        return _run(backbone, torch.zeros(1, 3, side, side))
    except RuntimeError as error:
        # If a rounder size fails too, the fault is the network's, and its traceback is of use.
        rounder = -(-side // _COARSEST_STRIDE) * _COARSEST_STRIDE
        _run(backbone, torch.zeros(1, 3, rounder, rounder))
        raise MMRefError(
            f"{type(backbone).__name__} cannot take {side} pixels: {first_line(error)} Make "
            f"model.frame.size a multiple of its coarsest stride, such as {rounder}."
        ) from error


@torch.no_grad()
def _run(part: nn.Module, inputs: Any) -> Sequence[Tensor]:
    part.eval()  # Or the pass would change its BatchNorm's statistics.
    maps = part(inputs)
    part.train()
    return as_levels(maps)


def as_levels(maps: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    """A few backbones give a single map bare."""
    return (maps,) if isinstance(maps, Tensor) else maps
