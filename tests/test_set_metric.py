"""gRefCOCO's figures: by hand, and against plain loops."""

import numpy as np
import pytest

from mmref.engine.cross_validation import Outcomes
from mmref.evaluation.scoring import report_figures, score_answers
from mmref.models.pred_instances import pred_instances
from mmref.structures.answers import Found
from mmref.structures.records import Record

A, B, FAR = (0, 0, 100, 100), (200, 0, 300, 100), (400, 400, 450, 450)


def scored(given, truths, scores=None, guess=(FAR, 0.2), split="val"):
    boxes = np.array(truths, np.float32).reshape(-1, 4)
    targets = np.ones((1, len(boxes)), bool)
    record = Record("a.jpg", boxes, ("",) * len(boxes), ("it",), targets, split, size=(500, 500))
    objects = list(map(Found, given, scores or [0.9] * len(given)))
    box, score = (objects[0].box, objects[0].score) if objects else guess
    answers = {"bboxes": [box], "scores": [score], "objects": [objects], "unknown_words": [[]]}
    return score_answers(record, answers)[0]


def strip(start, end):
    return start, 0, end, 10


@pytest.mark.parametrize(
    ("given", "truths", "f1"),
    [
        ([], [], 1),
        ([A], [], 0),
        ([], [A], 0),
        ([B, A], [A, B], 1),
        ([A], [A, B], 2 / 3),
        ([A, FAR], [A, B], 1 / 2),
        ([A, A], [A], 2 / 3),  # A duplicate is a false positive.
        ([A], [A, A], 2 / 3),
        ([(0, 0, 50, 100)], [A], 1),  # GIoU is exactly 0.5.
        ([(18, 18, 118, 118)], [A], 0),  # IoU is 0.506, and GIoU 0.460.
        # The best pair (0.82) leaves 0.33, though the other way has two matches (0.67 and 0.6).
        ([strip(10, 110), strip(0, 60)], [strip(0, 100), strip(30, 130)], 1 / 2),
        # The first box is nearer the first target, but the second box takes that one first.
        ([strip(10, 110), strip(0, 90)], [strip(0, 100), strip(30, 130)], 1),
    ],
)
def test_f1_by_hand(given, truths, f1):
    assert scored(given, truths)["f1"] == pytest.approx(f1)


def mixed_rows():
    return [
        scored([], []),
        scored([A], [], [0.65]),
        scored([A, B], [A, B], [0.95, 0.55]),
        scored([A], [A, B], [0.95]),
        scored([], [A], guess=(A, 0.45), split="test"),
        scored([A, A], [A], [0.95, 0.55], split="test"),
        scored([(18, 18, 118, 118)], [A], [0.65], split="test"),
        scored([B], [B], [0.95], split="test"),
    ]


def test_the_figures_by_hand():
    figures = report_figures(mixed_rows())
    assert next(iter(figures.items())) == ("precision@F1=1", 3 / 8)
    assert figures["precision@F1=1_interval"] == pytest.approx([0.1368, 0.6943], abs=1e-4)
    assert (figures["no_target_accuracy"], figures["target_accuracy"]) == (1 / 2, 5 / 6)
    by_targets = {name: tuple(x.values()) for name, x in figures["by_targets"].items()}
    assert by_targets == {"none": (2, 1 / 2), "one": (4, 1 / 4), "several": (2, 1 / 2)}
    assert (figures["precision@0.5"], figures["single_target_expressions"]) == (1, 4)
    gaps = 0.2 + (1 - 0.45) + (2 * 0.55 - 1) + 2 * 0.65 + 4 * (1 - 0.95)
    assert figures["calibration_error"] == pytest.approx(gaps / 10)
    val, test = figures["parts"].values()
    assert (val["precision@F1=1"], val["precision@0.5"]) == (1 / 2, None)
    assert (test["precision@F1=1"], test["no_target_accuracy"]) == (1 / 4, None)


def plain_f1(given, truths):
    def giou(a, b):
        width, height = (min(a[i + 2], b[i + 2]) - max(a[i], b[i]) for i in (0, 1))
        shared = max(width, 0) * max(height, 0)
        union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
        hull = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
        return shared / union - (hull - union) / hull

    if not truths:
        return float(not given)
    pairs = [(-giou(a, b), i, j) for i, a in enumerate(given) for j, b in enumerate(truths)]
    taken = {}
    for cost, i, j in sorted(pairs):
        if cost <= -0.5 and i not in taken and j not in taken.values():
            taken[i] = j
    hits = len(taken)
    return 2 * hits / (2 * hits + (len(given) - hits) + (len(truths) - hits))


def test_crowded_boxes_score_as_in_plain_loops():
    random = np.random.default_rng(0)

    def boxes():
        return (random.integers(0, 45, (random.integers(5), 4)) + np.array(A)).tolist()

    cases = [(boxes(), boxes()) for _ in range(400)]
    expected = [plain_f1(*case) for case in cases]
    assert [scored(*case)["f1"] for case in cases] == expected
    assert len(set(expected)) > 6


def test_a_model_gives_its_likely_distinct_objects_or_else_its_best():
    boxes = np.array([[A, (0, 0, 100, 99), B, FAR]] * 2, float)
    scores = np.array([[0.9, 0.8, 0.5, 0.4], [0.3, 0.2, 0.1, -1]])
    for finds_sets, expected in {True: [[A, B], []], False: [[A], [A]]}.items():
        answers = pred_instances(boxes, scores, finds_sets, [[], []])
        assert [[found.box for found in row] for row in answers.objects] == expected
        assert answers.scores.tolist() == [0.9, 0.3]


def test_fine_tuning_is_judged_by_whole_sets_and_calibrated_on_every_shown_score():
    outcomes = Outcomes.of(mixed_rows(), as_sets=True)
    assert outcomes.hits.tolist() == [1, 0, 1, 0, 0, 0, 0, 1]
    assert outcomes.closeness == pytest.approx([0.8, 0.35, 1, 2 / 3, 0, 2 / 3, 0.46, 1], abs=1e-3)
    assert outcomes.scores.tolist() == [0.2, 0.65, 0.95, 0.55, 0.95, 0.45, 0.95, 0.55, 0.65, 0.95]
    assert outcomes.score_hits.tolist() == [0, 0, 1, 1, 1, 1, 1, 0, 0, 1]
    assert Outcomes.of(mixed_rows()[4:], as_sets=False).hits.all()
