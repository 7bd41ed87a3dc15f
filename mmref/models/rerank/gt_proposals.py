"""Ground-truth proposals: annotated boxes, with the kinds of error that a detector makes.

Position words, ordinals and names of things can be learned from these, and far more expressions
come with boxes than with photos at hand.
"""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

# For real objects and for false alarms: how far edges stray, in box sizes, and mean objectness.
_STRAY, _OBJECTNESS = (0.05, 0.3), (-2.3, -3.9)
_WRONG_NAME = (0.05, 0.5)


def gt_proposals(
    sample: DetDataSample, names: Sequence[str], size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (P, 4) in fractions of the photo, objectness (P,), and shares of `names` (P, names)."""
    boxes = sample.gt_instances.bboxes.cpu() / sample.placement.canvas_size[0]
    is_target, categories = sample.expressions.targets.cpu().any(0), sample.record.categories
    if not categories:  # A false alarm needs a box to stray from.
        boxes = torch.rand(size, 2, 2).sort(1).values.flatten(1)
        is_target, categories = torch.zeros(size, dtype=torch.bool), ("",) * size
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1).clamp(min=1e-4)
    priority = areas.masked_fill(is_target, 2.0)
    real = priority.argsort(descending=True)[: size - 2]
    rows = torch.cat([real, real[torch.randint(len(real), (size - len(real),))]])
    is_false = (torch.arange(size) >= min(len(real), len(sample.gt_instances))).long()

    def setting(pair: tuple[float, float]) -> Tensor:
        return torch.tensor(pair)[is_false]

    sizes = (boxes[rows, 2:] - boxes[rows, :2]).repeat(1, 2)
    moved = boxes[rows] + sizes * setting(_STRAY)[:, None] * torch.randn(size, 4)
    layout = moved.clamp(0, 1).view(size, 2, 2).sort(1).values.flatten(1)
    objectness = setting(_OBJECTNESS) + 0.15 * (areas[rows] / 0.05).log() + 0.6 * torch.randn(size)

    numbers = {name: number for number, name in enumerate(names)}
    labels = torch.tensor([numbers.get(name, len(names)) for name in categories])[rows]
    labels = labels.where(
        torch.rand(size) > setting(_WRONG_NAME), torch.randint(len(names), (size,))
    )
    kinds = torch.eye(len(names) + 1)[labels, :-1] * (
        1 - torch.rand(size, 1) * setting((0.5, 0.9))[:, None]
    )
    device = sample.gt_instances.bboxes.device
    return layout.to(device), objectness.to(device), kinds.to(device)
