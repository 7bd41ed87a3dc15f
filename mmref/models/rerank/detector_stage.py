"""A light detector on a frozen trunk as a first stage. It learns the names of its objects."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmref.models.backbones.probing import build_backbone
from mmref.models.backbones.timm_trunk import TimmTrunk
from mmref.models.base import IMAGENET_MEAN, IMAGENET_STD, Features, unbind
from mmref.models.boxes import overlaps
from mmref.models.dense_heads.cells import CellDetector
from mmref.models.rerank.appearance import BANDS, COLOUR_CHANNELS, ColoursInside, mean_inside
from mmref.models.rerank.gt_proposals import gt_proposals
from mmref.models.rerank.stage import Stage, best_distinct
from mmref.models.text.base import EncodedText, TextEncoder
from mmref.structures.geometry import Frame
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError

_WORD_CHANNELS = 32
_SAME_BOX_IOU = 0.6
_MOST_CELLS_A_SIDE = 64  # Each cell's box is compared with every other.
_SHIFT = -2.3  # Brings objectness to the range of ground-truth proposals'.


@MODELS.register_module()
class DetectorStage(Stage):
    """Proposes the detector's `pool` best distinct boxes.

    Args:
        backbone: Config of a trunk whose maps all have one stride.
        weight: Of the detector's losses, beside the head's.
        names: The categories of the training data; learned from it.
        imagines: Use ground-truth proposals, to train on data that has no photos.
    """

    learned_fields = ("names",)
    evidence_channels = 2 + BANDS
    pixel_statistics = IMAGENET_MEAN, IMAGENET_STD

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        known = config.get("names", ())
        found = {name for record in records for name in record.categories}
        return {"names": [*known, *sorted(found.difference(known))]}

    def __init__(
        self,
        text_encoder: TextEncoder,
        frame: Frame,
        backbone: dict,
        pool: int = 24,
        channels: int = 96,
        depth: int = 3,
        dropout: float = 0.1,
        weight: float = 2.0,
        names: Sequence[str] = ("",),
        imagines: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, _, shapes = build_backbone(backbone, None, frame)
        # A transformer drops what is left over of a patch, which its map's size does not show.
        strides = self.backbone.strides if isinstance(self.backbone, TimmTrunk) else shapes.strides
        self.size, side = frame.size, round(frame.size / strides[0])
        is_tiled = side * int(strides[0]) == frame.size
        if len(set(strides)) > 1 or not is_tiled or side > _MOST_CELLS_A_SIDE:
            raise MMRefError(
                "DetectorStage needs a trunk with one stride, and a square frame whose size is a "
                f"multiple of it, up to {_MOST_CELLS_A_SIDE} times. These are "
                f"{strides} and {frame.size}."
            )
        self.pool, self.weight, self.uses_gt_proposals = min(pool, side**2), weight, imagines
        self.names = list(names)
        self.labels = {name: label for label, name in enumerate(names) if name}
        width, self.look_channels = sum(shapes.channels), shapes.channels[-1]
        self.standardise = nn.BatchNorm2d(width, affine=False)
        self.detector = CellDetector(width, channels, depth, side, len(names), dropout)
        self.detector.requires_grad_(not imagines)
        self.meanings = nn.Embedding(len(names), _WORD_CHANNELS)
        self.looks = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(self.look_channels, _WORD_CHANNELS, bias=False)
        )
        self.queries = nn.Linear(
            text_encoder.word_channels, 2 * _WORD_CHANNELS + COLOUR_CHANNELS // BANDS
        )
        self.colours_inside = ColoursInside(self.pixel_statistics)
        self.appearance_channels = _WORD_CHANNELS + COLOUR_CHANNELS + self.look_channels

    def image_network(self) -> list[nn.Module]:
        return [self.backbone]

    def encode_photos(self, pixels: Tensor, windows: Tensor) -> list[Features]:
        # A transformer's cells differ greatly in length, and its channels in scale.
        levels = [x.permute(0, 2, 3, 1).float() for x in self.backbone(pixels)]
        maps = torch.cat([F.layer_norm(level, level.shape[3:]) for level in levels], 3)
        maps = self.standardise(maps.permute(0, 3, 1, 2))
        photos = unbind(self.detector(maps))
        looks = maps[:, -self.look_channels :].permute(0, 2, 3, 1).unbind()
        return [
            photo | self._propose(photo, *rest)
            for photo, *rest in zip(photos, looks, pixels.unbind(), strict=True)
        ]

    def _propose(self, photo: Features, looks: Tensor, pixels: Tensor) -> Features:
        boxes = photo["cell_boxes"].detach().clamp(0, 1)
        objectness, cells = best_distinct(
            boxes, photo["cell_worth"].detach() + _SHIFT, _SAME_BOX_IOU, self.pool
        )
        # The cells that see one object vote on its edges.
        agreement = (overlaps(boxes[cells, None], boxes)[0] - _SAME_BOX_IOU).clamp(min=0)
        votes = agreement * photo["cell_worth"].detach().sigmoid().clamp(min=1e-3) ** 2
        layout = F.normalize(votes, 1, 1) @ boxes
        looks = (looks.flatten(0, 1)[cells] + mean_inside(looks, layout)) / 2
        kinds = photo["cell_names"].detach()[cells].softmax(1)
        return self._described(
            layout, objectness, kinds, self.colours_inside(pixels, layout), looks
        )

    def _described(
        self, layout: Tensor, objectness: Tensor, kinds: Tensor, colours: Tensor, looks: Tensor
    ) -> Features:
        meanings = kinds @ self.meanings.weight
        return {
            "boxes": layout * self.size,
            "objectness": objectness,
            "appearance": torch.cat([meanings, 2 * colours.flatten(1), looks / 4], 1),
            "keys": torch.stack([meanings, self.looks(looks).float()], 1),
            "colours": colours,
        }

    def propose_from_truth(self, sample: DetDataSample) -> Features:
        layout, objectness, kinds = gt_proposals(sample, self.names, self.pool)
        colours = layout.new_zeros(self.pool, BANDS, COLOUR_CHANNELS // BANDS)
        looks = layout.new_zeros(self.pool, self.look_channels)
        return self._described(layout, objectness, kinds, colours, looks)

    def encode_texts(self, text: EncodedText) -> Features:
        return {"queries": self.queries(text.words)}

    def prior(self, photo: Features, texts: Features) -> Tensor:
        return photo["objectness"].expand(texts["queries"].shape[0], -1)

    def evidence(self, photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
        """How well each word fits a box's name, its looks, and the colours of each band of it."""
        queries, cut = texts["queries"], 2 * _WORD_CHANNELS
        by_key = torch.einsum(
            "qtvc,qkvc->qktv", queries[..., :cut].unflatten(2, (2, -1)), photo["keys"][shortlist]
        )
        by_colour = torch.einsum("qtc,qkvc->qktv", queries[..., cut:], photo["colours"][shortlist])
        return torch.cat([by_key / _WORD_CHANNELS**0.5, by_colour], 3)

    def loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        totals: Features = {}
        for photo, sample in () if self.uses_gt_proposals else zip(photos, samples, strict=True):
            objects = (sample.gt_instances.bboxes / self.size).clamp(0, 1)
            labels = [self.labels.get(name, -1) for name in sample.record.categories]
            if not labels:  # An empty box owns no cell, so all are background.
                objects, labels = objects.new_zeros(1, 4), [-1]
            names = objects.new_tensor(labels).long()
            losses = self.detector.loss(photo, objects, names, self.has_every_object)
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + self.weight * len(sample.expressions) * loss
        return totals
