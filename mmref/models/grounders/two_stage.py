"""The base of models that first find a photo's objects, and then choose among them."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmref.models.base import Features, Grounder, windows_of
from mmref.structures.photo_steps import PhotoStep, run_photo_steps


class TwoStageGrounder(Grounder):
    """A subclass fills in `photo_steps` in place of `encode_photos`, and gives `boxes` (K, 4)."""

    takes_candidates = True

    @abstractmethod
    def photo_steps(self) -> list[PhotoStep]:
        """The last step that `detects` gives `boxes` (K, 4), `labels` (K,) and `scores` (K,)."""

    def encode_photos(
        self,
        canvases: Sequence[Tensor],
        windows: Tensor,
        candidates: Sequence[InstanceData] | None = None,
    ) -> list[Features]:
        steps, photos = self.photo_steps(), []
        for index, (canvas, window) in enumerate(zip(canvases, windows, strict=True)):
            size = window.new_tensor(canvas.shape[1::-1])
            known = {"canvas": canvas, "window": window, "size": size}
            if candidates is not None:
                boxes, labels = candidates[index].bboxes, candidates[index].labels
                known |= {"boxes": boxes, "labels": labels, "scores": torch.ones_like(boxes[:, 0])}
            photos.append(run_photo_steps(steps, known, self.takes_candidates))
        return photos

    def encode_samples(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> list[Features]:
        """In training, the candidates are the annotated objects."""
        candidates = [sample.gt_instances for sample in samples] if self.training else None
        return self.encode_photos(canvases, windows_of(samples), candidates)

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        return photo["boxes"][picks]
