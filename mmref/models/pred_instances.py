"""A model's answers in the form that MMEngine's loops pass to a metric."""

import numpy as np
import torch
from mmengine.structures import InstanceData

from mmref.structures.answers import Found, choose_objects


def pred_instances(
    boxes: np.ndarray, scores: np.ndarray, finds_sets: bool, unknown_words: list[list[str]]
) -> InstanceData:
    """A row an expression: the best guess as `bboxes` and `scores`, and the `objects` it means.

    Args:
        boxes, scores: (Q, k, 4) in the photo's pixels and (Q, k): the best candidates, in order.
    """
    chosen = (choose_objects(*row, finds_sets) for row in zip(boxes, scores, strict=True))
    return InstanceData(
        bboxes=torch.tensor(boxes[:, 0]),
        scores=torch.tensor(scores[:, 0]),
        objects=[[Found(*candidate) for candidate in row] for row in chosen],
        unknown_words=unknown_words,
    )
