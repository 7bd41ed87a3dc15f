import json

import numpy as np
import pytest

from mmref.evaluation.metric import GroundingMetric
from mmref.structures.answers import Found
from mmref.structures.records import Record


def sample(boxes, scores, split="val", **more):
    truth, count = np.array([[0, 0, 100, 100]], np.float32), len(boxes)
    record = Record(
        "a.jpg", truth, ("",), ("it",) * count, np.zeros(count, int), split, "cups", (200, 200)
    )
    objects = [[Found(x, y)] * (y >= 0) for x, y in zip(boxes, scores, strict=True)]
    more |= {"objects": objects}
    answers = {"bboxes": boxes, "scores": scores, "unknown_words": [[]] * count, **more}
    return {"record": record, "pred_instances": answers}


def test_every_expression_counts_and_thresholds_are_inclusive(tmp_path):
    metric = GroundingMetric(out_file=tmp_path / "answers.jsonl")
    boxes = [[18, 18, 118, 118], [0, 0, 50, 100], [0, 0, 75, 100], [0, 0, 49, 100]]
    metric.process(None, [sample(boxes, [1, 1, 1, 1]), sample([[0, 0, 100, 100]], [-1])])
    assert metric.evaluate(2) == {
        "expressions": 5,
        "precision@0.5": 0.6,
        "grounding/top1_mAP_50": 0.6,
        "precision@0.5_interval": pytest.approx([0.2307, 0.8824], abs=1e-4),  # Wilson's, by scipy.
        "precision@0.75": 0.2,
        "precision@0.9": 0.0,
        "mean_iou": pytest.approx((6724 / 13276 + 0.5 + 0.75 + 0.49) / 5),
        "calibration_error": pytest.approx(1 / 5),
        "with_unknown_words": 0,
    }
    rows = list(map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines()))
    assert [row["box"] for row in rows] == [*boxes, None]


def test_parts_are_pooled_by_expression_and_accuracy_needs_the_very_object():
    metric, hit = GroundingMetric(), [0, 0, 100, 100]
    first = sample([hit] * 3, [1] * 3, "testA", picks=[0, 0, 1])
    metric.process(None, [first, sample([[0, 0, 1, 1]], [1], "testB", picks=[1])])
    figures = metric.evaluate(2)
    assert (figures["precision@0.5"], figures["accuracy"]) == (0.75, 0.5)
    assert {name: part["precision@0.5"] for name, part in figures["parts"].items()} == {
        "cups/testA": 1,
        "cups/testB": 0,
    }
