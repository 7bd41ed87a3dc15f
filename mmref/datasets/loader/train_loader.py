"""One process's training batches for an epoch."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from torch.utils.data import DataLoader

from mmref.datasets.dataset import SkippedSampleError
from mmref.datasets.loader.collate import pack, unpack
from mmref.datasets.loader.data_loader import SignalProofLoader
from mmref.datasets.loader.seeding import SeededSamples
from mmref.utils.errors import MMRefError

Seeds = Callable[[int, int], list[int]]  # From a step, and how many are wanted.


@dataclass
class Batch:
    """`is_stand_in` marks one that only keeps this process in step with the others."""

    data: Any
    is_stand_in: bool
    skipped: list[str]
    error: Exception | None = None  # In place of the data. It ends the epoch.


class TrainLoader:
    """The batches of the config's loader, `template`, from any step of an epoch."""

    def __init__(self, template: DataLoader) -> None:
        self.template, self.samples = template, SeededSamples(template.dataset)
        self.draws: list[list[tuple[int, int]]] = []  # Each step's (index, seed) pairs.
        self.pipeline = None
        self.loader = SignalProofLoader.like(
            template,
            dataset=self.samples,
            batch_sampler=self.draws,
            collate_fn=pack if template.num_workers else list,
        )

    def epoch(self, done: int, seeds: Seeds) -> Generator[Batch, None, None]:
        """The batches after the first `done`. Closing it early ends the workers."""
        self.draws[:] = [
            list(zip(indices, seeds(step, len(indices)), strict=True))
            for step, indices in enumerate(_without_padding(self.template))
        ][done:]
        if (pipeline := getattr(self.template.dataset, "pipeline", None)) is not self.pipeline:
            self.pipeline = pipeline
            self.loader.close()  # A hook has switched it, and persistent workers hold the old one.
        try:
            for drawn in map(unpack, self.loader) if self.loader.num_workers else self.loader:
                kept = list(filter(_is_kept, drawn))
                skipped = [x.photo for x in drawn if isinstance(x, SkippedSampleError)]
                data = self.template.collate_fn(kept or [_any_sample(self.samples)])
                yield Batch(data, not kept, skipped)
        except Exception as error:  # The other processes must hear of it before it is raised.
            yield Batch(None, True, [], error)


def refetch_skipped(dataset: Any) -> None:
    """A stock loop cannot shorten a batch, so its loader gets another sample, as in MMEngine."""
    dataset.__getitems__ = partial(_fetch, dataset)  # A DataLoader asks this first.


def _fetch(dataset: Any, indices: list[int]) -> list:
    samples = []
    for index in indices:
        try:
            samples.append(dataset[index])
        except SkippedSampleError:
            samples.append(_any_sample(SeededSamples(dataset), np.random.randint(2**30)))
    return samples


def _without_padding(template: Any) -> list[list[int]]:
    """The sampler repeats photos to give every process as many, which would weigh those twice."""
    batches = list(map(list, islice(template.batch_sampler, len(template))))  # It may be endless.
    sampler = getattr(template.batch_sampler, "sampler", template.sampler)
    if not isinstance(sampler, DefaultSampler):
        return batches
    if (len(sampler) - 1) * sampler.world_size + sampler.rank >= len(template.dataset):
        *_, repeated = sampler
        # A loader that drops its last batch has dropped it already.
        if holders := [batch for batch in batches if repeated in batch]:
            holders[-1].remove(repeated)
    return batches


def _is_kept(sample: Any) -> bool:
    if isinstance(sample, MMRefError) and not isinstance(sample, SkippedSampleError):
        raise sample
    return not isinstance(sample, SkippedSampleError)


def _any_sample(samples: SeededSamples, first: int = 0) -> Any:
    count = len(samples.dataset)
    # A pipeline that skips at random gets many tries, even on a few photos.
    for seed in range(first, first + max(count, 100)):
        if _is_kept(sample := samples[seed % count, seed]):
            return sample
    raise MMRefError("The training pipeline gives None for every photo. Check its steps.")
