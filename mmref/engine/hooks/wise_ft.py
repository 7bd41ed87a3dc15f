"""Fine-tuning that never ends worse than it began, and whose scores are calibrated.

Fine-tuning on few photos can overfit, so the result is interpolated between the old and the new
weights (WiSE-FT; Wortsman et al. 2022), and the ratio is picked by cross-validation.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import broadcast_object_list
from mmengine.hooks import EMAHook, Hook
from torch import nn

from mmref.checkpoint.weights import Weights
from mmref.datasets.dataset import records_of
from mmref.datasets.identity import first_copies
from mmref.engine.cross_validation import Outcomes, score, train_on
from mmref.models.base import UNCALIBRATED
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError

_FEWEST_UNSEEN = 4


@dataclass
class Plan:
    """What the last step is to do. Checkpoints hold it."""

    share: float = 1.0
    applied_at: int = 0
    is_fine_tuning: bool = True
    # By share: Platt's slope and bias, and the precision in cross-validation.
    calibrations: dict[float, tuple[float, float]] = field(default_factory=dict)
    precisions: dict[float, float] = field(default_factory=dict)
    # If the run adds sets: the starting model's held-out precision, with its one object a text.
    before_sets: float | None = None
    drops_sets: bool = False  # That was the better one, so it is the result.


@HOOKS.register_module()
class BlendHook(Hook):
    """Before the run, trains on each half of the photos and scores the `shares` on the other.

    The last step applies the best share, or a smaller one if that is needed to be as good as the
    starting model on the validation photos.

    Args:
        shares: Of the way from the starting weights to the trained ones. The smallest is taken
            unless another is clearly better.
        most_photos: With more, cross-validation would cost much and change little, so the
            validation photos alone decide.
        calibrates_below: A new model that has fewer photos is cross-validated too, for its scores.
    """

    priority = "LOW"  # After an EMA's update, and before the checkpoint.

    def __init__(
        self,
        shares: Sequence[float] = (0.0, 0.2, 0.4, 0.7, 1.0),
        most_photos: int = 1000,
        calibrates_below: int = 0,
    ) -> None:
        self.shares = sorted(map(float, shares))
        self.most_photos, self.calibrates_below = most_photos, calibrates_below
        self.start: Weights = {}
        self.plan = Plan()
        self.at_start: Outcomes | None = None  # On the validation photos.
        self.as_sets = False  # Whether answers are judged by all their objects.

    def before_train(self, runner: Any) -> None:
        if not getattr(runner.bare_model, "can_answer", False):
            return
        records = list(records_of(runner.train_dataloader.dataset))
        held_out = _validation_records(runner)
        self.as_sets = runner.bare_model.finds_sets or any(x.has_sets for x in records + held_out)
        if runner.iter:
            return
        if runner.is_fine_tuning:
            self.start, self.plan = _copy(runner.bare_model), Plan(self.shares[-1])
            if held_out:  # A bad photo is then found at once.
                (self.at_start,) = score(runner, held_out, [lambda: None], self.as_sets)
                if runner.gains_sets:
                    self.plan.before_sets = self._precision_without_sets(runner, held_out)
            self._choose_share(runner, records, bool(held_out))
        elif len(records) < self.calibrates_below and len(photos := _by_photo(records)) >= 2:
            self.start, self.plan = _copy(runner.bare_model), Plan(is_fine_tuning=False)
            self._cross_validate(runner, photos, records, [1.0])
        self._agree()

    def _precision_without_sets(self, runner: Any, records: list[Record]) -> float:
        """The same weights answer otherwise once their scores decide which objects are given."""
        runner.bare_model.finds_sets = False
        (outcomes,) = score(runner, records, [lambda: None], self.as_sets)
        runner.bare_model.finds_sets = True
        return float(outcomes.hits.mean())

    def _choose_share(self, runner: Any, records: list[Record], has_held_out: bool) -> None:
        if has_held_out and len(records) > self.most_photos:
            return
        unseen = runner.starting_photos.unseen(records)
        if len(_by_photo(unseen)) < _FEWEST_UNSEEN and len(unseen) < len(records):
            if has_held_out:
                return
            unseen = records
        is_unseen = {record.image for record in unseen}
        photos = sorted(_by_photo(records), key=lambda photo: photo[0].image not in is_unseen)
        photos = photos[: max(self.most_photos, _FEWEST_UNSEEN)]
        if len(photos) < 2:
            self.plan.share = self.shares[-1 if has_held_out else 0]
            return
        found = self._cross_validate(runner, photos, unseen, sorted({0.0, *self.shares}))
        better = [share for share in self.shares if found[share].beats(found[0.0])]
        best = max(better or self.shares[:1], key=lambda share: found[share].quality.mean())
        self.plan.share = best
        tried = ", ".join(f"{x:.1%} at {share:.0%}" for share, x in self.plan.precisions.items())
        runner.logger.info(
            f"The model will keep {best:.0%} of the change. "
            f"{self._figure} in cross-validation: {tried}."
        )

    def _cross_validate(
        self, runner: Any, photos: list[list[Record]], scored: list[Record], shares: list[float]
    ) -> dict[float, Outcomes]:
        runner.logger.info("Cross-validating: training on each half of the photos.")
        model, is_scored = runner.bare_model, {record.image for record in scored}
        halves = [[record for photo in photos[first::2] for record in photo] for first in (0, 1)]
        folds = []
        for taught, unseen in (halves, halves[::-1]):
            train_on(runner, taught)
            trained = _copy(model)
            variants = [partial(_blend, model, self.start, trained, share) for share in shares]
            tested = [record for record in unseen if record.image in is_scored]
            folds.append(score(runner, tested, variants, self.as_sets))
            _blend(model, self.start, self.start, 0)
        found = dict(zip(shares, map(Outcomes.joined, zip(*folds, strict=True)), strict=True))
        self.plan.calibrations = {s: x.calibration(model.finds_sets) for s, x in found.items()}
        self.plan.precisions = {share: float(x.hits.mean()) for share, x in found.items()}
        return found

    def _agree(self) -> None:
        """Processes round differently, and must all end with one model."""
        plans = [self.plan]
        broadcast_object_list(plans)
        (self.plan,) = plans

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_last_train_iter(runner):
            self._apply(runner, runner.iter + 1)

    def after_train(self, runner: Any) -> None:
        self._apply(runner, runner.iter)  # A run resumed with fewer epochs has no last step.
        runner.drops_sets = self.plan.drops_sets

    def _apply(self, runner: Any, steps: int) -> None:
        if not self.start or self.plan.applied_at == steps:
            return
        averages = [x.ema_model.module for x in runner.hooks if isinstance(x, EMAHook)]
        models = [runner.bare_model, *averages]
        ends = [
            {k: x.clone() for k, x in m.state_dict().items() if k in self.start} for m in models
        ]
        if self.plan.is_fine_tuning:
            self._check_and_report(runner, ends[-1])
        self.plan.applied_at = steps
        self._agree()
        for model, end in zip(models, ends, strict=True):
            _blend(model, self.start, end, self.plan.share)
            if calibration := self.plan.calibrations.get(self.plan.share):
                model.recalibrate(*calibration)
            model.finds_sets &= not self.plan.drops_sets

    def _check_and_report(self, runner: Any, end: Weights) -> None:
        plan, model = self.plan, runner.bare_model
        if records := _validation_records(runner):

            def scored(share: float, calibration: tuple[float, float] = UNCALIBRATED) -> Outcomes:
                def set_weights() -> None:
                    _blend(model, self.start, end, share)
                    model.recalibrate(*calibration)

                return score(runner, records, [set_weights], self.as_sets)[0]

            before = self.at_start or scored(0.0)
            for share in (plan.share, *(x for x in self.shares[::-1] if x < plan.share)):
                plan.share, after = share, scored(share) if share else before
                if after.hits.sum() >= before.hits.sum():
                    break
            if not plan.calibrations and not model.calibrates_itself:
                plan.calibrations = {plan.share: after.calibration(model.finds_sets)}
            calibration = plan.calibrations.get(plan.share, UNCALIBRATED)
            if model.finds_sets and calibration != UNCALIBRATED:  # Scores decide on its objects.
                calibrated = scored(plan.share, calibration)
                if calibrated.hits.sum() >= after.hits.sum():
                    after = calibrated
                else:
                    del plan.calibrations[plan.share]
            where = f"on {len(set(before.photos)):,} held-out photos"
            first = before.hits.mean() if plan.before_sets is None else plan.before_sets
            last = float(after.hits.mean())
            is_no_gain = last < first or (last == first and not plan.share)
            plan.drops_sets = plan.before_sets is not None and bool(is_no_gain)
            if plan.drops_sets:
                plan.share, plan.calibrations = 0.0, {}
            self._report(runner, where, first, first if plan.drops_sets else last)
        elif plan.precisions:
            first, last = plan.precisions[0], plan.precisions[plan.share]
            self._report(runner, "in cross-validation", first, last)
        if plan.share:
            runner.logger.info(f"The model keeps {plan.share:.0%} of the change.")
        else:
            runner.logger.warning(
                "Training was not shown to help on unseen photos, so the model keeps its starting "
                f"weights{', and gives one object a text' if plan.drops_sets else ''}. "
                "Label more photos, above all those that it gets wrong."
            )

    @property
    def _figure(self) -> str:
        return "Precision at F1 = 1" if self.as_sets else "Precision at IoU 0.5"

    def _report(self, runner: Any, where: str, before: float, after: float) -> None:
        runner.logger.info(
            f"{self._figure} {where}: {before:.1%} at the start, {after:.1%} after fine-tuning."
        )

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if self.start:
            checkpoint["blend"] = {"start": self.start, **asdict(self.plan)}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if not (state := checkpoint.get("blend")):
            return
        try:
            wanted = runner.bare_model.state_dict()
            self.start = {key: x.to(wanted[key]) for key, x in state["start"].items()}
            self.plan = Plan(**{key: x for key, x in state.items() if key != "start"})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise MMRefError(
                "The checkpoint's starting weights do not fit this config. Use the config that it "
                "was trained with, or fine-tune from it with --init."
            ) from error


def _validation_records(runner: Any) -> list[Record]:
    return list(records_of(runner.val_loop.dataloader.dataset)) if runner.val_loop else []


def _by_photo(records: list[Record]) -> list[list[Record]]:
    """A photo's copies, and its records in several sets, must stay in one half."""
    firsts = first_copies(record.image for record in records)
    photos: dict[str, list[Record]] = {}
    for record in records:
        photos.setdefault(firsts[record.image], []).append(record)
    return list(photos.values())


def _copy(model: nn.Module) -> Weights:
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    weights = model.state_dict().items()
    return {key: x.clone() for key, x in weights if x.is_floating_point() and key not in frozen}


def _blend(model: nn.Module, start: Weights, end: Weights, share: float) -> None:
    weights = model.state_dict()
    for key, value in start.items():
        # A calibration is fitted on top of the starting one, and a trial may have diverged.
        is_kept = key == "score_calibration" or not share
        blended = value if is_kept else value.lerp(end[key], share)
        if not torch.equal(weights[key], blended):  # A write makes a feature cache hash it again.
            weights[key].copy_(blended)
