"""OWL-ViT's image tower as a first stage: an embedding and a box for each cell."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.evaluation import get_classes
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torchvision.ops import box_convert

from mmref.core.errors import MMRefError
from mmref.core.geometry import Frame
from mmref.models.base import Features
from mmref.models.boxes import overlaps
from mmref.models.cache import FeatureCache, digest
from mmref.models.layers.tower import Tower
from mmref.models.rerank.appearance import COLOUR_CHANNELS, colours_inside, mean_inside
from mmref.models.rerank.layouts import imagine_pool
from mmref.models.rerank.owl_text import OwlTextEncoder
from mmref.models.rerank.stage import NO_OBJECT, Stage
from mmref.models.text.base import EncodedText

CLIP_MEAN, CLIP_STD = (122.771, 116.746, 104.094), (68.501, 66.632, 70.323)
_SAME_BOX_IOU = 0.65
_POOL_FIELDS = ("layout", "objectness", "kinds", "embeddings", "gains", "insides", "colours")


class CellTower(Tower):
    """The costly part: (B, S, S, C) cells from pixels."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.network, self.norm = detector.owlvit.vision_model, detector.layer_norm

    def forward(self, pixels: Tensor) -> Tensor:
        states = self.network(pixels, interpolate_pos_encoding=True).last_hidden_state
        states = self.network.post_layernorm(states)
        side = pixels.shape[2] // self.network.embeddings.patch_size
        return self.norm(states[:, 1:] * states[:, :1]).unflatten(1, (side, side))


class DetectionTower(Tower):
    def __init__(self, detector: Any, side: int) -> None:
        super().__init__()
        self.box_head, self.class_head = detector.box_head, detector.class_head
        self.box_bias = nn.Buffer(detector.compute_box_bias(side, side), persistent=False)

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes in fractions of the photo, unit embeddings, and each cell's shift and scale."""
        boxes = box_convert((self.box_head(cells) + self.box_bias).sigmoid(), "cxcywh", "xyxy")
        head = self.class_head
        gains = torch.cat([head.logit_shift(cells), F.elu(head.logit_scale(cells)) + 1], -1)
        return boxes.clamp(0, 1), F.normalize(head.dense0(cells), dim=-1), gains


def _logits(embeddings: Tensor, gains: Tensor, queries: Tensor) -> Tensor:
    """(..., P): OWL-ViT's own score of each cell for unit `queries` (..., C)."""
    return (queries @ embeddings.T + gains[:, 0]) * gains[:, 1]


def _against_the_rest(values: Tensor) -> Tensor:
    return values - values.mean(1, keepdim=True)


@MODELS.register_module()
class OwlStage(Stage):
    """Its pool is the distinct boxes that best fit any of some everyday `names`.

    The pool is large enough to hold other things too, which a text then brings to its shortlist.

    Args:
        names: By default, COCO's 80.
        forgetting: How often training hides from the head which name fits, so that it learns to
            find things that have none of these names.
        imagines: Make the pool up from annotated boxes, to train on data that has no photos.
        cache_gigabytes: The limit on pools kept on disk, at 0.15 MB a photo; 0 keeps none.
    """

    evidence_channels = 6
    pixel_statistics = CLIP_MEAN, CLIP_STD
    name_embeddings: Tensor

    def __init__(
        self,
        text_encoder: OwlTextEncoder,
        frame: Frame,
        pool: int = 64,
        names: Sequence[str] | None = None,
        forgetting: float = 0.15,
        imagines: bool = False,
        cache_gigabytes: float = 20.0,
    ) -> None:
        super().__init__()
        detector = text_encoder.detector.pop()
        patch = detector.config.vision_config.patch_size
        if not frame.stretch or frame.size % patch:
            raise MMRefError(
                f"OWL-ViT needs a stretched frame whose size is a multiple of {patch}."
            )
        self.cells, self.detections = (
            CellTower(detector),
            DetectionTower(detector, frame.size // patch),
        )
        for tower in (self.cells, self.detections):
            tower.freeze(is_named=text_encoder.name is not None)
        self.names = list(names or (name.replace("_", " ") for name in get_classes("coco")))
        self.size, self.pool = frame.size, min(pool, (frame.size // patch) ** 2)
        self.forgetting, self.imagines, self.cache_gigabytes = forgetting, imagines, cache_gigabytes
        self._text_encoder = [text_encoder]  # In a list, it is not a part of this module.
        self._cache: FeatureCache | None = None
        width = text_encoder.sentence_channels
        self.register_buffer("name_embeddings", torch.zeros(len(self.names), width))
        self.appearance_channels = len(self.names) + COLOUR_CHANNELS + width

    def init_weights(self) -> None:
        (encoder,) = self._text_encoder
        inputs = (
            torch.from_numpy(x).to(self.name_embeddings.device)
            for x in encoder.tokenizer.encode(self.names)
        )
        self.name_embeddings.copy_(encoder.embed_sentences(*inputs))

    def image_network(self) -> list[nn.Module]:
        return [self.cells]

    def encode_photos(self, pixels: Tensor, windows: Tensor) -> list[Features]:
        pools = map(self._pool, self.cells(pixels).unbind(), pixels.unbind())
        return [self._complete(pool) for pool in pools]

    def _pool(self, cells: Tensor, pixels: Tensor) -> Features:
        boxes, embeddings, gains = self.detections(cells.flatten(0, 1))
        by_name = _logits(embeddings, gains, self.name_embeddings).T
        objectness = by_name.amax(1)
        is_same = overlaps(boxes[:, None], boxes)[0] > _SAME_BOX_IOU
        is_covered = (is_same & (objectness > objectness[:, None])).any(1)
        best, kept = (objectness + 2 * NO_OBJECT * is_covered).topk(self.pool)
        insides = mean_inside(embeddings.unflatten(0, cells.shape[:2]), boxes[kept])
        rgb = (
            pixels * pixels.new_tensor(CLIP_STD)[:, None, None]
            + pixels.new_tensor(CLIP_MEAN)[:, None, None]
        )
        return {
            "layout": boxes[kept],
            "objectness": best.clamp(min=NO_OBJECT),
            "kinds": torch.softmax(2 * by_name[kept], 1),
            "embeddings": embeddings[kept],
            "gains": gains[kept],
            "insides": F.normalize(insides, dim=1),
            "colours": colours_inside(rgb, boxes[kept]),
        }

    def _complete(self, pool: Features) -> Features:
        kinds = pool["kinds"]
        if self.training and not self.imagines:
            kinds = kinds * (torch.rand((), device=kinds.device) >= self.forgetting)
        unusual = pool["embeddings"] - pool["embeddings"].mean(0)
        appearance = torch.cat([4 * kinds, 2 * pool["colours"], 4 * unusual], 1)
        return {
            **pool,
            "kinds": kinds,
            "appearance": appearance,
            "boxes": pool["layout"] * self.size,
        }

    def encode_samples(
        self,
        canvases: Sequence[Tensor],
        samples: Sequence[DetDataSample],
        normalise: Callable[[Sequence[Tensor]], Tensor],
    ) -> list[Features]:
        if self.imagines:
            return [self._complete(self._imagined(sample)) for sample in samples]
        if self._cache is None:
            weights = [
                *self.cells.parameters(),
                *self.detections.parameters(),
                self.name_embeddings,
            ]
            self._cache = FeatureCache(digest(weights, f"pool {self.pool}"), self.cache_gigabytes)

        def compute(canvas: Tensor) -> list[Tensor]:
            pixels = normalise([canvas])
            # Runs with --amp share the cache.
            with torch.no_grad(), torch.autocast(canvas.device.type, enabled=False):
                pool = self._pool(self.cells(pixels)[0], pixels[0])
            return [pool[field] for field in _POOL_FIELDS]

        pools = (map(Tensor.float, self._cache.fetch([canvas], compute)) for canvas in canvases)
        return [self._complete(dict(zip(_POOL_FIELDS, pool, strict=True))) for pool in pools]

    def _imagined(self, sample: DetDataSample) -> Features:
        layout, objectness, kinds = imagine_pool(sample, self.names, self.pool)
        blank = layout.new_zeros(self.pool, self.name_embeddings.shape[1])
        values = (
            layout,
            objectness,
            kinds,
            blank,
            blank[:, :2],
            blank,
            layout.new_zeros(self.pool, COLOUR_CHANNELS),
        )
        return dict(zip(_POOL_FIELDS, values, strict=True))

    def encode_texts(self, text: EncodedText) -> Features:
        """The sentence takes the place of the start mark among the `queries`."""
        queries = torch.cat([text.sentence[:, None], text.states[:, 1:]], 1)
        likeness = queries @ self.name_embeddings.T
        return {"queries": queries, "likeness": 8 * (likeness - likeness.mean(2, keepdim=True))}

    def prior(self, photo: Features, texts: Features) -> Tensor:
        return _logits(photo["embeddings"], photo["gains"], texts["queries"][:, 0])

    def evidence(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
        queries = texts["queries"]

        def listed(values: Tensor) -> Tensor:
            """(Q, k, T) from (Q, T, P)."""
            return values.mT.gather(1, shortlist[..., None].expand(-1, -1, values.shape[1]))

        by_name = listed(texts["likeness"] @ photo["kinds"].T)
        if self.imagines:
            return F.pad(by_name[..., None], (0, self.evidence_channels - 1))
        logits = _logits(photo["embeddings"], photo["gains"], queries).clamp(min=-12)
        lead = logits - logits.amax(2, keepdim=True)
        # "Hat" fits a person who has a box that fits "hat" inside their own.
        holds = overlaps(photo["layout"][:, None], photo["layout"])[1][shortlist] ** 4
        by_part = (holds @ torch.softmax(3 * logits, 2).mT + 1e-3).log() / 3
        own, inside = listed(logits), listed(queries @ photo["insides"].T)
        unusual = own - photo["objectness"].clamp(min=-8)[shortlist][..., None]
        views = (
            own / 2 + 2.5,
            listed(lead) / 2 + 1,
            by_part + 1,
            _against_the_rest(unusual),
            30 * _against_the_rest(inside),
        )
        return torch.stack([by_name, *views], -1)
