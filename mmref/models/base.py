"""The contract that every model fills in: four steps on tensors, and a loss."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.dist import all_reduce
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mmref.models.layers.narrow import guard_narrow_layers
from mmref.models.pred_instances import pred_instances
from mmref.structures.answers import MAX_OBJECTS
from mmref.structures.geometry import Frame
from mmref.structures.photo_steps import PhotoStep
from mmref.utils.words import Tokenizer

Features = dict[str, Tensor]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
UNCALIBRATED = (1.0, 0.0)


def concatenate(parts: Sequence[Features]) -> Features:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def unbind(batched: Features) -> list[Features]:
    rows = zip(*(value.unbind() for value in batched.values()), strict=True)
    return [dict(zip(batched, values, strict=True)) for values in rows]


def cast_floats(dtype: torch.dtype, values: Any) -> Any:
    """Every floating-point tensor, however `values` nests it."""
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)


def windows_of(samples: Sequence[DetDataSample]) -> Tensor:
    windows = [sample.placement.window for sample in samples]
    return samples[0].gt_instances.bboxes.new_tensor(windows)


class Grounder(BaseDetector):
    """Scores candidate boxes that do not depend on the text, and takes the best.

    A subclass fills in `encode_photos`, `encode_texts`, `score`, `boxes` and `compute_loss`.
    Training, evaluation, prediction and export all run those same methods.
    `RegressionGrounder` and `TwoStageGrounder` fill some of them in for models of other kinds.

    Args:
        frame: Arguments of `Frame`: how photos are fitted to the network.
        text_encoder: Config of a `TextEncoder`.
        pixel_mean, pixel_std: RGB statistics. They are saved with the weights that expect them.
        masker: Config of a `Masker`. Only a predictor builds it, once masks are asked for.
    """

    takes_candidates = False  # Whether boxes from outside can replace the model's own.
    finds_sets = False  # Whether a text may mean no object or several, each with its own score.
    set_parts: tuple[str, ...] = ()  # How the names of the weights that only sets need begin.
    needs_fp32 = False  # Whether half precision would change its answers too often.
    can_answer = True  # False while it is only a stage of some model's training.
    calibrates_itself = False  # Whether its own loss calibrates it, on photos that it sets aside.
    explained_modules: Sequence[str] = ()  # The names of the M modules that `explain` weighs.
    pixel_mean: Tensor
    pixel_std: Tensor
    score_calibration: Tensor  # Platt's slope and bias, which fine-tuning fits.

    def __init__(
        self,
        frame: dict,
        text_encoder: dict,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        masker: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        self.frame = Frame(**frame)
        self.text_encoder = MODELS.build(text_encoder)
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean, dtype=torch.float32))
        self.register_buffer("pixel_std", torch.tensor(pixel_std, dtype=torch.float32))
        self.register_buffer("score_calibration", torch.tensor(UNCALIBRATED))
        self.default_weights = {"score_calibration": torch.tensor(UNCALIBRATED)}

    @property
    def tokenizer(self) -> Tokenizer:
        """What makes the inputs of `encode_texts`."""
        return self.text_encoder.tokenizer

    def train(self, mode: bool = True) -> Self:
        if mode:
            guard_narrow_layers(self)
        return super().train(mode)

    @abstractmethod
    def encode_photos(
        self,
        canvases: Sequence[Tensor],
        windows: Tensor,
        candidates: Sequence[InstanceData] | None = None,
    ) -> list[Features]:
        """All that does not depend on the text, for each photo; nothing if it has no candidate.

        Args:
            canvases: B times (H, W, 3) uint8 RGB.
            windows: (B, 4) the part of each canvas that is photo.
            candidates: For each photo, `bboxes` (K, 4) and `labels` (K,) to choose among.
        """

    @abstractmethod
    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        """All that does not depend on the photo, from (Q, T) inputs. Every value has Q rows."""

    @abstractmethod
    def score(self, photo: Features, texts: Features) -> Tensor:
        """(Q, K): how well each candidate of one photo fits each expression."""

    @abstractmethod
    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        """(Q, k, 4): the boxes of the candidates whose indices are in `picks` (Q, k)."""

    @abstractmethod
    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        """Named losses, each summed over the expressions of the batch."""

    def confidence(self, photo: Features, scores: Tensor) -> Tensor:
        """(Q, K) from 0 to 1, in the order of `scores`."""
        return scores.sigmoid()

    def eligible(self, photo: Features, scores: Tensor) -> Tensor:
        """`scores`, with minus infinity for the candidates that may not be an answer."""
        return scores

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        """Why the candidates `picks` (Q,) were chosen: fields of `Explanation`, with Q rows."""
        return {}

    def image_network(self) -> list[nn.Module]:
        """The costly parts of `encode_photos`, which prediction may run in half precision."""
        return []

    def photo_steps(self) -> list[PhotoStep]:
        """`encode_photos` for one photo, as the graphs that it exports to."""

        def encode(canvas: Tensor, window: Tensor) -> Features:
            return self.encode_photos([canvas], window[None])[0]

        return [PhotoStep("photo", encode)]

    def match(self, photo: Features, texts: Features, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes (Q, k, 4), confidences (Q, k) and indices (Q, k) of up to `count` candidates.

        A confidence of -1 marks a place for which no eligible candidate was left.
        """
        confidence, picks = self.best_of(photo, self.score(photo, texts), count)
        return self.boxes(photo, texts, picks), confidence, picks

    def best_of(self, photo: Features, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Calibrated confidences (Q, k) and indices (Q, k) of the best of `scores` (Q, K)."""
        scores = scores.float()
        # Scores are ranked, not confidences, which round to a tie near 0 and 1.
        best, picks = self.eligible(photo, scores).topk(torch.sym_min(count, scores.shape[1]))
        confidence = self.confidence(photo, scores).gather(1, picks).clamp(0, 1)
        slope, bias = self.score_calibration.unbind()
        odds = confidence**slope * bias.exp()
        confidence = odds / (odds + (1 - confidence) ** slope)
        return confidence.where(best != -torch.inf, -1.0), picks

    def recalibrate(self, slope: float, bias: float) -> None:
        """Scale and shift the logits of the scores that it gives now."""
        self.score_calibration.mul_(slope)[1] += bias

    def normalise(self, canvases: Sequence[Tensor]) -> Tensor:
        """(B, 3, H, W) network input, laid out channels-last, from canvases of one size."""
        return ((torch.stack(list(canvases)) - self.pixel_mean) / self.pixel_std).permute(
            0, 3, 1, 2
        )

    def encode_samples(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> list[Features]:
        """`encode_photos` on a loader's batch. A two-stage model adds the annotated objects."""
        return self.encode_photos(canvases, windows_of(samples))

    def extract_feat(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> tuple[list[Features], list[Features]]:
        """Each photo's features, and those of its expressions."""
        texts = self.encode_expressions(samples)
        return self.encode_samples(canvases, samples), texts

    def encode_expressions(self, samples: Sequence[DetDataSample]) -> list[Features]:
        wordings = [text for sample in samples for text in sample.expressions.texts]
        inputs = self.tokenizer.encode(wordings)
        texts = self.encode_texts(*(torch.from_numpy(x).to(self.pixel_mean.device) for x in inputs))
        counts = [len(sample.expressions) for sample in samples]
        by_photo = zip(*(value.split(counts) for value in texts.values()), strict=True)
        return [dict(zip(texts, values, strict=True)) for values in by_photo]

    def loss(self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]) -> Features:
        losses = self.compute_loss(*self.extract_feat(canvases, samples), samples)
        # Gradients are averaged over processes, so this gives every expression the same weight.
        count = self.pixel_mean.new_tensor(sum(len(sample.expressions) for sample in samples))
        all_reduce(count, op="mean")
        return {name: value / count for name, value in losses.items()}

    def predict(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> Sequence[DetDataSample]:
        """Give each sample `pred_instances`: a row an expression, in the photo's own pixels."""
        for photo, texts, sample in zip(
            *self.extract_feat(canvases, samples), samples, strict=True
        ):
            count = len(sample.expressions)
            boxes, scores = torch.zeros(count, 1, 4), torch.full((count, 1), -1.0)
            if photo:
                found = self.match(photo, texts, MAX_OBJECTS if self.finds_sets else 1)
                boxes, scores, _ = (x.detach().cpu() for x in found)
            sample.pred_instances = pred_instances(
                sample.placement.to_answers(boxes.numpy()),
                scores.numpy(),
                self.finds_sets,
                list(map(self.tokenizer.unknown_words, sample.expressions.texts)),
            )
        return samples

    def _forward(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> tuple[Tensor, ...]:
        pairs = zip(*self.extract_feat(canvases, samples), strict=True)
        return tuple(self.score(photo, texts) for photo, texts in pairs if photo)
