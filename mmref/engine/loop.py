"""A training loop that can start at any step and go on exactly as if it had never stopped.

No random state is stored. Each sample and each step seeds itself from the run's seed and its own
place in the run, so the number of loader workers makes no difference either.
"""

import random
import signal
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from mmdet.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop
from torch.utils.data import DataLoader, Dataset

from mmref.core.errors import MMRefError


class SeededSamples(Dataset):
    """Samples by (index, seed). A user's mistake is returned, for the main process to raise."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, draw: tuple[int, int]) -> Any:
        index, seed = draw
        random.seed(seed)
        np.random.seed(seed)
        try:
            return self.dataset[index]
        except MMRefError as error:
            return error


def _outlast_signals(worker: int) -> None:
    """Schedulers signal every process of a job; a worker's death would abort the last save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@LOOPS.register_module()
class ResumableTrainLoop(EpochBasedTrainLoop):
    _epoch: int
    _iter: int

    def start_at(self, epochs: int, steps: int) -> None:
        self._epoch = epochs
        self._iter = epochs * len(self.dataloader) + min(steps, len(self.dataloader))

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        done = self._iter - self._epoch * len(self.dataloader)
        with closing(self._batches(done)) as batches:  # Closing it ends the loader's workers.
            for step, batch in enumerate(batches, done):
                torch.manual_seed(self._seeds(step, 1)[0])
                self.run_iter(step, batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _seeds(self, step: int, count: int) -> list[int]:
        place = [self.runner.seed, self.runner.rank, self._epoch, step, count]
        return np.random.SeedSequence(place).generate_state(count).tolist()

    def _batches(self, done: int) -> Generator[Any, None, None]:
        template = self.dataloader
        draws = [
            list(zip(indices, self._seeds(step, len(indices)), strict=True))
            for step, indices in enumerate(template.batch_sampler)
        ]
        loader: DataLoader = DataLoader(
            SeededSamples(template.dataset),
            batch_sampler=draws[done:],
            collate_fn=list,
            worker_init_fn=_outlast_signals,
            num_workers=template.num_workers,
            prefetch_factor=template.prefetch_factor,
            pin_memory=template.pin_memory and torch.cuda.is_available(),
        )
        for samples in loader:
            for sample in samples:
                if isinstance(sample, MMRefError):
                    raise sample
            yield template.collate_fn(samples)
