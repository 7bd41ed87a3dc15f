"""What a dense head is taught about an object's centre: RCCF's Sec. 3.3 and Eq. 1."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.utils import gaussian_radius
from torch import Tensor

from mmref.models.boxes import centres_of

_SEEN_LOGIT = -2.0


def centre_cells(boxes: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """For boxes (Q, 4) in cells: the (x, y) cell of each centre, and its offset in that cell."""
    centres = centres_of(boxes)
    cells = centres.floor().clamp(min=0).minimum(boxes.new_tensor([width - 1, height - 1]))
    return cells.long(), centres - cells


def centernet_radius(size: Sequence[float], overlap: float = 0.7) -> float:
    """The least of CenterNet's three roots, which its code does not divide by their first term."""
    width, height = size
    b = overlap * (width + height)
    return (b**2 + 4 * overlap * (1 - overlap) * width * height) ** 0.5 - b


def gaussian_maps(
    cells: Tensor, sizes: Tensor, height: int, width: int, overlap: float | None
) -> Tensor:
    """(Q, H * W) targets, as MMDetection's `gen_gaussian_target` draws them one at a time.

    With no `overlap`, their radius is CenterNet's own.
    """
    radii = [
        int(gaussian_radius(x, overlap) if overlap else centernet_radius(x)) for x in sizes.tolist()
    ]
    radius = sizes.new_tensor(radii)[:, None]
    sigma = (2 * radius + 1) / 6

    def bell(centres: Tensor, length: int) -> Tensor:
        distance = torch.arange(length, device=cells.device) - centres[:, None]
        return torch.exp(-(distance**2) / (2 * sigma**2)) * (distance.abs() <= radius)

    return (bell(cells[:, 1], height)[:, :, None] * bell(cells[:, 0], width)[:, None]).flatten(1)


def may_be_unlabelled(logits: Tensor, is_far_from_labels: Tensor) -> Tensor:
    """Where a detector sees an object that has no label. Partial labels must not teach it away."""
    return is_far_from_labels & (logits.detach() > _SEEN_LOGIT)


def focal_loss(logits: Tensor, targets: Tensor, alpha: float = 2, beta: float = 4) -> Tensor:
    """Eq. 1, summed. It starts from fp32 logits: guards on probabilities round away in fp16."""
    logits, peak = logits.float(), targets == 1
    wrongness = torch.where(peak, -logits, logits)
    weights = torch.where(peak, 1.0, (1 - targets) ** beta)
    return (weights * wrongness.sigmoid() ** alpha * F.softplus(wrongness)).sum()
