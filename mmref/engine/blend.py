"""Fine-tuning that keeps only as much of its change as helps on photos that it has not seen.

A few photos like the model's own teach mostly their accidents, while unlike ones need the whole
change. No one learning rate suits both. A blend of the weights before and after does (Wortsman et
al. 2022), if its share is chosen for the data at hand.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import broadcast
from mmengine.hooks import EMAHook, Hook
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from mmref.core.errors import MMRefError
from mmref.engine.batches import draw_seeds, load_batches, seed_everything
from mmref.engine.weights import Weights


@HOOKS.register_module()
class BlendHook(Hook):
    """Before the run, trains on each half of the photos and scores the `shares` on the other.

    The best is applied in the last step, so the last checkpoint and validation have it too.

    Args:
        shares: Of the way from the starting weights to the trained ones.
        most_photos: With more, the trial would cost much and change little, so all is kept.
    """

    priority = "LOW"  # After an EMA's update, and before the checkpoint.

    def __init__(
        self, shares: Sequence[float] = (0.2, 0.4, 0.7, 1.0), most_photos: int = 1000
    ) -> None:
        self.shares, self.most_photos = shares, most_photos
        self.start: Weights = {}
        self.share, self.applied_at = 1.0, 0

    def before_train(self, runner: Any) -> None:
        count = len(runner.train_dataloader.dataset)
        if not (runner.starts_from_a_model and 2 <= count <= self.most_photos):
            return
        runner.logger.info("Training on each half of the photos, to see how much change helps.")
        model, halves = runner.bare_model, (range(0, count, 2), range(1, count, 2))
        self.start, losses = _copy(model), torch.zeros(len(self.shares))
        for taught, unseen in (halves, halves[::-1]):
            _train_on(runner, taught)
            losses += self._losses_on(runner, unseen, _copy(model))
            _blend(model, self.start, self.start, 0)
        broadcast(losses)
        self.share = float(self.shares[int(losses.argmin())])
        tried = ", ".join(
            f"{x:.2f} at {s:.0%}" for s, x in zip(self.shares, losses / count, strict=True)
        )
        runner.logger.info(
            f"The model will keep {self.share:.0%} of the change. Loss on unseen photos: {tried}."
        )

    @torch.no_grad()
    def _losses_on(self, runner: Any, rows: range, trained: Weights) -> Tensor:
        model, losses = runner.bare_model.eval(), torch.zeros(len(self.shares))
        if not any(weight.requires_grad for weight in model.text_encoder.parameters()):
            model.text_encoder.train()  # It then remembers what it has read.
        for data in _batches(runner, rows, epoch=0):
            inputs = model.data_preprocessor(data, False)
            for column, share in enumerate(self.shares):
                _blend(model, self.start, trained, share)
                seed_everything(0)
                loss, _ = model.parse_losses(model(**inputs, mode="loss"))
                losses[column] += loss.item() * len(data["inputs"])
        return losses

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_last_train_iter(runner):
            self._apply(runner, runner.iter + 1)

    def after_train(self, runner: Any) -> None:
        self._apply(runner, runner.iter)  # A run resumed with fewer epochs has no last step.

    def _apply(self, runner: Any, steps: int) -> None:
        if self.start and self.applied_at != steps:
            averages = [x.ema_model.module for x in runner.hooks if isinstance(x, EMAHook)]
            for model in (runner.bare_model, *averages):
                _blend(model, self.start, model.state_dict(), self.share)
            self.applied_at = steps

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if self.start:
            state = {"start": self.start, "share": self.share, "applied_at": self.applied_at}
            checkpoint["blend"] = state

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if not (state := checkpoint.get("blend")):
            return
        try:
            wanted = runner.bare_model.state_dict()
            self.start = {key: x.to(wanted[key]) for key, x in state["start"].items()}
            self.share, self.applied_at = float(state["share"]), state["applied_at"]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise MMRefError(
                "The checkpoint's starting weights do not fit this config. Use the config that it "
                "was trained with, or fine-tune from it with --init."
            ) from error


def _copy(model: nn.Module) -> Weights:
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    weights = model.state_dict().items()
    return {key: x.clone() for key, x in weights if x.is_floating_point() and key not in frozen}


def _blend(model: nn.Module, start: Weights, end: Weights, share: float) -> None:
    weights = model.state_dict()
    for key, value in start.items():
        weights[key].copy_(value.lerp(end[key], share))


def _batch_size(runner: Any) -> int:
    return runner.train_dataloader.batch_sampler.batch_size


def _batches(runner: Any, rows: range, epoch: int) -> Iterator[dict]:
    """Every process takes all of `rows`, so the choice does not depend on their number."""
    whole, seeds = runner.train_dataloader, partial(draw_seeds, runner.seed, epoch)
    loader = DataLoader(
        Subset(whole.dataset, rows),
        _batch_size(runner),
        shuffle=True,
        generator=torch.Generator().manual_seed(*seeds(1)),
        collate_fn=whole.collate_fn,
        num_workers=whole.num_workers,
    )
    with closing(load_batches(loader, 0, seeds)) as batches:
        for step, batch in enumerate(batches):
            torch.manual_seed(*seeds(step, 1))
            yield batch.data


def _train_on(runner: Any, rows: range) -> None:
    model, steps = runner.bare_model.train(), -(-len(rows) // _batch_size(runner))
    optimiser, schedulers = runner.build_trial(steps)
    for epoch in range(runner.max_epochs):
        # As in the run itself, an epoch's last step leaves no gradient pending.
        optimiser.initialize_count_status(nn.Identity(), 0, steps)
        for data in _batches(runner, rows, epoch):
            model.train_step(data, optimiser)
            for scheduler in schedulers:
                scheduler.step()
