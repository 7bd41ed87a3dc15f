"""The figures of a list of scored answers."""

from collections.abc import Callable, Sequence

import numpy as np

from mmref.evaluation.masks import mask_figures
from mmref.evaluation.sets import shown_scores
from mmref.evaluation.statistics import calibration_error, is_hit, precision_interval
from mmref.structures.thresholds import HIT_IOU

THRESHOLDS = (0.5, 0.75, 0.9)
PRECISION = f"precision@{HIT_IOU}"
SET_PRECISION = "precision@F1=1"
TARGET_COUNTS = ("none", "one", "several")


def target_count(row: dict) -> str:
    """One of `TARGET_COUNTS`. An unusable expression's targets are lost; it counts as one."""
    return "one" if "unusable" in row else TARGET_COUNTS[min(len(row["truths"]), 2)]


def has_sets(rows: Sequence[dict]) -> bool:
    return any(target_count(row) != "one" for row in rows)


def is_whole_set(row: dict) -> bool:
    return bool(row["f1"] == 1)


def summarise(
    rows: Sequence[dict], thresholds: Sequence[float] = THRESHOLDS, as_sets: bool = False
) -> dict:
    """The main figure comes first, since `save_best="auto"` takes the first.

    A share of no expressions is None.
    """
    singles = [row for row in rows if target_count(row) == "one"]
    summary = _set_figures(rows) if as_sets else {}
    for threshold in thresholds:
        summary[f"precision@{threshold}"] = _mean([row["iou"] >= threshold for row in singles])
    summary[f"{PRECISION}_interval"] = _interval(singles, is_hit)
    summary |= {"mean_iou": _mean([row["iou"] for row in singles]), "expressions": len(rows)}
    if as_sets:
        summary["single_target_expressions"] = len(singles)
    if "mask_iou" in rows[0]:
        summary |= mask_figures(rows)
    if "right_object" in rows[0]:
        # Choosing among the mentioned objects alone is far easier than the published task.
        is_easier = any(row["only_mentioned"] for row in rows)
        name = "accuracy_among_mentioned" if is_easier else "accuracy"
        summary[name] = _mean([row["right_object"] for row in singles])
        counts = {(row["set"], row["split"], row["image"]): row["candidates"] for row in rows}
        summary["candidates_per_photo"] = _mean(list(counts.values()))
    if all(row["score"] is not None for row in rows):
        shown = np.array([pair for row in rows for pair in shown_scores(row, as_sets)])
        summary["calibration_error"] = calibration_error(*shown.T) if len(shown) else None
    summary["with_unknown_words"] = sum(bool(row["unknown_words"]) for row in rows)
    if unusable := sum("unusable" in row for row in rows):
        summary["unusable_expressions"] = unusable
    return summary


def _set_figures(rows: Sequence[dict]) -> dict:
    groups = {name: [row for row in rows if target_count(row) == name] for name in TARGET_COUNTS}
    shares = {name: _mean(list(map(is_whole_set, group))) for name, group in groups.items()}
    return {
        SET_PRECISION: _mean(list(map(is_whole_set, rows))),
        f"{SET_PRECISION}_interval": _interval(rows, is_whole_set),
        "no_target_accuracy": shares["none"],
        "target_accuracy": _mean([bool(x["objects"]) for x in groups["one"] + groups["several"]]),
        "by_targets": {
            name: {"expressions": len(group), SET_PRECISION: shares[name]}
            for name, group in groups.items()
        },
    }


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _interval(rows: Sequence[dict], is_right: Callable[[dict], bool]) -> list[float] | None:
    return list(precision_interval(rows, is_right)[1:]) if rows else None
