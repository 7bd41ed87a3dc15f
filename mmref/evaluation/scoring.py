"""The one scoring of answers, whoever gave them. It imports no torch."""

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from mmref.evaluation.figures import THRESHOLDS, has_sets, summarise
from mmref.evaluation.masks import mask_overlap
from mmref.evaluation.report import write_report
from mmref.evaluation.sets import f1_score, match_greedily
from mmref.structures.geometry import box_iou
from mmref.structures.records import Record
from mmref.utils.files import StrPath, staged
from mmref.utils.photos import photo_size


def score_answers(record: Record, answers: Any, with_masks: bool = False) -> list[dict[str, Any]]:
    """A row for each expression of one photo, with the fields that docs/formats.md lists.

    Args:
        answers: The best guesses as `bboxes` (Q, 4) in the photo's pixels and `scores` (Q,),
            negative where there is none; Q lists of `objects` and of `unknown_words`; and `picks`
            (Q,) if the candidates were the annotated objects.
        with_masks: Score the objects' masks too.
    """
    boxes, scores = np.asarray(answers["bboxes"]), np.asarray(answers["scores"])
    size = record.size or photo_size(record.image)
    rows = []
    for index, (text, is_target) in enumerate(zip(record.texts, record.targets, strict=True)):
        truths, has_guess = record.boxes[is_target], scores[index] >= 0
        objects = [found.to_json() for found in answers["objects"][index]]
        matches = np.count_nonzero(match_greedily([x["box"] for x in objects], truths))
        areas = (truths[:, 2:] - truths[:, :2]).prod(1) / np.prod(size)
        row = {
            "image": record.image,
            "text": text,
            "box": boxes[index].tolist() if has_guess else None,
            "score": float(scores[index]) if has_guess else 0.0,
            "iou": float(np.nan_to_num(box_iou(boxes[index], truths)).max(initial=0) * has_guess),
            "truth": truths[0].tolist() if len(truths) == 1 else None,
            "objects": objects,
            "truths": truths.tolist(),
            "f1": f1_score(int(matches), len(objects), len(truths)),
            "share_of_photo": float(areas.mean()) if len(truths) else None,
            "set": record.set_name,
            "split": record.split,
            "unknown_words": answers["unknown_words"][index],
        }
        if with_masks:
            true_masks: list = list(compress(record.masks, is_target))
            row |= mask_overlap([x["mask"] for x in objects], true_masks, size)
        if "picks" in answers:
            row["pick"] = int(answers["picks"][index])
            row["right_object"] = row["pick"] in np.flatnonzero(is_target)
            row["candidates"] = len(record.boxes)
            row["only_mentioned"] = record.lists_only_mentioned
        rows.append(row)
    miss = {**rows[0], "box": None, "truth": None, "share_of_photo": None, "unusable": True}
    miss |= {"score": 0.0, "iou": 0.0, "f1": 0.0, "objects": [], "truths": [], "unknown_words": []}
    if with_masks:
        miss |= {"mask_iou": 0.0, "mask_intersection": 0, "mask_union": 0}
    if "picks" in answers:
        miss |= {"pick": -1, "right_object": False}
    return rows + [{**miss, "text": text} for text in record.unusable]


def report_figures(
    rows: list[dict],
    thresholds: Sequence[float] = THRESHOLDS,
    out_file: StrPath | None = None,
    report_file: StrPath | None = None,
    left_out: Sequence[str] = (),
    as_sets: bool = False,
    model: str = "",
) -> dict:
    """The pooled figures, with each set and split under "parts". It writes the files asked for.

    Args:
        left_out: The model's training photos among the data. The first line of `out_file` names
            them, so that scoring that file does not count them as misses.
        as_sets: Give the figures for sets even if every expression has one target.
        model: Its name, for the report.
    """
    if out_file:
        first = {**rows[0], "training_photos_left_out": left_out} if left_out else rows[0]
        with staged(out_file) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(x, ensure_ascii=False) + "\n" for x in [first, *rows[1:]])
    as_sets = as_sets or has_sets(rows)
    summary = summarise(rows, thresholds, as_sets)
    parts: dict[str, list[dict]] = {}
    for row in rows:
        parts.setdefault(f"{row['set']}/{row['split']}".strip("/"), []).append(row)
    if report_file:
        write_report(rows, parts, report_file, as_sets, model)
    if len(parts) > 1:
        summary["parts"] = {name: summarise(x, thresholds, as_sets) for name, x in parts.items()}
    return summary
