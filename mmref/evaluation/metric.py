"""Precision of the answers, over every expression."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmref.evaluation.report import write_report
from mmref.evaluation.statistics import HIT_IOU, calibration_error
from mmref.structures.geometry import box_iou
from mmref.structures.records import Record
from mmref.utils.files import staged
from mmref.utils.photos import photo_size


def score_answers(record: Record, answers: dict) -> list[dict[str, Any]]:
    """A row for each expression of one photo.

    Args:
        answers: `bboxes` (Q, 4) in the photo's pixels; `scores` (Q,), negative where there is no
            answer; `unknown_words`; and `picks` (Q,) if the candidates were the annotated objects.
    """
    boxes, truth = np.asarray(answers["bboxes"]), record.boxes[record.first_targets]
    scores = np.asarray(answers["scores"])
    overlaps = np.where(scores >= 0, box_iou(boxes, truth), 0)
    areas = (truth[:, 2:] - truth[:, :2]).prod(1) / np.prod(record.size or photo_size(record.image))
    rows = []
    for index, text in enumerate(record.texts):
        row = {
            "image": record.image,
            "text": text,
            "box": boxes[index].tolist() if scores[index] >= 0 else None,
            "score": max(float(scores[index]), 0.0),
            "iou": float(overlaps[index]),
            "truth": truth[index].tolist(),
            "share_of_photo": float(areas[index]),
            "set": record.set_name,
            "split": record.split,
            "unknown_words": answers["unknown_words"][index],
        }
        if "picks" in answers:
            row["right_object"] = int(answers["picks"][index]) == int(record.first_targets[index])
            row["candidates"] = len(record.boxes)
            row["only_mentioned"] = record.lists_only_mentioned
        rows.append(row)
    miss = {**rows[0], "box": None, "truth": None, "share_of_photo": None, "unusable": True}
    miss |= {"score": 0.0, "iou": 0.0, "unknown_words": []}
    if "picks" in answers:
        miss["right_object"] = False
    return rows + [{**miss, "text": text} for text in record.unusable]


def summarise(rows: Sequence[dict], thresholds: Sequence[float] = (0.5, 0.75, 0.9)) -> dict:
    overlaps = np.array([row["iou"] for row in rows])
    summary: dict[str, float] = {"expressions": len(rows)}
    if "right_object" in rows[0]:
        # Choosing among the mentioned objects alone is far easier than the published task.
        is_easier = any(row["only_mentioned"] for row in rows)
        name = "accuracy_among_mentioned" if is_easier else "accuracy"
        summary[name] = float(np.mean([row["right_object"] for row in rows]))
        counts = {(row["set"], row["split"], row["image"]): row["candidates"] for row in rows}
        summary["candidates_per_photo"] = float(np.mean(list(counts.values())))
    summary |= {f"precision@{level}": float(np.mean(overlaps >= level)) for level in thresholds}
    summary["mean_iou"] = float(overlaps.mean())
    scores = np.array([row["score"] for row in rows])
    summary["calibration_error"] = calibration_error(scores, overlaps >= HIT_IOU)
    summary["with_unknown_words"] = sum(bool(row["unknown_words"]) for row in rows)
    if unusable := sum("unusable" in row for row in rows):
        summary["unusable_expressions"] = unusable
    return summary


@METRICS.register_module()
class GroundingMetric(BaseMetric):
    """Precision at each IoU threshold (inclusive), and mean IoU.

    No answer counts as a miss, as does an expression that a fault made unusable.
    Several sets or splits are pooled, and each is also given under "parts".

    Args:
        out_file: Where to write the row of every expression, as JSON Lines.
        report_file: Where to write the error report, as HTML.
    """

    default_prefix = ""

    def __init__(
        self,
        thresholds: Sequence[float] = (0.5, 0.75, 0.9),
        out_file: str | None = None,
        report_file: str | None = None,
    ) -> None:
        # Despite its name, this gathers through the process group, on a CPU too. The other way
        # passes pickles through the current folder, which several machines may not share.
        super().__init__(collect_device="gpu")
        self.thresholds, self.out_file, self.report_file = thresholds, out_file, report_file

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        # One result a photo: MMEngine cuts the gathered list to the data set's length.
        for sample in data_samples:
            self.results.append(score_answers(sample["record"], sample["pred_instances"]))

    def compute_metrics(self, results: list) -> dict:
        rows = [row for photo in results for row in photo]
        if self.out_file:
            with staged(self.out_file) as draft, draft.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        summary = summarise(rows, self.thresholds)
        parts: dict[str, list[dict]] = {}
        for row in rows:
            parts.setdefault(f"{row['set']}/{row['split']}".strip("/"), []).append(row)
        if self.report_file:
            write_report(rows, parts, self.report_file)
        if len(parts) > 1:
            summary["parts"] = {
                name: summarise(part, self.thresholds) for name, part in parts.items()
            }
        return summary
