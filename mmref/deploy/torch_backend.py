"""Runs a model's steps in torch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmref.deploy.acceleration import accelerate, fastest_dtype
from mmref.deploy.backend import Regions
from mmref.deploy.cuda import Replayed
from mmref.models.base import Features, Grounder

_PIXELS_AT_ONCE = 512 * 512


class _Steps(NamedTuple):
    encode_photos: Callable[..., list[Features]]
    encode_texts: Callable[..., Features]
    match: Callable[..., Sequence[Tensor]]


class EagerBackend:
    """The model just as it is."""

    def __init__(self, model: Grounder, device: torch.device) -> None:
        self.model, self.device = model.eval().to(device), device
        self.frame, self.tokenizer = model.frame, model.tokenizer
        self.takes_candidates, self.finds_sets = model.takes_candidates, model.finds_sets
        self.explained_modules = model.explained_modules
        self.name = f"torch float32 on {device}"
        self.steps = _Steps(model.encode_photos, model.encode_texts, model.match)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _candidates(self, regions: Regions) -> InstanceData:
        return InstanceData(bboxes=self._tensor(regions.boxes), labels=self._tensor(regions.labels))

    @torch.inference_mode()
    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Features]:
        candidates = None if regions is None else list(map(self._candidates, regions))
        inputs = list(map(self._tensor, canvases))
        return self.steps.encode_photos(inputs, self._tensor(windows), candidates)

    @torch.inference_mode()
    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> Features:
        return self.steps.encode_texts(self._tensor(tokens), self._tensor(mask))

    @torch.inference_mode()
    def match(self, photo: Features, texts: Features, count: int) -> Sequence[np.ndarray]:
        return [value.cpu().numpy() for value in self.steps.match(photo, texts, count)]

    @torch.inference_mode()
    def explain(self, photo: Features, texts: Features) -> dict[str, np.ndarray]:
        picks = self.model.match(photo, texts, 1)[2]
        reasons = self.model.explain(photo, texts, picks[:, 0])
        return {name: value.float().cpu().numpy() for name, value in reasons.items()}

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


class FastBackend(EagerBackend):
    """The model on the fastest path that its device has; with `exact`, the fastest in fp32."""

    def __init__(self, model: Grounder, device: torch.device, exact: bool = False) -> None:
        dtype = torch.float32 if exact or model.needs_fp32 else fastest_dtype(device)
        super().__init__(accelerate(model, device, dtype), device)
        self.name = f"torch {str(dtype).removeprefix('torch.')} on {device}"
        if device.type != "cuda":
            return
        if exact:  # By default, cuDNN rounds fp32 to TF32.
            torch.backends.cudnn.allow_tf32 = False
        if not model.takes_candidates:  # Their number, and the canvas, change with each photo.
            self.steps = _Steps(*(Replayed(step, device) for step in self.steps))

    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Features]:
        encode = super().encode_photos
        if self.device.type == "cuda" or regions is not None:
            return encode(canvases, windows, regions)
        # A CPU is fastest on no more photos at once than its cache holds the maps of.
        step = max(1, _PIXELS_AT_ONCE // (canvases[0].size // 3))
        groups = (slice(start, start + step) for start in range(0, len(canvases), step))
        return [
            photo for group in groups for photo in encode(canvases[group], windows[group], None)
        ]
