"""CenterNet's up-sampling neck for Deep Layer Aggregation (Zhou et al. 2019)."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.layers.deform import DeformConv3x3
from mmref.models.necks.align import resized_like


def _block(in_channels: int, out_channels: int, deformable: bool) -> nn.Sequential:
    conv = (
        DeformConv3x3(in_channels, out_channels)
        if deformable
        else nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class Merge(nn.Module):
    """Project a coarse map, enlarge it `factor` times, add the finer map, and mix."""

    def __init__(self, coarse: int, fine: int, factor: int, deformable: bool) -> None:
        super().__init__()
        self.project = _block(coarse, fine, deformable)
        self.up = nn.ConvTranspose2d(
            fine, fine, 2 * factor, factor, factor // 2, groups=fine, bias=False
        )
        self.node = _block(fine, fine, deformable)
        bilinear = 1 - (torch.arange(2 * factor) + 0.5 - factor).abs() / factor
        self.up.weight.data[:] = bilinear.outer(bilinear)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.node(resized_like(self.up(self.project(coarse)), fine) + fine)


def _merge_in_turn(merges: nn.Module, maps: Sequence[Tensor]) -> list[Tensor]:
    """Fold ever coarser maps into the first, and keep each stage of that."""
    merged = [maps[0]]
    for merge, coarse in zip(merges.children(), maps[1:], strict=True):
        merged.append(merge(coarse, merged[-1]))
    return merged


@MODELS.register_module()
class DLANeck(nn.Module):
    """Turns a pyramid, finest first, into maps that all have the finest stride and width.

    Args:
        widths: Channels at each level of the pyramid. A deeper one repeats the last.
        in_channels: The trunk's channels, where they differ from `widths`.
        levels: How many maps to give. The first is the most merged, the paper's E1.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256, 512),
        in_channels: Sequence[int] | None = None,
        levels: int = 3,
        deformable: bool = True,
    ) -> None:
        super().__init__()
        in_channels = in_channels or widths
        widths = [*widths, *[widths[-1]] * len(in_channels)][: len(in_channels)]
        depth, self.levels = len(widths) - 1, levels
        self.adapters = nn.ModuleList(
            nn.Identity()
            if given == width
            else nn.Sequential(nn.Conv2d(given, width, 1, bias=False), nn.BatchNorm2d(width))
            for given, width in zip(in_channels, widths, strict=True)
        )
        self.dla_up = nn.ModuleList(
            nn.ModuleList(
                Merge(widths[level + 1], widths[level], 2, deformable) for _ in range(level, depth)
            )
            for level in reversed(range(depth))
        )
        self.ida_up = nn.ModuleList(
            Merge(widths[level], widths[0], 2**level, deformable) for level in range(1, depth)
        )

    def forward(self, pyramid: Sequence[Tensor]) -> tuple[Tensor, ...]:
        maps = [adapt(level) for adapt, level in zip(self.adapters, pyramid, strict=True)]
        merged, aggregates = [maps.pop()], list[Tensor]()
        for merges in self.dla_up:
            merged = _merge_in_turn(merges, [maps.pop(), *merged])
            aggregates.insert(0, merged[-1])
        return tuple(reversed(_merge_in_turn(self.ida_up, aggregates or merged)))[: self.levels]
