"""How well each word, and each pair of words, fits each listed box, as OWL-ViT's cells see it.

The head has few photos to learn from, so it is not left to find these views for itself. Each is
scaled to a spread of about one. L counts a text's queries, and M the cells.
"""

import torch
from torch import Tensor

from mmref.models.base import Features, cast_floats
from mmref.models.boxes import overlaps

VIEWS = 9
_SHARPNESS = 3


def cell_logits(likeness: Tensor, gains: Tensor) -> Tensor:
    """OWL-ViT's own score, from cosines (..., M, L) and each cell's shift and scale (M, 2)."""
    return (likeness + gains[:, :1]) * gains[:, 1:]


def likenesses(photo: Features, texts: Features) -> Tensor:
    """(Q, M, L) cosines, for the single tokens and then the pairs."""
    with torch.autocast(photo["embeddings"].device.type, enabled=False):
        return (texts["queries"].flatten(1, 2).float() @ photo["embeddings"].float().T).mT


def _holdings(boxes: Tensor, cell_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(Q, k, M): how much of each cell's box lies in each box; and the same for its parts alone."""
    iou, inside = overlaps(boxes[:, :, None], cell_boxes)
    holds = inside.square().square()
    return holds, holds * (iou < 0.5)


def _against_the_rest(values: Tensor) -> Tensor:
    return values - values.mean(1, keepdim=True)


def weigh_evidence(photo: Features, texts: Features, shortlist: Tensor) -> Tensor:
    """(Q, k, T, 2 * VIEWS + 4): the views of single tokens and of pairs, then those of colour."""
    if torch.is_autocast_enabled(device := shortlist.device.type):  # Its small shares need fp32.
        with torch.autocast(device, enabled=False):
            return weigh_evidence(*cast_floats(torch.float32, (photo, texts, shortlist)))
    queries, count = texts["queries"].flatten(1, 2).mT, texts["queries"].shape[2]
    likeness = texts["likeness"]
    logits = cell_logits(likeness, photo["gains"]).clamp(min=-12)
    focus = torch.softmax(_SHARPNESS * logits, 1)
    cells = photo["cells"][shortlist][..., None].expand(-1, -1, logits.shape[2])
    holds, parts = _holdings(photo["cell_boxes"][cells[..., 0]], photo["cell_boxes"])

    # A floor, since ONNX's optimiser would drop so small an addition.
    own, held = logits.gather(1, cells), (holds @ focus).clamp(min=1e-12)
    best_held = (held.log() + (_SHARPNESS * logits).logsumexp(1, keepdim=True)) / _SHARPNESS
    # Where "blue shirt" is found in a box, how much better it fits there than "shirt" does.
    gain = holds @ (focus * (likeness - likeness[..., :count].repeat(1, 1, 2))) / held
    views = [
        own / 2 + 2.5,
        (own - logits.amax(1, keepdim=True)) / 2 + 1,
        _against_the_rest(own - photo["objectness"].clamp(min=-8)[shortlist][..., None]),
        20 * _against_the_rest(likeness.gather(1, cells)),
        30 * _against_the_rest(photo["insides"][shortlist] @ queries),
        # "Hat" fits a person who has a box that fits "hat" inside their own.
        (held + 1e-4).log() / _SHARPNESS + 1,
        best_held.clamp(min=-12) / 2 + 2.5,
        _against_the_rest((parts @ focus + 1e-6).log() / _SHARPNESS),
        20 * _against_the_rest(gain),
    ]
    singles, pairs = torch.stack(views, -1).unflatten(2, (2, count)).unbind(2)

    # A colour word is checked on each band of the box, and on the part that the next word names.
    bands = photo["colours"][shortlist].unflatten(2, (3, -1))
    by_band = torch.einsum("qkbc,qtc->qktb", bands.square(), texts["colours"])
    step = torch.arange(count, device=focus.device)
    following = (step + 1).minimum(texts["mask"].sum(1, keepdim=True) - 1)
    named = focus.gather(2, (count + following)[:, None].expand(-1, focus.shape[1], -1))
    coloured = named * (photo["cell_colours"].square() @ texts["colours"].mT)
    by_part = parts @ coloured / (parts @ named).clamp(min=1e-9)
    colours = 6 * _against_the_rest(torch.cat([by_band, by_part[..., None]], -1).sqrt())
    return torch.cat([singles, pairs, colours], -1)
