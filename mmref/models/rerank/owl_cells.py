"""OWL-ViT as a first stage in which every cell is a proposal, and the text picks among them."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmref.models.base import Features
from mmref.models.boxes import overlaps, sizes_of
from mmref.models.rerank.owl_evidence import cell_logits
from mmref.models.rerank.owl_stage import MOST_CELLS_A_SIDE, SAME_BOX_IOU, OwlStage

# How many places each opinion moves down for each of its cells: the sentence's, the words' and
# the names'. So the shortlist has them in the ratio of about 3 to 3 to 5.
_STEPS = 1.0, 1.0, 0.6
_LEANING_TO_LARGE = 0.5


@MODELS.register_module()
class OwlCellStage(OwlStage):
    """A text's shortlist takes turns among the best cells for the whole of it, for any of its words
    or pairs of words, and for any of the `names`, which bring the objects that it does not name.

    A frame that is smaller than the tower's own is shown as the top left corner of one. The tower
    was trained on mosaics, so it knows such photos far better than resized position embeddings.
    """

    crops_positions = True

    def __init__(self, pool: int = MOST_CELLS_A_SIDE**2, **arguments: Any) -> None:
        super().__init__(pool=pool, **arguments)

    def _keep(self, boxes: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        promise = objectness + _LEANING_TO_LARGE * sizes_of(boxes).log().sum(1)
        cells = promise.topk(self.pool).indices
        return objectness[cells], cells

    def shortlist(self, photo: Features, texts: Features, prior: Tensor, count: int) -> Tensor:
        if self.uses_gt_proposals:
            return super().shortlist(photo, texts, prior, count)
        logits = cell_logits(texts["likeness"], photo["gains"])
        is_word = texts["mask"].repeat(1, 2)[:, None]
        by_words = logits.masked_fill(~is_word, -torch.inf).amax(2)[:, photo["cells"]]

        # Proposals are in the names' order already.
        wide = min(2 * count, self.pool)
        ranks = torch.arange(self.pool, device=logits.device).float()
        turns = (_STEPS[2] * ranks + 0.25).expand_as(by_words)
        for number, opinion in enumerate((prior, by_words)):
            own = (_STEPS[number] * ranks[:wide] + number / 2).expand(opinion.shape[0], -1)
            turns = turns.minimum(turns.scatter(1, opinion.topk(wide).indices, own))

        turns, places = turns.topk(wide, largest=False)
        boxes = photo["cell_boxes"][photo["cells"][places]]
        is_same = overlaps(boxes[:, :, None], boxes[:, None])[0] > SAME_BOX_IOU
        is_covered = (is_same & (turns[:, None] < turns[..., None])).any(2)
        kept = (turns + self.pool * is_covered).topk(min(count, wide), largest=False).indices
        return places.gather(1, kept)
