import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

BOXES = [[100, 40, 160, 90], [20, 50, 60, 95], [120, 10, 190, 40], [70, 60, 110, 98]]
TEXTS = ["the man's T-shirt", "tasse à café", "cup", "cup"]


@pytest.fixture
def table(tmp_path):
    """Four expressions on val/1.png, and a training photo of the same name."""
    for shade, split in enumerate(("train", "val")):
        (tmp_path / "data" / split).mkdir(parents=True)
        Image.new("L", (200, 100), shade).save(tmp_path / "data" / split / "1.png")
    rows = [["val/1.png", text, *box, "val"] for text, box in zip(TEXTS, BOXES, strict=True)]
    rows.append(["train/1.png", "cup", 0, 0, 9, 9, "train"])
    with (tmp_path / "data/t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["image", "text", "x1", "y1", "x2", "y2", "split"], *rows])
    return tmp_path / "data/t.csv"


@pytest.fixture
def score(run, table, tmp_path):
    def command(lines, *options):
        (tmp_path / "p.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return run("test", "--predictions", tmp_path / "p.jsonl", "--data", table, *options)

    return command


def answers(image="val/1.png", boxes=BOXES, texts=TEXTS):
    return [{"image": image, "text": x, "box": y} for x, y in zip(texts, boxes, strict=True)]


@pytest.mark.parametrize(
    "name", ["1.png", "val\\1.png", "data/val/1.png", "{}/data/val/1.png", "C:\\theirs\\val\\1.PNG"]
)
def test_photos_and_texts_are_matched_however_they_are_written(score, tmp_path, name):
    texts = ["The mans t shirt.", "tasse a\u0300 CAFÉ", " cup", "Cup!"]
    figures = json.loads(score(answers(name.format(tmp_path), texts=texts), "--json").out)
    assert (figures["mean_iou"], figures["missing_answers"]) == (1, 0)
    assert "calibration_error" not in figures


def test_a_namesake_in_another_folder_is_another_photo(score):
    assert "No answer" in score(answers("train/1.png")).refusal()
    both = answers("/theirs/train/1.png", BOXES[::-1]) + answers("/theirs/val/1.png")
    figures = json.loads(score(both, "--json").out)
    assert (figures["mean_iou"], figures["unmatched_answers"]) == (1, 4)
    assert "could be" in score(answers("1.png"), "--split", "train", "val").refusal()


def test_missing_answers_are_misses_and_the_best_object_is_scored(score, tmp_path):
    objects = [{"box": BOXES[0], "score": -3}, {"box": [20, 50, 50, 95], "score": 7}]
    lines = answers()[:3]
    lines[0]["box"] = None
    lines[1] = {"image": "1.png", "text": TEXTS[1], "objects": objects}
    outcome = score(lines, "--out", tmp_path / "out.jsonl", "--work-dir", tmp_path / "work")
    assert outcome.out.splitlines()[1].split()[:6] == ["all", "4", "50.00", "15.0", "to", "85.0"]
    assert "counted as misses: 1." in outcome.out
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["iou"] for row in rows] == [0, 0.75, 1, 0]
    assert rows[1]["objects"] == objects[::-1]
    assert "Not given" in (tmp_path / "work/report.html").read_text()
    assert "input itself" in score(lines, "--out", tmp_path / "p.jsonl").refusal()


@pytest.mark.parametrize(
    ("change", "form"),
    [
        (lambda x: np.hstack([x[:, :2], x[:, 2:] - x[:, :2]]), "be x, y, w, h in pixels"),
        (lambda x: x / [200, 100, 200, 100], "x1, y1, x2, y2 from 0 to 1:"),
        (lambda x: (x * [5, 10, 5, 10])[:, [1, 0, 3, 2]], "y1, x1, y2, x2 from 0 to 1000"),
        (lambda x: 0 * x + [190, 90, 5, 5], "end before they start"),
        (lambda x: 0 * x + [0, 0, 0.1, 0.1], "fractions"),
    ],
)
def test_boxes_in_another_form_are_refused(score, change, form):
    assert form in score(answers(boxes=change(np.array(BOXES)).tolist())).refusal()


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ([1], "not a JSON object"),
        ({"image": 1, "text": "cup", "box": None}, "`image`"),
        ({"image": "1.png", "text": "cup", "bbox": [1, 2, 3, 4]}, "neither `box` nor `objects`"),
        ({"image": "1.png", "text": "cup", "box": [1, 2, 3]}, "four numbers"),
        ({"image": "1.png", "text": "cup", "box": [1, 2, 3, float("nan")]}, "finite"),
        ({"image": "1.png", "text": "cup", "objects": [[1, 2, 3, 4]]}, "has no `box`"),
    ],
)
def test_a_faulty_line_is_named(score, line, fault):
    message = score([answers()[0], line]).refusal()
    assert "line 2" in message
    assert fault in message


def test_a_models_own_file_gives_its_figures(run, trained, scenes, tmp_path):
    """On a table without splits, of which the model's training photos are left out."""
    with scenes.open() as file:
        rows = [{**row, "split": None} for row in csv.DictReader(file)]
    table = tmp_path / "all.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = ["--data", table, "--images", scenes.parent, "--json"]
    first = json.loads(run("test", "--model", trained, *data, "--out", tmp_path / "out").out)
    again = json.loads(run("test", "--predictions", tmp_path / "out", *data).out)
    assert (again.pop("missing_answers"), again.pop("unmatched_answers")) == (0, 0)
    assert again["training_photos_left_out"] == 16
    assert again.items() <= first.items()
    assert "calibration_error" in again


def test_scoring_a_file_imports_no_deep_learning_framework(score, table, tmp_path):
    score(answers())
    arguments = ["test", "--predictions", str(tmp_path / "p.jsonl"), "--data", str(table)]
    script = (
        f"import sys; from mmref.cli.main import main; assert not main({arguments});"
        "assert not {'torch', 'mmengine', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
