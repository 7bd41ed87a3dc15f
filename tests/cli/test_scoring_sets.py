"""`mmref test` on expressions with no target or several, and on masks."""

import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

import mmref
from mmref.apis.predictor import Predictor
from mmref.datasets.scenes.generator import write_scenes
from mmref.engine.hooks.wise_ft import BlendHook
from mmref.structures.answers import Found
from mmref.structures.masks import CroppedMask

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own.

CUP, JUG = [0, 0, 20, 10], [10, 0, 40, 20]
TARGETS = {"cup": [CUP], "cup and jug": [CUP, JUG], "cat": [], "dog": []}


def polygon(box):
    x1, y1, x2, y2 = box
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def read_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture
def score(run, tmp_path):
    """Score the fields given for each text against `TARGETS`."""
    Image.new("L", (60, 40)).save(tmp_path / "a.png")
    rows = [
        {"image": "a.png", "text": text, "targets": len(boxes)}
        | dict(zip(("x1", "y1", "x2", "y2"), box or [None] * 4, strict=True))
        | {"mask": box and polygon(box)}
        for text, boxes in TARGETS.items()
        for box in boxes or [None]
    ]
    table = write_lines(tmp_path / "table.jsonl", rows)

    def command(answers, *options):
        lines = [{"image": "a.png", "text": text, **x} for text, x in answers.items()]
        file = write_lines(tmp_path / "theirs.jsonl", lines)
        return run("test", "--predictions", file, "--data", table, *options)

    return command


def found(box, score=0.9):
    return {"box": box, "score": score, "mask": polygon(box)}


def test_no_box_means_not_there_and_no_line_is_a_miss(score, tmp_path):
    answers = {
        "cup": {"objects": [], "box": CUP, "score": 0.3},
        "cup and jug": {"objects": [found(JUG, 0.6), found(CUP)]},
        "cat": {"box": None},
    }
    figures = json.loads(score(answers, "--json", "--out", tmp_path / "out").out)
    shares = "precision@F1=1", "no_target_accuracy", "target_accuracy", "precision@0.5"
    assert [figures[key] for key in shares] == [0.5, 0.5, 0.5, 1]
    assert json.loads(
        score({x["text"]: x for x in read_lines(tmp_path / "out")}, "--json").out
    ) == (figures)
    lines = [line.split() for line in score(answers, "--min-score", 0.7).out.splitlines()]
    assert lines[1] == ["all", "4", "25.00", "4.6", "to", "69.9", "50.00", "50.00"]
    assert ["several", "1", "0.00"] in lines
    assert "no `score`" in score({"cup": {"box": CUP}}, "--min-score", 0.7).refusal()


def test_masks_are_united_and_scored_by_hand(score):
    answers = {
        "cup": found([0, 0, 10, 10]),  # 100 of 200 pixels.
        "cup and jug": {"objects": [found(JUG), found([10, 0, 20, 10])]},  # 600 of 700.
        "cat": {"objects": []},
        "dog": found([50, 30, 60, 35]),  # 0 of 50.
    }
    figures = json.loads(score(answers, "--masks", "--json").out)
    assert figures["mask_miou"] == pytest.approx((1 / 2 + 6 / 7 + 1 + 0) / 4)
    assert figures["mask_oiou"] == pytest.approx(700 / 950)
    for empty in ({"size": [40, 60], "counts": [2400]}, {"size": [40, 60], "counts": "P[2"}):
        outcome = score({"cup": {"box": CUP, "mask": empty}}, "--masks", "--json")
        assert json.loads(outcome.out)["mask_oiou"] == 0
    del answers["cat"]
    assert score(answers, "--masks").out.splitlines()[-2].split() == ["all", "4", "33.93", "73.68"]


@pytest.mark.parametrize(
    "mask",
    [
        None,
        "a.png",
        [[1, 2, 3, 4]],
        [[0, 0, 1e12, 0, 5, 5]],
        {"size": [60, 40], "counts": [2400]},
        {"size": [40, 60], "counts": [5, 5]},
        {"size": [40, 60], "counts": "55"},
    ],
)
def test_a_faulty_mask_is_refused_only_if_masks_are_scored(score, mask):
    answers = {"cup": {"box": CUP, "mask": mask}}
    assert re.search("'cup' on a.png .*mask", score(answers, "--masks").refusal())
    assert score(answers).status == 0


def test_data_without_masks_is_refused(run, trained):
    assert "needs the true mask" in run("test", "--model", trained, "--masks").refusal()


@pytest.fixture(scope="module")
def set_scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets") / "scenes"
    return write_scenes(folder, train=4, val=3, seed=3, sets_of_objects=True)


def fill_boxes(self, photo, boxes):
    """A stand-in for the mask model."""
    masks = np.zeros((len(boxes), photo.height, photo.width), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, np.round(boxes).astype(int), strict=True):
        mask[y1:y2, x1:x2] = True
    return [Found(box, 1, CroppedMask.of(x)) for box, x in zip(boxes, masks, strict=True)]


def test_a_models_masks_score_as_in_pycocotools(run, trained, set_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(Predictor, "segment", fill_boxes)
    options = ["--data", set_scenes, "--split", "val", "--masks", "--min-score", 0.2, "--json"]
    outputs = ["--out", tmp_path / "out", "--show-dir", tmp_path / "shown"]
    outcome = run("test", "--model", trained, *options, *outputs)
    assert outcome.status == 0, outcome.err
    figures = json.loads(outcome.out)
    assert len(list((tmp_path / "shown").iterdir())) == 3
    rows = read_lines(tmp_path / "out")
    assert all(len(row["objects"]) == (row["score"] >= 0.2) for row in rows)
    assert {len(row["objects"]) for row in rows} == {0, 1}
    with set_scenes.open() as file:
        table = [row for row in csv.DictReader(file) if row["mask"]]
    ious = []
    for row in rows:
        given = [x["mask"] for x in row["objects"]]
        own = [x for x in table if row["image"].endswith(x["image"]) and x["text"] == row["text"]]
        truths = [json.loads(x["mask"]) for x in own]
        if given and truths:
            ious.append(coco.iou([coco.merge(given)], [coco.merge(truths)], [False]).item())
        else:
            ious.append(float(given == truths))
    assert figures["mask_miou"] == pytest.approx(np.mean(ious))
    assert any(0 < iou < 1 for iou in ious)
    again = json.loads(run("test", "--predictions", tmp_path / "out", *options).out)
    assert (again.pop("missing_answers"), again.pop("unmatched_answers")) == (0, 0)
    assert again.items() <= figures.items()


def test_fine_tuning_validation_testing_and_prediction_agree_on_sets(
    run, trained, set_scenes, tmp_path, monkeypatch
):
    # So short a run would lose to its start, and be stored without sets.
    monkeypatch.setattr(BlendHook, "_precision_without_sets", lambda *_: None)
    arguments = ["--init", trained, "--data", set_scenes, "--work-dir", tmp_path, "--epochs", 2]
    validated = f"val_evaluator.out_file={tmp_path / 'val'}"
    log = "".join(run("train", "rccf_tiny_scenes", *arguments, "--cfg-options", validated)[1:])
    pattern = r"F1 = 1 on 3 held-out photos: ([\d.]+)% at the start, ([\d.]+)% after"
    before, after = map(float, re.search(pattern, log).groups())
    outcome = run("test", "--model", tmp_path, "--exact", "--json", "--out", tmp_path / "test")
    assert before <= after == round(100 * json.loads(outcome.out)["precision@F1=1"], 1)
    model = mmref.load(tmp_path, exact=True)
    rows = read_lines(tmp_path / "test")
    assert len({len(row["objects"]) for row in rows}) > 1
    for row, other in zip(rows, read_lines(tmp_path / "val"), strict=True):
        (answer,) = model.ground(row["image"], model.encode_texts(row["text"], allow_unknown=True))
        boxes = [x.box for x in answer.objects]
        for each in (row, other):
            np.testing.assert_allclose([x["box"] for x in each["objects"]], boxes, atol=0.01)
