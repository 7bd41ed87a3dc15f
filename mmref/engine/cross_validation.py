"""Training on a part of a run's photos, and scoring a model on photos that it has not seen."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import DefaultSampler, RepeatDataset
from mmengine.evaluator import Evaluator
from mmengine.hooks import DistSamplerSeedHook, ParamSchedulerHook
from torch.utils.data import BatchSampler, DataLoader

from mmref.datasets.dataset import RecordDataset, records_of
from mmref.engine.loops import ResumableTrainLoop
from mmref.engine.optim.schedule import follows_validation, in_steps
from mmref.evaluation.calibration import fit_calibration
from mmref.evaluation.figures import is_whole_set
from mmref.evaluation.loop import ReadAhead, run_test_loop
from mmref.evaluation.scoring import score_answers
from mmref.evaluation.sets import f1_score, match_greedily, shown_scores
from mmref.evaluation.statistics import is_hit
from mmref.structures.records import Record

_CONFIDENCE = 0.9


class Outcomes(NamedTuple):
    """How a model did on Q expressions, whose answers showed S scores.

    Attributes:
        photos, hits, closeness: (Q,) each one's photo, whether its answer was right, and how
            nearly, from 0 to 1.
        score_photos, scores, score_hits: (S,) each score's photo, and whether its box was right.
    """

    photos: np.ndarray
    hits: np.ndarray
    closeness: np.ndarray
    score_photos: np.ndarray
    scores: np.ndarray
    score_hits: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[dict], as_sets: bool) -> "Outcomes":
        """From the rows of `score_answers`: by the whole set of objects, or by the best guess."""
        photos = np.array([row["image"] for row in rows])
        hits = np.array(list(map(is_whole_set if as_sets else is_hit, rows)))
        closeness = np.array([_soft_f1(row) if as_sets else row["iou"] for row in rows])
        shown = [shown_scores(row, as_sets) for row in rows]
        pairs = np.reshape([pair for each in shown for pair in each], (-1, 2))
        return cls(photos, hits, closeness, photos.repeat(list(map(len, shown))), *pairs.T)

    @classmethod
    def joined(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def quality(self) -> np.ndarray:
        """Hits alone are too coarse to compare two models on a few photos."""
        return self.hits + self.closeness

    def calibration(self, slope_only: bool) -> tuple[float, float]:
        return fit_calibration(self.scores, self.score_hits, self.score_photos, slope_only)

    def beats(self, other: "Outcomes") -> bool:
        """Whether it is better than `other` by more than chance: a paired t-test over photos."""
        from scipy.stats import t

        photos = np.unique(self.photos, return_inverse=True)[1]
        gains = np.bincount(photos, self.quality - other.quality)
        error = gains.std(ddof=1) / len(gains) ** 0.5
        is_sure = gains.mean() > t.ppf(_CONFIDENCE, len(gains) - 1) * error
        return bool(is_sure and self.hits.sum() >= other.hits.sum())


def _soft_f1(row: dict) -> float:
    """F1 in which a match counts for its GIoU. With no target, how low the best score is."""
    if not row["truths"]:
        return 1 - row["score"]
    matched = match_greedily([found["box"] for found in row["objects"]], row["truths"], least=0)
    return f1_score(matched.sum(), len(matched), len(row["truths"]))


def _pipeline_of(dataset: Any) -> list:
    while not isinstance(dataset, RecordDataset):  # Through MMEngine's wrappers.
        dataset = dataset.datasets[0] if hasattr(dataset, "datasets") else dataset.dataset
    return dataset.pipeline.transforms


def train_on(runner: Any, records: Sequence[Record]) -> None:
    """Train the model on `records` alone, for as many passes and on the same schedule as the run.

    A copy of the runner does it, with a new optimiser, and no validation, log or checkpoint.
    Every process takes all `records`, as the first would, so their number is no matter.
    """
    whole = runner.train_dataloader
    repeats = round(len(whole.dataset) / sum(1 for _ in records_of(whole.dataset)))
    dataset = RepeatDataset(RecordDataset(records, _pipeline_of(whole.dataset)), max(1, repeats))
    sampler = DefaultSampler(dataset, seed=runner.seed)
    sampler.rank, sampler.world_size = 0, 1
    sampler.num_samples = sampler.total_size = len(dataset)
    loader = DataLoader(
        dataset,
        whole.batch_sampler.batch_size,
        sampler=sampler,
        collate_fn=whole.collate_fn,
        num_workers=whole.num_workers,
    )
    fold = copy.copy(runner)
    fold.model, fold._rank, fold._val_loop = runner.bare_model, 0, None
    fold._hooks = [DistSamplerSeedHook(), ParamSchedulerHook()]
    fold._train_loop = ResumableTrainLoop(fold, loader, -(-runner.max_iters // len(whole)))
    runner.visualizer.dataset_meta = whole.dataset.metainfo  # The loop has set its own.
    fold.optim_wrapper = runner.build_optim_wrapper(copy.deepcopy(runner.cfg.optim_wrapper))
    runner.scale_lr(fold.optim_wrapper, runner.auto_scale_lr)
    schedule = runner.schedule_in_steps(runner.cfg.get("param_scheduler") or [])
    stretch = fold.max_iters / runner.max_iters
    schedule = [in_steps(part, 1, stretch) for part in schedule if not follows_validation(part)]
    fold.param_schedulers = fold._build_param_scheduler(schedule, fold.optim_wrapper)
    fold.train_loop.run()


@torch.no_grad()
def score(
    runner: Any, records: Sequence[Record], variants: Sequence[Callable], as_sets: bool
) -> list[Outcomes]:
    """The outcomes after each of `variants` has set the model's weights."""
    model, was_training = runner.bare_model, runner.bare_model.training
    model.eval().text_encoder.remembers = True
    dataset = RecordDataset(records, runner.test_pipeline())
    parts: list[list[Outcomes]] = [[] for _ in variants]

    def test_step(data: dict) -> list:
        for found, set_weights in zip(parts, variants, strict=True):
            set_weights()
            found += (_outcomes(sample, as_sets) for sample in model.test_step(data))
        return data["data_samples"]

    loader = ReadAhead(dataset, list(BatchSampler(range(len(dataset)), 8, drop_last=False)))
    run_test_loop(test_step, loader, Evaluator([]))
    model.train(was_training).text_encoder.remembers = False
    return list(map(Outcomes.joined, parts))


def _outcomes(sample: Any, as_sets: bool) -> Outcomes:
    rows = score_answers(sample.record, sample.pred_instances)
    return Outcomes.of([row for row in rows if "unusable" not in row], as_sets)
