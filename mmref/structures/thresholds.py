"""Which answers are right, and which of a detector's boxes are candidates, as in MAttNet."""

from typing import Any

HIT_IOU = 0.5
MIN_SCORE = 0.65
_STEP = 0.1
_SLACK = 1e-6  # A score that equals a threshold must not fall to rounding.


def lowered_threshold(threshold: float, best: Any) -> Any:
    """`threshold`, less a step at a time until the `best` score passes it. For numpy or torch."""
    steps = -((best + _SLACK - threshold) // _STEP)
    return threshold - 2 * _SLACK - steps.clip(min=0) * _STEP
