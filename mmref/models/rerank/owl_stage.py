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

from mmref.models.base import Features
from mmref.models.layers.feature_cache import FeatureCache, digest
from mmref.models.layers.precision import quick_copy
from mmref.models.layers.tower import Tower
from mmref.models.rerank.appearance import (
    COLOUR_CHANNELS,
    COLOUR_WORDS,
    ColoursInside,
    colour_meanings,
    mean_inside,
)
from mmref.models.rerank.gt_proposals import gt_proposals
from mmref.models.rerank.owl_evidence import VIEWS, cell_logits, likenesses, weigh_evidence
from mmref.models.rerank.owl_text import OwlTextEncoder
from mmref.models.rerank.stage import Stage, best_distinct
from mmref.models.text.base import EncodedText
from mmref.structures.geometry import Frame
from mmref.utils.errors import MMRefError

CLIP_MEAN, CLIP_STD = (122.771, 116.746, 104.094), (68.501, 66.632, 70.323)
SAME_BOX_IOU = 0.65
MOST_CELLS_A_SIDE = 45  # The cache keeps their numbers in fp16, which counts to 2,048.
_SAME_WORD_COSINE = 0.994
_CACHED_FIELDS = (
    *("cell_boxes", "embeddings", "gains", "cell_colours"),
    *("cells", "objectness", "kinds", "states", "colours"),
)


def _corner(by_cell: Tensor, side: int, grid: int) -> Tensor:
    """The rows of the top left `side` by `side` cells, out of `grid` by `grid`."""
    return by_cell.unflatten(0, (grid, grid))[:side, :side].flatten(0, 1)


class CellTower(Tower):
    """The costly part: (B, S, S, C) cells from pixels, which are a corner of a `grid` of cells."""

    def __init__(self, detector: Any, side: int, grid: int) -> None:
        super().__init__()
        self.network, self.norm = detector.owlvit.vision_model, detector.layer_norm
        self.side, self.grid = side, grid

    def forward(self, pixels: Tensor) -> Tensor:
        network, embeddings = self.network, self.network.embeddings
        # As a matrix product, the patches' convolution takes half as long on a CPU.
        tiles = pixels.unflatten(3, (self.side, -1)).unflatten(2, (self.side, -1))
        tiles = tiles.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        patches = tiles @ embeddings.patch_embedding.weight.flatten(1).T
        states = torch.cat([embeddings.class_embedding.expand(patches.shape[0], 1, -1), patches], 1)
        size, whole = (
            self.grid * embeddings.patch_size,
            states[:1, :1].expand(1, 1 + self.grid**2, -1),
        )
        positions = embeddings.interpolate_pos_encoding(whole, size, size)[0]
        positions = torch.cat([positions[:1], _corner(positions[1:], self.side, self.grid)])
        states = network.encoder(network.pre_layernorm(states + positions)).last_hidden_state
        states = network.post_layernorm(states)
        return self.norm(states[:, 1:] * states[:, :1]).unflatten(1, (self.side, self.side))


class DetectionTower(Tower):
    def __init__(self, detector: Any, side: int, grid: int) -> None:
        super().__init__()
        self.box_head, self.class_head = detector.box_head, detector.class_head
        bias = _corner(detector.compute_box_bias(grid, grid), side, grid)
        self.box_bias, self.zoom = nn.Buffer(bias, persistent=False), grid / side

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes in fractions of the photo, unit embeddings, and each cell's shift and scale."""
        boxes = box_convert((self.box_head(cells) + self.box_bias).sigmoid(), "cxcywh", "xyxy")
        head = self.class_head
        gains = torch.cat([head.logit_shift(cells), F.elu(head.logit_scale(cells)) + 1], -1)
        return (self.zoom * boxes).clamp(0, 1), F.normalize(head.dense0(cells), dim=-1), gains


@MODELS.register_module()
class OwlStage(Stage):
    """Proposes the `pool` distinct boxes that best fit any of some everyday `names`.

    They are enough to hold other things too, which a text then brings to its shortlist.

    Args:
        names: By default, COCO's 80.
        forgetting: How often training hides from the head which name fits, so that it learns to
            find things that have none of these names.
        imagines: Use ground-truth proposals, to train on data that has no photos.
        cache_gigabytes: The limit on proposals kept on disk, at up to 1.7 MB a photo; 0 keeps none.
    """

    evidence_channels = 1 + 2 * VIEWS + 4
    pixel_statistics = CLIP_MEAN, CLIP_STD
    crops_positions = False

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
        detector = text_encoder.source.load()  # The two towers fit only each other.
        patch = detector.config.vision_config.patch_size
        if not frame.stretch or frame.size % patch or frame.size > MOST_CELLS_A_SIDE * patch:
            raise MMRefError(
                f"OWL-ViT needs a stretched frame whose size is a multiple of {patch}, and at most "
                f"{MOST_CELLS_A_SIDE * patch}."
            )
        self.size, self.side = frame.size, frame.size // patch
        grid = self.side
        if self.crops_positions:
            grid = max(grid, detector.config.vision_config.image_size // patch)
        self.cells = CellTower(detector, self.side, grid)
        self.detections = DetectionTower(detector, self.side, grid)
        for tower in (self.cells, self.detections):
            tower.freeze(is_named=text_encoder.source.pretrained is not None)
        self.names = list(names or (name.replace("_", " ") for name in get_classes("coco")))
        self.pool = min(pool, self.side**2)
        self.forgetting, self.uses_gt_proposals, self.cache_gigabytes = (
            forgetting,
            imagines,
            cache_gigabytes,
        )
        self._text_encoder = [text_encoder]  # In a list, it is not a part of this module.
        self._cached: tuple[FeatureCache, nn.Module] | None = None
        width = text_encoder.sentence_channels
        self.name_embeddings = nn.Buffer(torch.zeros(len(self.names), width))
        self.colour_embeddings = nn.Buffer(torch.zeros(len(COLOUR_WORDS), width))
        self.colour_meanings = nn.Buffer(colour_meanings(), persistent=False)
        self.colours_inside = ColoursInside(self.pixel_statistics)
        state_channels = detector.config.vision_config.hidden_size
        self.appearance_channels = len(self.names) + COLOUR_CHANNELS + width + state_channels

    def init_weights(self) -> None:
        (encoder,) = self._text_encoder
        device = self.name_embeddings.device
        self.name_embeddings.copy_(encoder.embed_texts(self.names, device))
        self.colour_embeddings.copy_(encoder.embed_texts(list(COLOUR_WORDS), device))

    def image_network(self) -> list[nn.Module]:
        return [self.cells]

    def encode_photos(self, pixels: Tensor, windows: Tensor) -> list[Features]:
        photos = map(self._propose, self.cells(pixels).unbind(), pixels.unbind())
        return [self._complete(found) for found in photos]

    def _propose(self, states: Tensor, pixels: Tensor) -> Features:
        """What is worth caching: some of every cell, and more of the P proposed `cells`."""
        boxes, embeddings, gains = self.detections(states.flatten(0, 1))
        by_name = cell_logits(embeddings @ self.name_embeddings.T, gains)
        objectness, kept = self._keep(boxes, by_name.amax(1))
        colours = self.colours_inside(pixels, boxes)
        return {
            "cell_boxes": boxes,
            "embeddings": embeddings,
            "gains": gains,
            "cell_colours": colours[:, 1],
            "cells": kept,
            "objectness": objectness,
            "kinds": torch.softmax(2 * by_name[kept], 1),
            "states": states.flatten(0, 1)[kept],
            "colours": colours[kept].flatten(1),
        }

    def _keep(self, boxes: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        """The proposals' objectness and cells, best first."""
        return best_distinct(boxes, objectness, SAME_BOX_IOU, self.pool)

    def _complete(self, found: Features) -> Features:
        cells, kinds, embeddings = found["cells"].long(), found["kinds"], found["embeddings"]
        if self.training:
            kinds = kinds * (torch.rand((), device=kinds.device) >= self.forgetting)
        layout, own = found["cell_boxes"][cells], embeddings[cells]
        looks = [4 * kinds, 2 * found["colours"], 4 * (own - own.mean(0)), found.pop("states") / 4]
        insides = mean_inside(embeddings.unflatten(0, (self.side, self.side)), layout)
        return {
            **found,
            "cells": cells,
            "kinds": kinds,
            "insides": F.normalize(insides, dim=1),
            "appearance": torch.cat(looks, 1),
            "boxes": layout * self.size,
        }

    def encode_samples(
        self,
        canvases: Sequence[Tensor],
        samples: Sequence[DetDataSample],
        normalise: Callable[[Sequence[Tensor]], Tensor],
    ) -> list[Features]:
        if self._cached is None:
            cells = quick_copy(self.cells, canvases[0].device)
            weights = *cells.parameters(), *self.detections.parameters(), self.name_embeddings
            name = digest(weights, f"{_CACHED_FIELDS} {type(self).__name__} {self.pool}")
            self._cached = FeatureCache(name, self.cache_gigabytes), cells
        cache, cells = self._cached

        def compute(canvas: Tensor) -> list[Tensor]:
            pixels = normalise([canvas])
            # Runs with --amp share the cache.
            with torch.no_grad(), torch.autocast(canvas.device.type, enabled=False):
                found = self._propose(cells(pixels)[0], pixels[0])
            return [found[field].float() for field in _CACHED_FIELDS]

        photos = (map(Tensor.float, cache.fetch([canvas], compute)) for canvas in canvases)
        return [self._complete(dict(zip(_CACHED_FIELDS, found, strict=True))) for found in photos]

    def propose_from_truth(self, sample: DetDataSample) -> Features:
        layout, objectness, kinds = gt_proposals(sample, self.names, self.pool)
        appearance = F.pad(4 * kinds, (0, self.appearance_channels - len(self.names)))
        boxes = layout * self.size
        return {"boxes": boxes, "objectness": objectness, "kinds": kinds, "appearance": appearance}

    def encode_texts(self, text: EncodedText) -> Features:
        """`queries` (Q, 2, T, C) are single tokens and pairs; the sentence is first among both."""
        queries = text.states.unflatten(2, (2, -1)).transpose(1, 2)
        likeness = queries[:, 0] @ self.name_embeddings.T
        is_colour = queries[:, 0] @ self.colour_embeddings.T > _SAME_WORD_COSINE
        return {
            "queries": queries,
            "names": 8 * (likeness - likeness.mean(2, keepdim=True)),
            "colours": is_colour.float() @ self.colour_meanings,
        }

    def prior(self, photo: Features, texts: Features) -> Tensor:
        if self.uses_gt_proposals:
            return 0 * photo["objectness"].expand(len(texts["names"]), -1)
        likeness = photo["embeddings"] @ texts["queries"][:, 0, 0].T
        return cell_logits(likeness, photo["gains"])[photo["cells"]].T

    def evidence(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
        by_name = (photo["kinds"][shortlist] @ texts["names"].mT)[..., None]
        if self.uses_gt_proposals:
            return F.pad(by_name, (0, self.evidence_channels - 1))
        return torch.cat([by_name, weigh_evidence(photo, texts, shortlist)], -1)

    def list_candidates(self, photo: Features, texts: Features, count: int) -> Features:
        if not self.uses_gt_proposals:  # The shortlist and the evidence both need it.
            texts = texts | {"likeness": likenesses(photo, texts)}
        return super().list_candidates(photo, texts, count)
