"""Seeding each sample by its place in the run, whichever worker loads it."""

import random
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from torch.utils.data import Dataset

from mmref.datasets.dataset import RecordDataset, SkippedSampleError
from mmref.utils.errors import MMRefError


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
