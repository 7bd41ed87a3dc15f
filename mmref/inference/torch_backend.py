"""Runs a model's steps in torch."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmref.inference.backend import Regions
from mmref.models.base import Features, Grounder
from mmref.models.layers.folding import fold_batch_norms


class TorchBackend:
    def __init__(self, model: Grounder, device: torch.device) -> None:
        self.model, self.device = fold_batch_norms(model.eval()).to(device), device
        self.frame, self.tokenizer = model.frame, model.text_encoder.tokenizer
        self.takes_candidates = model.takes_candidates

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _candidates(self, regions: Regions) -> InstanceData:
        labels = np.unique(regions.categories, return_inverse=True)[1]
        return InstanceData(bboxes=self._tensor(regions.boxes), labels=self._tensor(labels))

    @torch.inference_mode()
    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Features]:
        candidates = None if regions is None else list(map(self._candidates, regions))
        inputs = list(map(self._tensor, canvases))
        return self.model.encode_photos(inputs, self._tensor(windows), candidates)

    @torch.inference_mode()
    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> Features:
        return self.model.encode_texts(self._tensor(tokens), self._tensor(mask))

    @torch.inference_mode()
    def match(self, photo: Features, texts: Features, count: int) -> Sequence[np.ndarray]:
        return [value.cpu().numpy() for value in self.model.match(photo, texts, count)]

    @torch.inference_mode()
    def explain(self, photo: Features, texts: Features) -> dict[str, np.ndarray]:
        picks = self.model.match(photo, texts, 1)[2]
        reasons = self.model.explain(photo, texts, picks[:, 0]) if picks.numel() else {}
        return {name: value.float().cpu().numpy() for name, value in reasons.items()}
