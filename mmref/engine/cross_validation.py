"""Training on a part of a run's photos, and scoring a model on photos that it has not seen."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.evaluator import Evaluator
from torch.utils.data import BatchSampler, DataLoader

from mmref.datasets.dataset import RecordDataset
from mmref.datasets.loader.batches import draw_seeds
from mmref.engine.loops import epoch_steps
from mmref.evaluation.calibration import fit_calibration
from mmref.evaluation.loop import ReadAhead, run_test_loop
from mmref.evaluation.scoring import answer_ious
from mmref.structures.records import Record
from mmref.structures.thresholds import HIT_IOU

_CONFIDENCE = 0.9


class Outcomes(NamedTuple):
    """For each of Q expressions: its photo's path, and its answer's IoU and score."""

    photos: np.ndarray
    ious: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def hits(self) -> np.ndarray:
        return self.ious >= HIT_IOU

    @property
    def quality(self) -> np.ndarray:
        """Hits alone are too coarse to compare two models on a few photos."""
        return self.hits + self.ious

    def calibration(self) -> tuple[float, float]:
        return fit_calibration(self.scores, self.hits, self.photos)

    def beats(self, other: "Outcomes") -> bool:
        """Whether it is better than `other` by more than chance: a paired t-test over photos."""
        from scipy.stats import t

        photos = np.unique(self.photos, return_inverse=True)[1]
        gains = np.bincount(photos, self.quality - other.quality)
        error = gains.std(ddof=1) / len(gains) ** 0.5
        is_sure = gains.mean() > t.ppf(_CONFIDENCE, len(gains) - 1) * error
        return bool(is_sure and self.hits.sum() >= other.hits.sum())


def _pipeline_of(dataset: Any) -> list:
    while not isinstance(dataset, RecordDataset):  # Through MMEngine's wrappers.
        dataset = dataset.datasets[0] if hasattr(dataset, "datasets") else dataset.dataset
    return dataset.pipeline.transforms


def train_on(runner: Any, records: Sequence[Record]) -> None:
    """As the run itself would. Every process takes all `records`, so their number is no matter."""
    whole = runner.train_dataloader
    dataset = RecordDataset(records, _pipeline_of(whole.dataset))
    size = whole.batch_sampler.batch_size
    wrapper, schedulers = runner.build_trial(-(-len(dataset) // size))
    model = runner.bare_model.train()
    for epoch in range(runner.max_epochs):
        seeds = partial(draw_seeds, runner.seed, epoch)
        order = torch.Generator().manual_seed(*seeds(1))
        loader: DataLoader = DataLoader(
            dataset,
            size,
            shuffle=True,
            generator=order,
            collate_fn=whole.collate_fn,
            num_workers=whole.num_workers,
        )
        for step in epoch_steps(loader, wrapper, 0, seeds):
            model.train_step(step.batch.data, step.optimiser)
            for scheduler in schedulers:
                scheduler.step()


@torch.no_grad()
def score(runner: Any, records: Sequence[Record], variants: Sequence[Callable]) -> list[Outcomes]:
    """The outcomes after each of `variants` has set the model's weights."""
    model, was_training = runner.bare_model, runner.bare_model.training
    model.eval().text_encoder.remembers = True
    dataset = RecordDataset(records, runner.test_pipeline())
    parts: list[list[Outcomes]] = [[] for _ in variants]

    def test_step(data: dict) -> list:
        for found, set_weights in zip(parts, variants, strict=True):
            set_weights()
            found += map(_outcomes, model.test_step(data))
        return data["data_samples"]

    loader = ReadAhead(dataset, list(BatchSampler(range(len(dataset)), 8, drop_last=False)))
    run_test_loop(test_step, loader, Evaluator([]))
    model.train(was_training).text_encoder.remembers = False
    return list(map(Outcomes.joined, parts))


def _outcomes(sample: Any) -> Outcomes:
    record, answers = sample.record, sample.pred_instances
    ious, scores = answer_ious(record, answers), np.nan_to_num(answers.scores.numpy())
    return Outcomes(np.full(len(ious), record.image), ious, scores)
