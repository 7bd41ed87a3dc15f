"""How well a set of boxes answers an expression, as gRefCOCO defines it (Liu et al. 2023)."""

from typing import Any

import numpy as np

from mmref.evaluation.statistics import is_hit
from mmref.structures.geometry import box_iou

MATCH_GIOU = 0.5


def pairwise_giou(given: Any, truths: Any) -> np.ndarray:
    """(n, m) generalised IoU: the IoU, less the empty share of the box around both."""
    first = np.asarray(given, np.float64).reshape(-1, 1, 4)
    second = np.asarray(truths, np.float64).reshape(1, -1, 4)
    iou = box_iou(first, second)
    union = sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (first, second)) / (1 + iou)
    sides = np.maximum(first, second)[..., 2:] - np.minimum(first, second)[..., :2]
    # Rounding must not take a pair that is exactly at the threshold below it.
    return np.nan_to_num(iou - 1 + union / np.maximum(sides.prod(-1), 1e-12)).round(12)


def match_greedily(given: Any, truths: Any, least: float = MATCH_GIOU) -> np.ndarray:
    """(n,) the GIoU of each given box with its own true box, or 0 if it is left without one.

    The best pair is taken first, whatever the scores, then the best of the rest, down to `least`.
    """
    overlaps = pairwise_giou(given, truths)
    matched = np.zeros(len(overlaps))
    while overlaps.size and overlaps.max() >= least:
        row, column = np.unravel_index(overlaps.argmax(), overlaps.shape)
        matched[row] = overlaps[row, column]
        overlaps[row] = overlaps[:, column] = -np.inf
    return matched


def f1_score(matches: float, given: int, truths: int) -> float:
    """2TP / (2TP + FP + FN). To give nothing where there is nothing scores 1."""
    return 2 * matches / (given + truths) if given + truths else 1.0


def shown_scores(row: dict, as_sets: bool) -> list[tuple[float, bool]]:
    """Each score that a scored answer shows, and whether its box is a target's.

    That is the best guess's. As a set, it shows every object's, or the guess's if it has no object.
    """
    if not as_sets:
        return [(row["score"], is_hit(row))]
    guess = [row] if row["box"] else []
    shown = row["objects"] or guess
    matched = match_greedily([x["box"] for x in shown], row["truths"])
    return [(x["score"], bool(overlap)) for x, overlap in zip(shown, matched, strict=True)]
