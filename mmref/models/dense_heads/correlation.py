"""RCCF's head: correlation filtering (Sec. 3.3), and size and offset (Sec. 3.4)."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmref.models.base import Features, unbind
from mmref.models.dense_heads.centre_targets import centre_cells, focal_loss, gaussian_maps
from mmref.models.text.base import EncodedText
from mmref.utils.errors import MMRefError

FUSIONS = ("average", "maximum", "concatenation")
PRIOR_LOGIT = -2.19  # Cells start at 0.1; at 0.5, the background swamps the first steps.


class Targets(NamedTuple):
    """For Q boxes, in cells."""

    heat: Tensor  # (Q, K)
    picks: Tensor  # (Q, 1): the cell of each centre.
    sizes: Tensor  # (Q, 2)
    offsets: Tensor  # (Q, 2)


class CellRegressor(nn.Sequential):
    """A 3x3 convolution, a ReLU and a 1x1 convolution, that can also run at single cells."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__(
            nn.Conv2d(channels, hidden_channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, 2, 1),
        )

    def at(self, patches: Tensor) -> Tensor:
        """(..., 2) from the 3x3 patches (..., 9 * C) around the cells."""
        wide, _, narrow = cast(list[nn.Conv2d], list(self))
        hidden = F.linear(patches, wide.weight.permute(0, 2, 3, 1).flatten(1), wide.bias).relu()
        return F.linear(hidden, narrow.weight.flatten(1), narrow.bias).float()


@MODELS.register_module()
class CorrelationHead(nn.Module):
    """The candidates are the K = H * W cells. The defaults are the paper's (Table 4, row 10).

    A photo's features are `level0`, `level1`, ... (H, W, C), and `inside` (H, W), which is false
    on the canvas's padding.

    Args:
        fusion: How the levels' correlation maps become one (rows 1 and 2).
        kernel_size: Side of the language filters (row 3).
        shared_kernel: Whether one filter serves every level (row 4).
        language_guided: Whether size and offset come from the correlation maps (row 6).
        gaussian_overlap: Sets the targets' radius by MMDetection's formula. None takes CenterNet's.
    """

    def __init__(
        self,
        channels: int,
        levels: int,
        stride: float,
        text_channels: int,
        hidden_channels: int = 256,
        fusion: str = "average",
        kernel_size: int = 1,
        shared_kernel: bool = False,
        language_guided: bool = False,
        gaussian_overlap: float | None = 0.3,
        size_weight: float = 0.1,
        offset_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if fusion not in FUSIONS:
            raise MMRefError(f"Unknown fusion {fusion!r}; choose from {', '.join(FUSIONS)}.")
        self.levels, self.stride, self.fusion = levels, stride, fusion
        self.kernel_shape = (1 if shared_kernel else levels, kernel_size, kernel_size, channels)
        self.language_guided, self.gaussian_overlap = language_guided, gaussian_overlap
        self.size_weight, self.offset_weight = size_weight, offset_weight
        self.to_kernels = nn.Linear(text_channels, torch.Size(self.kernel_shape).numel())
        self.bias = nn.Parameter(torch.tensor(PRIOR_LOGIT))
        if fusion == "concatenation":
            self.level_weights = nn.Parameter(torch.full((levels, 1), 1 / levels))
        self.size = CellRegressor(levels if language_guided else channels, hidden_channels)
        self.offset = CellRegressor(levels if language_guided else channels, hidden_channels)

    def encode_photos(self, levels: Sequence[Tensor], windows: Tensor) -> list[Features]:
        """From the neck's (B, C, H, W) maps."""
        left, top, right, bottom = (windows / self.stride)[..., None, None].unbind(1)
        y, x = (torch.arange(side, device=windows.device) for side in levels[0].shape[2:])
        batched = {f"level{i}": levels[i].permute(0, 2, 3, 1) for i in range(self.levels)}
        batched["inside"] = (
            (x + 1 > left) & (x < right) & (y[:, None] + 1 > top) & (y[:, None] < bottom)
        )
        return unbind(batched)

    def encode_texts(self, text: EncodedText) -> Features:
        return {"kernels": self.to_kernels(text.sentence).unflatten(1, self.kernel_shape)}

    def correlate(self, photo: Features, texts: Features) -> Tensor:
        """(Q, levels, K): each level filtered by its kernel."""
        kernels, maps = texts["kernels"].unbind(1), []
        for index in range(self.levels):
            level, kernel = photo[f"level{index}"], kernels[index % len(kernels)]
            if self.kernel_shape[1] == 1:
                maps.append(F.linear(kernel.flatten(1), level.flatten(0, 1)))
            else:
                image, filters = level[None].permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2)
                maps.append(
                    F.conv2d(image, filters, padding=self.kernel_shape[1] // 2)[0].flatten(1)
                )
        return torch.stack(maps, 1).float()

    def score(self, photo: Features, texts: Features) -> Tensor:
        maps = self.correlate(photo, texts)
        if self.fusion == "maximum":
            return maps.amax(1) + self.bias
        if self.fusion == "concatenation":  # A 1x1 convolution from the levels to one channel.
            return (maps * self.level_weights).sum(1) + self.bias
        return maps.mean(1) + self.bias

    def peaks(self, photo: Features, scores: Tensor) -> Tensor:
        """`scores` at their local peaks inside the photo, so that runners-up are other objects."""
        inside = photo["inside"]
        maps = scores.reshape(-1, 1, *inside.shape).masked_fill(~inside, -torch.inf)
        is_lower = maps < F.max_pool2d(maps, 3, stride=1, padding=1)
        return maps.masked_fill(is_lower, -torch.inf).flatten(1)

    def patches(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        """(Q, k, 9 * C): what the regressors see around each picked cell, zero past the border."""
        height, width = photo["inside"].shape
        tap = torch.arange(9, device=picks.device)
        y, x = picks[..., None] // width + tap // 3 - 1, picks[..., None] % width + tap % 3 - 1
        cells = (y * width + x).clamp(0, height * width - 1)
        if self.language_guided:
            maps = self.correlate(photo, texts).transpose(1, 2)
            values = maps[torch.arange(picks.shape[0], device=picks.device)[:, None, None], cells]
        else:
            values = F.embedding(cells, photo["level0"].flatten(0, 1))
        return (values * ((y >= 0) & (y < height) & (x >= 0) & (x < width))[..., None]).flatten(2)

    def regress(
        self, photos: Sequence[Features], texts: Sequence[Features], picks: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """Size and offset (Q, k, 2) in cells, at the picked cells alone, over several photos."""
        patches = torch.cat(list(map(self.patches, photos, texts, picks)))
        return self.size.at(patches), self.offset.at(patches)

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        """Eq. 4."""
        size, offset = self.regress([photo], [texts], [picks])
        width = photo["inside"].shape[1]
        centre, half = torch.stack([picks % width, picks // width], -1) + offset, size.relu() / 2
        return torch.cat([centre - half, centre + half], -1) * self.stride

    def targets(self, boxes: Tensor, height: int, width: int) -> Targets:
        boxes = boxes / self.stride
        cells, offsets = centre_cells(boxes, height, width)
        sizes = boxes[:, 2:] - boxes[:, :2]
        heat = gaussian_maps(cells, sizes, height, width, self.gaussian_overlap)
        return Targets(heat, cells[:, 1:] * width + cells[:, :1], sizes, offsets)

    def loss(self, photos: list[Features], texts: list[Features], truth: list[Tensor]) -> Features:
        """Eq. 1-3, summed over expressions; `truth` has a (Q, 4) for each photo."""
        wanted = self.targets(torch.cat(truth), *photos[0]["inside"].shape)
        return {
            **self._centre_loss(photos, texts, wanted.heat),
            **self._box_losses(photos, texts, wanted, list(map(len, truth))),
        }

    def set_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        """The same for any number of targets: an expression's heat map has a peak at each."""
        heat, asked, truth = [], [], []
        for photo, own, sample in zip(photos, texts, samples, strict=True):
            objects, targets = sample.gt_instances.bboxes, sample.expressions.targets
            rows, columns = targets.nonzero().unbind(1)
            peaks = self.targets(objects, *photo["inside"].shape).heat[columns]
            blank = peaks.new_zeros(len(targets), peaks.shape[1])
            heat.append(blank.scatter_reduce(0, rows[:, None].expand_as(peaks), peaks, "amax"))
            asked.append({key: value[rows] for key, value in own.items()})
            truth.append(objects[columns])
        wanted = self.targets(torch.cat(truth), *photos[0]["inside"].shape)
        return {
            **self._centre_loss(photos, texts, torch.cat(heat)),
            **self._box_losses(photos, asked, wanted, list(map(len, truth))),
        }

    def _centre_loss(self, photos: list[Features], texts: list[Features], heat: Tensor) -> Features:
        return {"loss_centre": focal_loss(torch.cat(list(map(self.score, photos, texts))), heat)}

    def _box_losses(
        self, photos: list[Features], texts: list[Features], wanted: Targets, counts: list[int]
    ) -> Features:
        """As in CenterNet, each L1 term is the mean over its two coordinates."""
        size, offset = (x[:, 0] for x in self.regress(photos, texts, wanted.picks.split(counts)))
        return {
            "loss_size": self.size_weight * (size - wanted.sizes).abs().sum() / 2,
            "loss_offset": self.offset_weight * (offset - wanted.offsets).abs().sum() / 2,
        }
