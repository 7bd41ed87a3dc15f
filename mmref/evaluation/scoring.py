"""The one scoring of answers, whoever gave them. It imports no torch."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmref.evaluation.report import write_report
from mmref.evaluation.statistics import HIT_IOU, calibration_error, precision_interval
from mmref.structures.geometry import box_iou
from mmref.structures.records import Record
from mmref.utils.files import StrPath, staged
from mmref.utils.photos import photo_size

THRESHOLDS = (0.5, 0.75, 0.9)
PRECISION = f"precision@{HIT_IOU}"
INTERVAL = f"{PRECISION}_interval"


def answer_ious(record: Record, answers: Any) -> np.ndarray:
    """(Q,) the IoU of each answer with its true box, or 0 where there is no answer."""
    boxes, scores = np.asarray(answers["bboxes"]), np.asarray(answers["scores"])
    return np.nan_to_num(box_iou(boxes, record.boxes[record.first_targets])) * (scores >= 0)


def score_answers(record: Record, answers: dict) -> list[dict[str, Any]]:
    """A row for each expression of one photo.

    Args:
        answers: `bboxes` (Q, 4) in the photo's pixels; `scores` (Q,), negative where there is no
            answer; `unknown_words`; and `picks` (Q,) if the candidates were the annotated objects.
    """
    overlaps, targets = answer_ious(record, answers), record.first_targets
    boxes, scores = np.asarray(answers["bboxes"]), np.asarray(answers["scores"])
    truth = record.boxes[targets]
    areas = (truth[:, 2:] - truth[:, :2]).prod(1) / np.prod(record.size or photo_size(record.image))
    rows = []
    for index, text in enumerate(record.texts):
        row = {
            "image": record.image,
            "text": text,
            "box": boxes[index].tolist() if scores[index] >= 0 else None,
            "score": float(scores[index]) if scores[index] >= 0 else 0.0,
            "iou": float(overlaps[index]),
            "truth": truth[index].tolist(),
            "share_of_photo": float(areas[index]),
            "set": record.set_name,
            "split": record.split,
            "unknown_words": answers["unknown_words"][index],
        }
        if "picks" in answers:
            row["pick"] = int(answers["picks"][index])
            row["right_object"] = row["pick"] == int(targets[index])
            row["candidates"] = len(record.boxes)
            row["only_mentioned"] = record.lists_only_mentioned
        rows.append(row)
    miss = {**rows[0], "box": None, "truth": None, "share_of_photo": None, "unusable": True}
    miss |= {"score": 0.0, "iou": 0.0, "unknown_words": []}
    if "picks" in answers:
        miss |= {"pick": -1, "right_object": False}
    return rows + [{**miss, "text": text} for text in record.unusable]


def summarise(rows: Sequence[dict], thresholds: Sequence[float] = THRESHOLDS) -> dict:
    """The figures. Precision comes first, since `save_best="auto"` takes the first."""
    overlaps = np.array([row["iou"] for row in rows])
    summary: dict = {f"precision@{x}": float(np.mean(overlaps >= x)) for x in thresholds}
    summary[INTERVAL] = list(precision_interval(rows)[1:])
    summary |= {"mean_iou": float(overlaps.mean()), "expressions": len(rows)}
    if "right_object" in rows[0]:
        # Choosing among the mentioned objects alone is far easier than the published task.
        is_easier = any(row["only_mentioned"] for row in rows)
        name = "accuracy_among_mentioned" if is_easier else "accuracy"
        summary[name] = float(np.mean([row["right_object"] for row in rows]))
        counts = {(row["set"], row["split"], row["image"]): row["candidates"] for row in rows}
        summary["candidates_per_photo"] = float(np.mean(list(counts.values())))
    if None not in (scores := [row["score"] for row in rows]):
        summary["calibration_error"] = calibration_error(np.array(scores), overlaps >= HIT_IOU)
    summary["with_unknown_words"] = sum(bool(row["unknown_words"]) for row in rows)
    if unusable := sum("unusable" in row for row in rows):
        summary["unusable_expressions"] = unusable
    return summary


def report_figures(
    rows: list[dict],
    thresholds: Sequence[float] = THRESHOLDS,
    out_file: StrPath | None = None,
    report_file: StrPath | None = None,
    left_out: Sequence[str] = (),
) -> dict:
    """The pooled figures, with each set and split under "parts". It writes the files asked for.

    Args:
        left_out: The model's training photos among the data. The first line of `out_file` names
            them, so that scoring that file does not count them as misses.
    """
    if out_file:
        first = {**rows[0], "training_photos_left_out": left_out} if left_out else rows[0]
        with staged(out_file) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(x, ensure_ascii=False) + "\n" for x in [first, *rows[1:]])
    summary = summarise(rows, thresholds)
    parts: dict[str, list[dict]] = {}
    for row in rows:
        parts.setdefault(f"{row['set']}/{row['split']}".strip("/"), []).append(row)
    if report_file:
        write_report(rows, parts, report_file)
    if len(parts) > 1:
        summary["parts"] = {name: summarise(part, thresholds) for name, part in parts.items()}
    return summary
