"""The two stages together: a stock Faster R-CNN, and the head that ranks its regions."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmref.models.base import Features, concatenate, windows_of
from mmref.models.grounders.two_stage import TwoStageGrounder
from mmref.models.layers.feature_cache import FeatureCache, digest
from mmref.models.roi_heads import detection, regions
from mmref.models.roi_heads import detector as stock
from mmref.models.roi_heads.language import MODULES
from mmref.models.roi_heads.negatives import Batch
from mmref.structures.photo_steps import PhotoStep
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError


@MODELS.register_module()
class MutAtt(TwoStageGrounder):
    """The detector finds the objects, and the head scores each against the expression.

    Args:
        detector: Config of a C4 Faster R-CNN. Its `test_cfg` decides what is a candidate.
        pretrained: ImageNet weights for the detector's ResNet: one of timm's Hub names, or a file.
            A whole detector is loaded as any starting model is, with --init.
        trains: "head", on the annotated objects, or "detector". The other is frozen.
        val_candidates: What MMEngine's loops choose among, "gt" or "det".
        cache_gigabytes: The limit on this detector's features on disk; 0 keeps none.
        saw_test_photos: Marks the results of a detector that was trained on held-out photos.
        classes: The detector's, learned from the data when it is trained here.
    """

    explained_modules = MODULES
    learned_fields = ("classes", "saw_test_photos")
    detector_is_trained: Tensor

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        if config.get("trains") != "detector":
            return {}
        return {"classes": sorted({name for record in records for name in record.categories})}

    def __init__(
        self,
        detector: dict,
        head: dict,
        pretrained: str | None = None,
        trains: str = "head",
        val_candidates: str = "gt",
        cache_gigabytes: float = 20.0,
        saw_test_photos: bool = False,
        classes: Sequence[str] = (),
        **base: Any,
    ) -> None:
        if trains not in ("head", "detector") or val_candidates not in ("gt", "det"):
            raise MMRefError(
                "MutAtt trains 'head' or 'detector', and its val_candidates are 'gt' or 'det', "
                f"not {trains!r} and {val_candidates!r}."
            )
        settings = ConfigDict(copy.deepcopy(detector))
        stock.check_is_c4(settings)
        if classes:
            settings.roi_head.bbox_head.num_classes = len(classes)
        super().__init__(**stock.pixel_statistics(settings), **base)
        self.pretrained, self.trains, self.val_candidates = pretrained, trains, val_candidates
        self.cache_gigabytes, self.can_answer = cache_gigabytes, trains == "head"
        self._feature_settings = json.dumps(stock.feature_settings(settings), sort_keys=True)
        self._cache: tuple[list, FeatureCache] | None = None
        self._reads_rgb = stock.reads_rgb(settings)

        self.detector = MODELS.build(settings).to(memory_format=torch.channels_last)
        self.register_buffer("detector_is_trained", torch.tensor(False))
        text, roi_head = self.text_encoder, self.detector.roi_head
        self.head = MODELS.build(
            {
                "crop_channels": roi_head.bbox_roi_extractor.out_channels,
                "deep_channels": roi_head.bbox_head.in_channels,
                "word_channels": text.word_channels,
                "state_channels": text.state_channels,
                "sentence_channels": text.sentence_channels,
                **head,
            }
        )
        for frozen in (self.head, text) if trains == "detector" else (self.detector,):
            frozen.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> "MutAtt":
        super().train(mode)
        self.detector.train(mode and self.trains == "detector")
        return self

    def init_weights(self) -> None:
        super().init_weights()
        if self.pretrained is not None:
            stock.load_imagenet_weights(self.detector, self.pretrained)

    def adopt(self, weights: dict[str, Tensor], source: Path) -> dict[str, Tensor]:
        """Starting weights under this model's names. They may be a bare detector's."""
        if any(key.startswith("rpn_head.") for key in weights):
            weights = {f"detector.{key}": value for key, value in weights.items()}
            weights["detector_is_trained"] = torch.tensor(True)
        if self.trains == "head" and weights.get("detector_is_trained", False):
            stock.check_fits(self.detector, weights, source)
        return {**weights, "pixel_mean": self.pixel_mean, "pixel_std": self.pixel_std}

    def image_network(self) -> list[nn.Module]:
        return [self.detector.backbone, self.detector.rpn_head, self.detector.roi_head.shared_head]

    def feature_map(self, canvas: Tensor) -> Tensor:
        """(1, C, H, W) from a canvas, which is padded alone so that no other photo can matter."""
        pixels, preprocessor = self.normalise([canvas]), self.detector.data_preprocessor
        below, beside = (-side % preprocessor.pad_size_divisor for side in canvas.shape[:2])
        pixels = pixels if self._reads_rgb else pixels.flip(1)
        pixels = F.pad(pixels, (0, beside, 0, below), value=preprocessor.pad_value)
        return self.detector.extract_feat(pixels)[0]

    def photo_steps(self) -> list[PhotoStep]:
        def trunk(canvas: Tensor) -> Features:
            return {"feature_map": self.feature_map(canvas)}

        def propose(feature_map: Tensor, size: Tensor) -> Features:
            return {"proposals": detection.propose(self.detector, feature_map, size)}

        def classify(feature_map: Tensor, proposals: Tensor, size: Tensor) -> Features:
            found = detection.classify(self.detector, feature_map, proposals, size)
            return dict(zip(("boxes", "labels", "scores"), found, strict=True))

        def encode(
            feature_map: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, window: Tensor
        ) -> Features:
            cells = self.pool_regions(feature_map, boxes)
            return self.encode_regions(*cells, boxes, labels, window, scores)

        detector = [
            PhotoStep("proposals", propose, detects=True),
            PhotoStep("detections", classify, detects=True),
        ]
        return [
            PhotoStep("photo", trunk),
            *(detector if self.detector_is_trained else ()),  # Else its boxes would be random.
            PhotoStep("regions", encode),
        ]

    def pool_regions(self, feature_map: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The cells (K, N, C) of each box, before and after the detector's last stage."""
        return regions.pool_regions(self.detector.roi_head, feature_map, boxes)

    def encode_regions(
        self,
        crops: Tensor,
        deep: Tensor,
        boxes: Tensor,
        labels: Tensor,
        window: Tensor,
        scores: Tensor | None = None,
    ) -> Features:
        """One photo's features. `scores` (K,) are the detector's; given boxes are taken as sure."""
        photo = self.head.encode_regions(crops, deep, boxes, labels, window)
        return {
            **photo,
            "detection_scores": torch.ones_like(boxes[:, 0]) if scores is None else scores,
        }

    def encode_samples(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> list[Features]:
        """The annotated objects, from the cache. All photos' regions pass the head together."""
        if not self.training and self.val_candidates == "det":
            return super().encode_samples(canvases, samples)
        cache, objects = self._current_cache(), [sample.gt_instances for sample in samples]
        cells = [
            cache.fetch((canvas, found.bboxes), self._frozen_features)
            for canvas, found in zip(canvases, objects, strict=True)
        ]
        crops, deep = (torch.cat([x.float() for x in parts]) for parts in zip(*cells, strict=True))
        boxes, labels = (torch.cat([x[key] for x in objects]) for key in ("bboxes", "labels"))
        counts = list(map(len, objects))
        owners = torch.repeat_interleave(labels.new_tensor(counts))
        windows = windows_of(samples)[owners]
        joined = self.head.encode_regions(crops, deep, boxes, labels, windows, owners)
        joined["detection_scores"] = torch.ones_like(boxes[:, 0])
        by_photo = zip(*(value.split(counts) for value in joined.values()), strict=True)
        return [dict(zip(joined, x, strict=True)) if len(x[0]) else {} for x in by_photo]

    @torch.no_grad()
    def _frozen_features(self, canvas: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(canvas.device.type, enabled=False):  # Runs with --amp share the cache.
            return self.pool_regions(self.feature_map(canvas), boxes)

    def _current_cache(self) -> FeatureCache:
        """The cache for the weights as they are now. They are hashed again only after a change."""
        weights = [self.pixel_mean, self.pixel_std]
        for part in (self.detector.backbone, self.detector.roi_head.shared_head):
            weights += [*part.parameters(), *part.buffers()]
        state = [(weight.data_ptr(), weight._version) for weight in weights]
        if self._cache is None or self._cache[0] != state:
            network = digest(weights, self._feature_settings)
            self._cache = state, FeatureCache(network, self.cache_gigabytes)
        return self._cache[1]

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        return self.head.encode_texts(self.text_encoder(tokens, mask))

    def score(self, photo: Features, texts: Features) -> Tensor:
        return self.head.score(photo, texts)

    def confidence(self, photo: Features, scores: Tensor) -> Tensor:
        """No surer than the detector's best box. Each box's own score would change the ranking."""
        return self.head.confidence(scores) * F.pad(photo["detection_scores"], (0, 1)).max()

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        return self.head.explain(photo, texts, picks)

    def loss(self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]) -> Features:
        if self.trains == "head":
            return super().loss(canvases, samples)
        self.detector_is_trained.fill_(True)
        return stock.detection_loss(self.detector, canvases, samples)

    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        return self.head.loss(concatenate(photos), concatenate(texts), Batch(samples))
