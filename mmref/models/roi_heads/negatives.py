"""The wrong regions and wrong expressions of Eq. 11, drawn from within a batch."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmref.models.boxes import target_rows
from mmref.utils.words import split_words


class Negatives(NamedTuple):
    rows: Tensor  # (Q, count)
    found: Tensor  # (Q, 1): false where the batch holds none, and `rows` mean nothing.


def _same(keys: Iterable[Hashable]) -> Tensor:
    """Which of the keys equal which."""
    numbers: dict[Hashable, int] = {}
    numbered = torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
    return numbered[:, None] == numbered


class Batch:
    """The objects and expressions of several photos, numbered straight through. All on the CPU."""

    def __init__(self, samples: Sequence[DetDataSample]) -> None:
        counts = [len(sample.gt_instances) for sample in samples]
        starts = accumulate(counts, initial=0)
        self.texts = [text for sample in samples for text in sample.expressions.texts]
        self.targets = torch.cat(
            [target_rows(x) + start for x, start in zip(samples, starts, strict=False)]
        ).cpu()
        labels = torch.cat([sample.gt_instances.labels for sample in samples]).cpu()
        owners = torch.arange(len(samples)).repeat_interleave(torch.tensor(counts))
        self._in_photo = owners[self.targets, None] == owners
        self._alike = labels[self.targets, None] == labels

        # Two sets can share a photo, and two photos a wording, so rows alone do not tell.
        same_object = _same((x.img_path, *box) for x in samples for box in x.record.boxes.tolist())
        same_wording = _same(tuple(split_words(text)) for text in self.texts)
        self._describes = same_wording.float() @ same_object[self.targets].float() > 0

    def wrong_regions(self, count: int, same_category: float) -> Negatives:
        """For each expression, regions that it does not describe."""
        return _draw(~self._describes, self._in_photo, self._alike, count, same_category)

    def wrong_expressions(self, count: int, same_category: float) -> Negatives:
        """For each expression, others that do not describe its object."""
        describes, in_photo, alike = (
            pairs[:, self.targets].T for pairs in (self._describes, self._in_photo, self._alike)
        )
        return _draw(~describes, in_photo, alike, count, same_category)


def _draw(
    wrong: Tensor, in_photo: Tensor, alike: Tensor, count: int, same_category: float
) -> Negatives:
    """From the photo's own category at that rate; else from its others, or from other photos."""
    rivals, others = wrong & in_photo & alike, wrong & in_photo & ~alike
    others |= wrong & ~in_photo & ~others.any(1, keepdim=True)
    odds = torch.zeros(wrong.shape)
    for pool, share in ((rivals, same_category), (others, 1 - same_category)):
        # A pool with no share still serves where the other is empty.
        odds += max(share, 1e-9) * pool / pool.sum(1, keepdim=True).clamp(min=1)
    found = wrong.any(1, keepdim=True)
    return Negatives(torch.multinomial(odds + ~found, count, replacement=True), found)
