"""One process's training batches for an epoch, each sample seeded by its place in the run."""

import random
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset, DefaultSampler
from torch.utils.data import DataLoader, Dataset

from mmref.datasets.dataset import RecordDataset, SkippedSampleError
from mmref.datasets.loader.collate import pack, unpack
from mmref.datasets.loader.data_loader import SignalProofLoader
from mmref.utils.errors import MMRefError

Seeds = Callable[[int, int], list[int]]  # From a step, and how many are wanted.


@dataclass
class Batch:
    """`is_stand_in` marks one that only keeps this process in step with the others."""

    data: Any
    is_stand_in: bool
    skipped: list[str]
    error: Exception | None = None  # In place of the data. It ends the epoch.


def draw_seeds(*place: int) -> list[int]:
    """Seeds for a place in a run. Its last number is how many."""
    return np.random.SeedSequence(place).generate_state(place[-1]).tolist()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


class SeededSamples(Dataset):
    """Samples by (index, seed). A user's mistake is returned, for the main process to raise."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, draw: tuple[int, int]) -> Any:
        index, seed = draw
        seed_everything(seed)
        try:
            if isinstance(self.dataset, RecordDataset) or not isinstance(self.dataset, BaseDataset):
                return self.dataset[index]
            # MMEngine's own indexing would silently put another in a dropped sample's place.
            return self.dataset.prepare_data(index) or SkippedSampleError(
                self.dataset.get_data_info(index).get("img_path", f"sample {index}")
            )
        except MMRefError as error:
            return error


def load_batches(template: DataLoader, done: int, seeds: Seeds) -> Generator[Batch, None, None]:
    """What `template` would give after its first `done` steps. Closing it ends the workers."""
    samples = SeededSamples(template.dataset)
    draws = [
        list(zip(indices, seeds(step, len(indices)), strict=True))
        for step, indices in enumerate(_without_padding(template))
    ]
    loader = SignalProofLoader.like(
        template,
        dataset=samples,
        batch_sampler=draws[done:],
        collate_fn=pack if template.num_workers else list,
        pin_memory=template.pin_memory and torch.cuda.is_available(),
    )
    try:
        for drawn in map(unpack, loader) if template.num_workers else loader:
            kept = list(filter(_is_kept, drawn))
            skipped = [sample.photo for sample in drawn if isinstance(sample, SkippedSampleError)]
            yield Batch(template.collate_fn(kept or [_any_sample(samples)]), not kept, skipped)
    except Exception as error:  # The other processes must hear of it before it is raised.
        yield Batch(None, True, [], error)


def _without_padding(template: Any) -> list[list[int]]:
    """The sampler repeats photos to give every process as many, which would weigh those twice."""
    batches, sampler = list(map(list, template.batch_sampler)), template.sampler
    sampler = getattr(template.batch_sampler, "sampler", sampler)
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


def _any_sample(samples: SeededSamples) -> Any:
    count = len(samples.dataset)
    # A pipeline that skips at random gets many tries, even on a few photos.
    for seed in range(max(count, 100)):
        if _is_kept(sample := samples[seed % count, seed]):
            return sample
    raise MMRefError("The training pipeline gives None for every photo. Check its steps.")
