"""The RoI head that ranks a photo's regions for an expression."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmref.models.base import Features
from mmref.models.roi_heads.attributes import AttributeClassifier, count_attributes
from mmref.models.roi_heads.guidance import Elements, MutualAttention
from mmref.models.roi_heads.language import MODULES, LanguageAttention
from mmref.models.roi_heads.layout import Layout
from mmref.models.roi_heads.negatives import Batch
from mmref.models.roi_heads.visual import (
    LOCATION_NUMBERS,
    LocationEncoder,
    RelationEncoder,
    SubjectEncoder,
)
from mmref.models.text.base import EncodedText
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError

_ELEMENTS: tuple[Elements, ...] = ("parts", "single", "objects")
_PAIRS_AT_ONCE = 256  # Eq. 5 holds 0.1 MB for each pair of a region and an expression.
_THRESHOLD_MOMENTUM = 0.02


def _under(name: str, features: Features) -> Features:
    return {f"{name}_{key}": value for key, value in features.items()}


def _seen_by(name: str, features: Features) -> Features:
    return {key.removeprefix(f"{name}_"): value for key, value in features.items()}


def _rows(features: Features, rows: Tensor) -> Features:
    """Like indexing each value by `rows`, whose backward pass is slower and not reproducible."""
    flat = rows.flatten()
    return {key: x.index_select(0, flat).unflatten(0, rows.shape) for key, x in features.items()}


@MODELS.register_module()
class MutAttRoIHead(nn.Module):
    """MAttNet's subject, location and relation modules, with mutual guidance in each.

    Args:
        crop_channels, deep_channels: Widths of a region before and after the detector's last stage.
        word_channels, state_channels, sentence_channels: The text encoder's.
        visual_guided: The modules in which the region reweights the words (Eq. 1-4).
        language_guided: The modules in which the phrase reweights the region (Eq. 5-7).
        negatives: How many wrong regions, and as many wrong expressions, each positive meets.
        same_category: How often a negative is of the target's own category.
        released_norms: Normalise the attribute feature, the guides, the phrases and the location
            numbers as the authors' code does.
        attribute_words, attribute_counts: Learned from the training expressions.
    """

    learned_fields = ("attribute_words", "attribute_counts")
    threshold: Tensor

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        counts = count_attributes(records, config.get("max_attributes", 50))
        return {"attribute_words": list(counts), "attribute_counts": list(counts.values())}

    def __init__(
        self,
        crop_channels: int,
        deep_channels: int,
        word_channels: int,
        state_channels: int,
        sentence_channels: int,
        channels: int = 512,
        dropout: float = 0.1,
        visual_guided: Sequence[str] = MODULES,
        language_guided: Sequence[str] = MODULES,
        margin: float = 0.1,
        negatives: int = 1,
        same_category: float = 0.3,
        attribute_weight: float = 1.0,
        max_attributes: int = 50,
        attribute_words: Sequence[str] = (),
        attribute_counts: Sequence[int] = (),
        released_norms: bool = False,
    ) -> None:
        super().__init__()
        for names in (visual_guided, language_guided):
            if not set(names) <= set(MODULES):
                raise MMRefError(f"Guidance takes a list out of {list(MODULES)}, not {names!r}.")
        if not (margin > 0 and negatives >= 1 and 0 <= same_category <= 1):
            raise MMRefError(
                "MutAtt needs a margin above 0, at least one negative, and same_category from 0 to "
                f"1, not {margin}, {negatives} and {same_category}."
            )
        self.margin, self.attribute_weight = margin, attribute_weight
        self.negatives, self.same_category = negatives, same_category
        self.language = LanguageAttention(state_channels, sentence_channels)
        self.subject = SubjectEncoder(crop_channels, deep_channels, channels, released_norms)
        self.location = LocationEncoder(channels, released_norms)
        self.relation = RelationEncoder(deep_channels, channels)
        self.guidance: dict[str, MutualAttention] = nn.ModuleDict()  # type: ignore[assignment]
        for name, elements in zip(MODULES, _ELEMENTS, strict=True):
            width = self.subject.out_channels if name == "subject" else channels
            switches = name in visual_guided, name in language_guided, released_norms
            guide = LOCATION_NUMBERS if released_norms and name == "location" else None
            self.guidance[name] = MutualAttention(
                elements, width, word_channels, channels, dropout, *switches, guide
            )
        self.attributes = None
        if attribute_words:
            self.attributes = AttributeClassifier(channels, attribute_words, attribute_counts)
        # Midway between the right and the wrong pairs' scores, as a running mean over training.
        self.register_buffer("threshold", torch.zeros(()))

    def encode_regions(
        self,
        crops: Tensor,
        deep: Tensor,
        boxes: Tensor,
        labels: Tensor,
        windows: Tensor,
        owners: Tensor | None = None,
    ) -> Features:
        """All that does not depend on the text; every value has K rows.

        Args:
            crops, deep: (K, N, C) each region's cells, before and after the last stage.
            boxes, labels, windows, owners: See `Layout`.
        """
        layout = Layout(boxes, labels, windows, owners)
        subject, attributes = self.subject(crops, deep)
        views = subject, self.location(layout), self.relation(deep, layout)
        regions = {"boxes": boxes, "attributes": attributes}
        for (name, module), view in zip(self.guidance.items(), views, strict=True):
            regions |= _under(name, module.encode_regions(*view))
        return regions

    def encode_texts(self, text: EncodedText) -> Features:
        word_weights, phrases, module_weights = self.language(text)
        texts = {"words": text.words, "mask": text.mask, "module_weights": module_weights}
        for index, (name, module) in enumerate(self.guidance.items()):
            own = module.encode_phrases(phrases[:, index])
            texts |= _under(name, {**own, "word_weights": word_weights[:, index]})
        return texts

    def forward(self, regions: Features, texts: Features) -> Tensor:
        """(..., Q, K): Eq. 9."""
        scores = [
            module(_seen_by(name, regions), _seen_by(name, texts))
            for name, module in self.guidance.items()
        ]
        return (torch.stack(scores, -1) * texts["module_weights"].unsqueeze(-2)).sum(-1)

    def score(self, regions: Features, texts: Features) -> Tensor:
        """(Q, K), in bounded memory."""
        if torch.compiler.is_exporting():
            return self(regions, texts)
        step = max(1, _PAIRS_AT_ONCE // max(1, regions["boxes"].shape[0]))
        blocks = zip(*(value.split(step) for value in texts.values()), strict=True)
        return torch.cat([self(regions, dict(zip(texts, x, strict=True))) for x in blocks])

    def confidence(self, scores: Tensor) -> Tensor:
        """A softmax in which "none of them" takes part, so a lone candidate can still lose."""
        logits = (scores - self.threshold) * (2 / self.margin)
        return F.pad(logits, (0, 1)).softmax(-1)[:, :-1]

    def loss(self, regions: Features, texts: Features, batch: Batch) -> Features:
        """Summed over the batch's expressions. Only the pairs that Eq. 11 names are scored."""
        drawn = (
            *batch.wrong_regions(self.negatives, self.same_category),
            *batch.wrong_expressions(self.negatives, self.same_category),
        )
        targets, wrong_regions, has_region, wrong_texts, has_text = (
            tensor.to(self.threshold.device) for tensor in (batch.targets[:, None], *drawn)
        )
        own_texts = {key: value[:, None] for key, value in texts.items()}
        by_region = self(_rows(regions, torch.cat([targets, wrong_regions], 1)), own_texts)[:, 0]
        by_text = self(_rows(regions, targets), _rows(texts, wrong_texts))[..., 0]
        right, by_region = by_region.float().split([1, self.negatives], 1)

        def hinge(wrong: Tensor, found: Tensor) -> Tensor:  # Eq. 11
            return ((self.margin - right + wrong).relu() * found).sum() / self.negatives

        losses = {
            "loss_region": hinge(by_region, has_region),
            "loss_expression": hinge(by_text.float(), has_text),
        }
        if self.attributes is not None:
            losses["loss_attribute"] = self.attribute_weight * self.attributes.loss(
                regions["attributes"], batch.texts, targets[:, 0]
            )
        if self.training:
            midway = (right + torch.where(has_region, by_region, right - self.margin)).mean() / 2
            self.threshold.lerp_(midway.detach(), _THRESHOLD_MOMENTUM)
        return losses

    def explain(self, regions: Features, texts: Features, picks: Tensor) -> Features:
        """The paper's Fig. 3. A subject without language guidance has no attention to show."""
        reasons = {
            "word_weights": torch.stack([texts[f"{name}_word_weights"] for name in MODULES], 1),
            "module_weights": texts["module_weights"],
        }
        subject = self.guidance["subject"]
        if subject.language_guided:
            picked = {key: regions[f"subject_{key}"][picks, None] for key in ("keys", "present")}
            heat = subject.attend(picked, {"query": texts["subject_query"][:, None]})[:, 0, 0]
            side = round(heat.shape[1] ** 0.5)
            reasons["heat"] = (heat / heat.amax(1, keepdim=True)).unflatten(1, (side, side))
            reasons["heat_box"] = regions["boxes"][picks]
        return reasons
