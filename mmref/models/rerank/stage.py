"""What a dense first stage offers to the re-ranking head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmref.models.base import Features, windows_of
from mmref.models.boxes import overlaps
from mmref.models.text.base import EncodedText

NO_OBJECT = -20.0  # The objectness of an empty place among the proposals.


def best_distinct(
    boxes: Tensor, objectness: Tensor, same_iou: float, count: int
) -> tuple[Tensor, Tensor]:
    """The objectness and rows of the best `count` boxes that no better one covers.

    Unlike greedy suppression, this has one shape for any photo, so it exports and replays.
    """
    is_same = overlaps(boxes[:, None], boxes)[0] > same_iou
    is_covered = (is_same & (objectness > objectness[:, None])).any(1)
    best, rows = (objectness + 2 * NO_OBJECT * is_covered).topk(count)
    return best.clamp(min=NO_OBJECT), rows


class Stage(BaseModule, ABC):
    """Proposes P boxes a photo, whatever the text, and gives each text a first guess.

    A stage is built with the model's `text_encoder` and `frame`. Beside any of its own, a photo's
    features are `boxes` (P, 4), `objectness` (P,) as a logit, and `appearance` (P, channels).
    """

    appearance_channels: int
    evidence_channels = 1
    uses_gt_proposals = False
    finds_sets = False  # Whether a text may have no target, or several.
    has_every_object = True  # Whether what the training data leaves unlabelled is background.
    pixel_statistics: tuple[Sequence[float], ...] = ()  # A mean and a deviation that it insists on.

    @abstractmethod
    def encode_photos(self, pixels: Tensor, windows: Tensor) -> list[Features]:
        """From normalised pixels (B, 3, H, W)."""

    @abstractmethod
    def encode_texts(self, text: EncodedText) -> Features:
        """Every value has Q rows."""

    @abstractmethod
    def prior(self, photo: Features, texts: Features) -> Tensor:
        """(Q, P) logits, on the scale of `objectness`."""

    def evidence(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
        """(Q, k, T, channels): how well each token fits each listed candidate, if known."""
        return photo["boxes"].new_zeros(*shortlist.shape, texts["mask"].shape[1], 1)

    def shortlist(self, photo: Features, texts: Features, prior: Tensor, count: int) -> Tensor:
        """(Q, k): the best by prior or objectness, so what a text mentions in passing is there."""
        objectness = photo["objectness"]
        promise = prior.maximum(objectness).where(objectness > NO_OBJECT, NO_OBJECT)
        return promise.topk(min(count, objectness.shape[0])).indices

    def list_candidates(self, photo: Features, texts: Features, count: int) -> Features:
        """Each text's shortlist: `places` (Q, k) among the proposals, `prior` and `evidence`."""
        prior = self.prior(photo, texts)
        places = self.shortlist(photo, texts, prior, count)
        evidence = self.evidence(photo, texts, places)
        return {"places": places, "prior": prior.gather(1, places), "evidence": evidence}

    def encode_samples(
        self,
        canvases: Sequence[Tensor],
        samples: Sequence[DetDataSample],
        normalise: Callable[[Sequence[Tensor]], Tensor],
    ) -> list[Features]:
        """A loader's batch. A frozen stage can take its features from a cache instead."""
        return self.encode_photos(normalise(canvases), windows_of(samples))

    def propose_from_truth(self, sample: DetDataSample) -> Features:
        """If it `uses_gt_proposals`: what it would give for a photo, from annotated boxes."""
        raise NotImplementedError

    def loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        """The stage's own losses, summed over expressions."""
        return {}

    def image_network(self) -> list[nn.Module]:
        return []
