"""Random input size: each training batch is resized as a whole, on the device."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor


@MODELS.register_module()
class RandomInputSize(BaseDataPreprocessor):
    """A model's `data_preprocessor`, for square canvases.

    Args:
        scale: The least and the greatest side, as fractions of the model's own.
        step: Sides are multiples of this.
    """

    def __init__(self, scale: tuple[float, float] = (0.625, 1.25), step: int = 32) -> None:
        super().__init__()
        self.scale, self.step = scale, step

    def forward(self, data: dict, training: bool = False) -> dict:
        data = self.cast_data(data)
        if not training:
            return data
        canvases = torch.stack(data["inputs"]).permute(0, 3, 1, 2).float()
        least, most = (max(1, round(canvases.shape[-1] * x / self.step)) for x in self.scale)
        side = self.step * int(torch.randint(least, most + 1, ()))
        ratio = side / canvases.shape[-1]
        canvases = F.interpolate(canvases, (side, side), mode="bilinear", antialias=True)
        data["inputs"] = list(canvases.round().to(torch.uint8).permute(0, 2, 3, 1))
        for sample in data["data_samples"]:
            sample.gt_instances.bboxes = sample.gt_instances.bboxes * ratio
            window = tuple(round(edge * ratio) for edge in sample.placement.window)
            placement = replace(sample.placement, canvas_size=(side, side), window=window)
            sample.set_metainfo({"placement": placement})
        return data
