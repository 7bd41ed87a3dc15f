"""Runs a mask model's steps in torch, on the fastest path that its device has."""

from collections.abc import Sequence

import numpy as np
import torch

from mmref.deploy.acceleration import accelerate_masker, fastest_dtype
from mmref.models.base import Features
from mmref.models.masks import Masker


class TorchMasker:
    def __init__(self, masker: Masker, device: torch.device, exact: bool = False) -> None:
        dtype = torch.float32 if exact else fastest_dtype(device)
        self.masker, self.device = accelerate_masker(masker, device, dtype), device
        self.size = masker.size

    @torch.inference_mode()
    def encode_photo(self, canvas: np.ndarray) -> Features:
        return self.masker.encode_photo(torch.from_numpy(canvas).to(self.device))

    @torch.inference_mode()
    def segment(self, photo: Features, boxes: np.ndarray) -> Sequence[np.ndarray]:
        outputs = self.masker.segment(photo, torch.from_numpy(boxes).to(self.device))
        return [value.cpu().numpy() for value in outputs]
