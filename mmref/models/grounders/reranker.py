"""A dense first stage and the re-ranking head, as one model."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmref.models.base import Features, Grounder, concatenate, windows_of
from mmref.models.boxes import overlaps
from mmref.models.rerank.evidence import EvidenceSources
from mmref.models.rerank.losses import (
    absent_rows,
    compare_with_targets,
    proposal_loss,
    ranking_loss,
)
from mmref.models.rerank.stage import Stage
from mmref.models.sets import calibrated, learn_finds_sets, set_calibration_loss
from mmref.structures.records import Record
from mmref.utils.tokenizers import JointTokenizer
from mmref.utils.words import Tokenizer

_FEWEST_TO_SPARE_FROM = 100
_LEAST_WITH_CONTEXT = 0.05


def is_set_aside(image: str, share: float) -> bool:
    """By the file's name, so that a photo is on the same side in every run and every folder."""
    return zlib.crc32(Path(image).name.encode(errors="replace")) < share * 2**32


@MODELS.register_module()
class Reranker(Grounder):
    """For each expression, the head compares a shortlist of the stage's proposals.

    A score is the logit of the chance that its box is right, and may be low for every box.

    Args:
        stage: Config of a `Stage`.
        evidence: Configs of further `EvidenceSource`s.
        generator: Config of an `ExpressionGenerator`, which adds expressions to those of the data.
        shortlist: How many candidates the head sees.
        absent: For each photo in training, how many other photos' expressions to ask as well, out
            of those whose category it lacks. They teach the answer "not there".
        calibration_share: This share of the training photos is held out to calibrate the scores.
            With 0, all photos both train and calibrate.
        has_photos_to_spare: Learned from the data. A small set needs every photo for the head.
        has_every_object: Whether every object in the training photos has a label. If not, what
            is unlabelled is taught neither as background nor as absent. By default, it has if it
            `lists_unmentioned` objects, which is learned from the data.
        finds_sets: Learned from the data. Each box then gets a score of its own: its logit as the
            one answer, plus a learned offset for the other objects that the text means.
    """

    needs_fp32 = True  # Rounding decides near ties for a proposal's place, and all boxes compete.
    set_parts = ("set_offset.",)
    silent_parts = ("evidence.", *set_parts)  # They start with no effect on a stored model.
    learned_fields = ("has_photos_to_spare", "lists_unmentioned", "finds_sets")

    @staticmethod
    def learn(config: dict, records: Sequence[Record]) -> dict:
        names = {Path(record.image).name for record in records}
        has_context = defaultdict(list)
        for record in records:
            has_context[record.set_name].append(not record.is_mentioned.all())
        return {
            **learn_finds_sets(config, records),
            **({"finds_sets": True} if config.get("generator") else {}),
            "has_photos_to_spare": len(names) >= _FEWEST_TO_SPARE_FROM,
            "lists_unmentioned": all(fmean(x) >= _LEAST_WITH_CONTEXT for x in has_context.values()),
        }

    def __init__(
        self,
        stage: dict,
        head: dict,
        shortlist: int = 16,
        absent: int = 1,
        calibration_share: float = 0.0,
        has_photos_to_spare: bool = True,
        has_every_object: bool | None = None,
        lists_unmentioned: bool = True,
        evidence: Sequence[dict] = (),
        finds_sets: bool = False,
        generator: dict | None = None,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        given = {"text_encoder": self.text_encoder, "frame": self.frame}
        self.stage: Stage = MODELS.build({**stage, **given})
        widths = {
            "appearance_channels": self.stage.appearance_channels,
            "evidence_channels": self.stage.evidence_channels,
            "word_channels": self.text_encoder.word_channels,
        }
        self.head = MODELS.build({**widths, **head})
        self.evidence = EvidenceSources(evidence, self.head.channels) if evidence else None
        self.generator = generator and MODELS.build(
            {**generator, "text_encoder": self.text_encoder}
        )
        if self.stage.pixel_statistics:
            self.pixel_mean, self.pixel_std = map(torch.tensor, self.stage.pixel_statistics)
        if has_every_object is None:
            has_every_object = lists_unmentioned
        self.stage.has_every_object = has_every_object
        self.stage.finds_sets = self.finds_sets = finds_sets
        self.can_answer = not self.stage.uses_gt_proposals
        # A text about a set, such as "not the dog", may fit a photo that lacks its targets' kind.
        self.shortlist, self.absent = (
            shortlist,
            absent if has_every_object and not finds_sets else 0,
        )
        if finds_sets:
            width = self.head.channels
            self.set_offset = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
            for weight in self.set_offset[1].parameters():
                nn.init.zeros_(weight)
        self.all_calibrate = not calibration_share
        self.calibration_share = calibration_share if has_photos_to_spare else 0.0
        self.calibrates_itself = self.calibration_share > 0
        self.calibration = nn.Parameter(torch.zeros(2))

    @property
    def tokenizer(self) -> Tokenizer:
        others = self.evidence.tokenizers if self.evidence else []
        return JointTokenizer([super().tokenizer, *others]) if others else super().tokenizer

    def image_network(self) -> list[nn.Module]:
        return self.stage.image_network()

    def encode_photos(
        self,
        canvases: Sequence[Tensor],
        windows: Tensor,
        candidates: Sequence[InstanceData] | None = None,
    ) -> list[Features]:
        photos = self.stage.encode_photos(self.normalise(canvases), windows)
        return list(map(self._completed, photos, canvases, windows.unbind()))

    def encode_samples(
        self, canvases: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> list[Features]:
        if self.stage.uses_gt_proposals:
            photos = list(map(self.stage.propose_from_truth, samples))
        else:
            photos = self.stage.encode_samples(canvases, samples, self.normalise)
        return list(map(self._completed, photos, canvases, windows_of(samples).unbind()))

    def _completed(self, photo: Features, canvas: Tensor, window: Tensor) -> Features:
        photo = photo | self.head.encode_photo(photo, window)
        return photo | (self.evidence.encode_photo(canvas, photo["boxes"]) if self.evidence else {})

    def encode_texts(self, tokens: Tensor, mask: Tensor) -> Features:
        readings = [(tokens, mask)]
        if tokens.ndim == 3:  # A row for each tokeniser.
            readings = list(zip(tokens.unbind(1), mask.unbind(1), strict=True))
        text = self.text_encoder(*readings[0])
        texts = self.stage.encode_texts(text) | self.head.encode_texts(text)
        return texts | (self.evidence.encode_texts(readings) if self.evidence else {})

    def list_candidates(self, photo: Features, texts: Features) -> Features:
        """Each expression's shortlist, as (Q, k, ...) values; `places` are proposals' rows."""
        listed = self.stage.list_candidates(photo, texts, self.shortlist)
        places = listed["places"]
        listed |= {key: F.embedding(places, photo[key]) for key in ("tokens", "layout", "boxes")}
        if self.evidence:
            listed["tokens"] = listed["tokens"] + self.evidence(photo, texts, places)
        return listed

    def score(self, photo: Features, texts: Features) -> Tensor:
        listed = self.list_candidates(photo, texts)
        scores = calibrated(self._judge(listed, texts)[1], self.calibration)
        unlisted = scores.new_full((scores.shape[0], photo["boxes"].shape[0]), -torch.inf)
        return unlisted.scatter(1, listed["places"], scores)

    def _judge(self, listed: Features, texts: Features) -> tuple[Tensor, Tensor]:
        """(Q, k) each: the head's logits, and the logit of each box being right."""
        logits, states = self.head(listed, texts)
        scores = _consensus(logits, listed["layout"])
        return logits, scores + self.set_offset(states)[..., 0] if self.finds_sets else scores

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        return photo["boxes"][picks]

    def explain(self, photo: Features, texts: Features, picks: Tensor) -> Features:
        """The heat at a point is the best chance among the boxes that cover it."""
        side = self.frame.size
        points = (torch.arange(64, device=picks.device) + 0.5) * side / 64
        left, top, right, bottom = photo["boxes"][..., None, None].unbind(1)
        covers = (
            (left < points)
            & (points < right)
            & (top < points[:, None])
            & (points[:, None] < bottom)
        )
        heat = (self.score(photo, texts).sigmoid()[..., None, None] * covers).amax(1)
        return {
            "heat": heat,
            "heat_box": heat.new_tensor([0, 0, side, side]).expand(picks.shape[0], 4),
        }

    def compute_loss(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        pooled, records = concatenate(texts), [sample.record for sample in samples]
        negatives = absent_rows(records, self.absent) if self.absent else [[]] * len(samples)
        asked = [
            {key: torch.cat([own[key], pooled[key][rows]]) for key in own}
            for own, rows in zip(texts, negatives, strict=True)
        ]
        losses = self._ranking_losses(photos, asked, samples)
        if self.generator:
            made = self.generator(photos, samples, self.stage.has_every_object)
            further = self._ranking_losses(photos, self.encode_expressions(made), made)
            del further["loss_calibration"]  # Scores are fitted to what people wrote.
            losses["loss_generated"] = torch.stack(list(further.values())).sum()
        return self._finding_losses(photos, texts, samples) | losses

    def _ranking_losses(
        self, photos: list[Features], asked: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        lists = list(map(self.list_candidates, photos, asked))
        truth = concatenate(
            [compare_with_targets(x["boxes"], y) for x, y in zip(lists, samples, strict=True)]
        )
        listed = concatenate(lists)
        logits, scores = self._judge(listed, concatenate(asked))
        aside = torch.tensor(
            [
                is_set_aside(sample.img_path, self.calibration_share)
                for sample, own in zip(samples, lists, strict=True)
                for _ in range(len(own["boxes"]))
            ],
            device=logits.device,
        )
        losses = {
            "loss_rank": ranking_loss(logits, truth["wanted"]),
            "loss_box": truth["misplacement"],  # Constant, unless the head refines boxes.
        }
        if self.finds_sets:
            hits = truth["hits"].float()
            losses["loss_set"] = F.binary_cross_entropy_with_logits(
                scores, hits, reduction="none"
            ).sum(1)
        else:  # Only the best box is an answer.
            best = scores.argmax(1, keepdim=True)
            scores = scores.where(best == torch.arange(scores.shape[1]).to(best), -torch.inf)
        surprise = set_calibration_loss(scores, listed["boxes"], truth["hits"], self.calibration)
        return {
            **{name: (loss * ~aside).sum() for name, loss in losses.items()},
            "loss_calibration": (surprise * ((aside | self.all_calibrate) & truth["is_own"])).sum(),
        }

    def _finding_losses(
        self, photos: list[Features], texts: list[Features], samples: Sequence[DetDataSample]
    ) -> Features:
        """Those that come before ranking. A photo that they had learned could not calibrate."""
        share = self.calibration_share
        rows = [row for row, x in enumerate(samples) if not is_set_aside(x.img_path, share)]
        # With none to learn from, every weight must still get a gradient, if only of zero.
        photos, texts = ([values[row] for row in rows or [0]] for values in (photos, texts))
        samples = [samples[row] for row in rows or [0]]
        losses = self.stage.loss(photos, texts, samples)
        if "fit" in photos[0]:
            losses["loss_proposals"] = proposal_loss(
                photos, samples, self.shortlist, self.stage.has_every_object
            )
        return {name: loss * bool(rows) for name, loss in losses.items()}


def _consensus(logits: Tensor, layout: Tensor) -> Tensor:
    """The logit of each box being right: boxes of one object add up their chances."""
    chances = F.pad(logits, (0, 1)).softmax(1)[:, :-1]
    agreement = (1.6 * overlaps(layout[:, :, None], layout[:, None])[0] - 0.6).clamp(min=0)
    own = torch.eye(layout.shape[1], device=layout.device)
    return (agreement.maximum(own) @ chances[..., None])[..., 0].float().logit(1e-6)
