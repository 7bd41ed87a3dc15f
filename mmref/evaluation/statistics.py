"""Figures about a list of scored answers."""

from collections.abc import Sequence

import numpy as np

from mmref.structures.thresholds import HIT_IOU


def calibration_error(scores: np.ndarray, hits: np.ndarray, bins: int = 10) -> float:
    """The mean gap between score and precision, over equal ranges of score."""
    ranges = np.minimum((scores * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(ranges, scores - hits)).sum() / len(scores))


def precision_interval(rows: Sequence[dict], draws: int = 1000) -> tuple[float, float, float]:
    """Precision, and its 95% bootstrap interval.

    Photos are drawn, not expressions: those of one photo tend to fail together. Draws from
    very few photos hardly vary, so it is never narrower than Wilson's for the expressions.
    """
    from scipy.stats import binomtest  # It is slow to import, and only a report needs it.

    photos = np.unique([row["image"] for row in rows], return_inverse=True)[1]
    hits, counts = np.bincount(photos, [row["iou"] >= HIT_IOU for row in rows]), np.bincount(photos)
    random = np.random.default_rng(0)
    samples = (random.integers(len(counts), size=len(counts)) for _ in range(draws))
    low, high = np.percentile([hits[x].sum() / counts[x].sum() for x in samples], [2.5, 97.5])
    wilson = binomtest(int(hits.sum()), len(rows)).proportion_ci(method="wilson")
    return float(hits.sum() / len(rows)), float(min(low, wilson.low)), float(max(high, wilson.high))
