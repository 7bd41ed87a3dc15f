"""Figures about a list of scored answers."""

from collections.abc import Callable, Sequence

import numpy as np

from mmref.structures.thresholds import HIT_IOU

_Z = 1.959964  # 95% of a normal distribution is within this many standard deviations.


def calibration_error(scores: np.ndarray, hits: np.ndarray, bins: int = 10) -> float:
    """The mean gap between score and precision, over equal ranges of score."""
    ranges = np.minimum((scores * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(ranges, scores - hits)).sum() / len(scores))


def is_hit(row: dict) -> bool:
    return bool(row["iou"] >= HIT_IOU)


def precision_interval(
    rows: Sequence[dict], is_right: Callable[[dict], bool] = is_hit, draws: int = 1000
) -> tuple[float, float, float]:
    """Precision, and its 95% bootstrap interval.

    Photos are drawn, not expressions: those of one photo tend to fail together. Draws from
    very few photos hardly vary, so it is never narrower than Wilson's for the expressions.
    """
    photos = np.unique([row["image"] for row in rows], return_inverse=True)[1]
    hits, counts = np.bincount(photos, list(map(is_right, rows))), np.bincount(photos)
    random = np.random.default_rng(0)
    samples = (random.integers(len(counts), size=len(counts)) for _ in range(draws))
    low, high = np.percentile([hits[x].sum() / counts[x].sum() for x in samples], [2.5, 97.5])
    precision, slack = float(hits.sum() / len(rows)), _Z**2 / len(rows)
    middle = (precision + slack / 2) / (1 + slack)
    reach = (slack * precision * (1 - precision) + slack**2 / 4) ** 0.5 / (1 + slack)
    return (
        precision,
        max(0.0, min(float(low), middle - reach)),
        min(1.0, max(float(high), middle + reach)),
    )
