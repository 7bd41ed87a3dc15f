import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import cv2
import mmdet
import numpy as np
import pytest
from mmengine.evaluator import Evaluator
from PIL import Image

from mmref.apis.evaluation import PredictorStep, evaluate, load_records
from mmref.config.loading import find_config
from mmref.datasets.dataset import RecordDataset
from mmref.evaluation.loop import plain_pipeline
from mmref.evaluation.metric import GroundingMetric
from mmref.visualization.drawing import ANSWER, TRUTH
from tests.processes import Job, script

STOCK_TOOLS = Path(mmdet.__file__).parent / ".mim/tools"
TEXTS = ["the leftmost shape", "the shape at the top"]


def json_lines(text):
    return list(map(json.loads, text.splitlines()))


def test_import_and_help_load_no_torch():
    script = (
        "import sys, mmref; from mmref.cli.main import build_parser; build_parser().format_help();"
        "print(sorted({'torch', 'mmengine', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_training_learns(run, trained):
    figures = json.loads(run("test", "--model", trained, "--split", "train", "--json").out)
    assert figures["precision@0.5"] > 0.75


def test_any_batch_size_scores_every_expression_alike(run, trained, scenes, tmp_path):
    with scenes.open() as file:
        texts = [x["text"] for x in csv.DictReader(file) if x["text"] and x["split"] == "val"]
    results = []
    for size in (1, 3, 7):
        options = ["--data", scenes, "--batch-size", size, "--out", tmp_path / "out.jsonl"]
        outcome = run(
            "test", "rccf_tiny_scenes", trained / "epoch_60.pth", *options, "--exact", "--json"
        )
        results.append(json.loads(outcome.out))
        rows = json_lines((tmp_path / "out.jsonl").read_text())
        assert sorted(row["text"] for row in rows) == sorted(texts)
    assert [x["expressions"] for x in results] == [len(texts)] * 3
    assert [x["mean_iou"] for x in results] == pytest.approx(
        [np.mean([x["iou"] for x in rows])] * 3, abs=1e-4
    )
    logged = json_lines(next(trained.glob("*/vis_data/scalars.json")).read_text())
    assert logged[-1]["mean_iou"] == pytest.approx(results[0]["mean_iou"], abs=1e-3)


def test_unknown_texts_are_scored_and_every_answer_is_drawn(run, trained, scene, tmp_path):
    scene = scene.with_name("val_00000.png")
    rows = "".join(f"{scene},{text},10,10,50,50\n" for text in (*TEXTS, "кружка"))
    (tmp_path / "t.csv").write_text("image,text,x1,y1,x2,y2\n" + rows, encoding="utf-8")
    outcome = run(
        "test", "--model", trained, "--data", tmp_path / "t.csv", "--show-dir", tmp_path / "shown"
    )
    assert outcome.out.splitlines()[1].split()[:2] == ["all", "3"]
    assert "unknown words: 1." in outcome.out
    (picture,) = (tmp_path / "shown").iterdir()
    is_truth = np.abs(np.asarray(Image.open(picture)).astype(int) - TRUTH).sum(2) < 60
    areas = cv2.connectedComponentsWithStats(cv2.dilate(np.uint8(is_truth), np.ones((9, 9))))[2]
    assert (areas[1:, cv2.CC_STAT_WIDTH] > 60).sum() == 3


def test_a_photo_that_sets_share_is_encoded_once(model, scenes, tmp_path):
    first, second = load_records({"type": "ExpressionDataset", "path": scenes, "split": "val"})[:2]
    again = replace(first, texts=first.texts[::-1], targets=first.targets[::-1], set_name="other")
    records, counts = [first, second, again], []
    dataset = RecordDataset(records, plain_pipeline(model.backend.frame))
    evaluator = Evaluator(GroundingMetric(out_file=tmp_path / "out.jsonl"))
    with model.backend.model.backbone.register_forward_hook(
        lambda module, inputs, output: counts.append(len(inputs[0]))
    ):
        evaluate(PredictorStep(model), dataset, records, evaluator, batch_size=1)
    assert sum(counts) == 2
    expected = [x for record in records for x in model.ground(record.image, record.texts)]
    rows = json_lines((tmp_path / "out.jsonl").read_text())
    assert [row["text"] for row in rows] == [x.text for x in expected]
    np.testing.assert_allclose([x["box"] for x in rows], [x.box for x in expected], atol=0.02)


def test_the_configs_test_pipeline_is_run(run, trained, scenes, tmp_path):
    def with_step(step):
        config = tmp_path / "changed.py"
        config.write_text(
            f"_base_ = [{str(find_config('rccf_tiny_scenes'))!r}]\n"
            f"_base_.test_dataloader.dataset.pipeline.insert(1, {step})\n"
        )
        return run("test", config, trained, "--data", scenes, "--split", "train", "--json")

    assert "all must be scored" in with_step("dict(type='Invert', prob=1.0)").refusal()
    blurred = json.loads(with_step("dict(type='Resize', scale=(8, 8))").out)
    assert blurred["precision@0.5"] < 0.6  # Over 0.75 on the photos as they are.
    assert "NoSuchStep" in with_step("dict(type='NoSuchStep')").refusal()


def test_mmdetections_script_gives_the_same_figures(run, trained, tmp_path):
    config = find_config("rccf_tiny_scenes")
    checkpoint, options = trained / "epoch_60.pth", ["--cfg-options", "data.train=1", "data.val=3"]
    ours = json.loads(run("test", config, checkpoint, "--exact", "--json", *options).out)
    Job(
        script, STOCK_TOOLS / "test.py", config, checkpoint, "--work-dir", tmp_path, *options
    ).wait()
    theirs = json.loads(next(tmp_path.glob("*/*.json")).read_text())
    assert theirs["mean_iou"] == pytest.approx(ours["mean_iou"], abs=1e-3)


def test_mmdetections_script_plots_the_validation_precision(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "seaborn", Mock())  # It only sets the plot's style.
    monkeypatch.setattr("matplotlib.pyplot.plot", plot := Mock())
    log = next(trained.glob("*/vis_data/scalars.json"))
    checks = [line for line in json_lines(log.read_text()) if "precision@0.5" in line]
    options = ["--keys", "top1_mAP_50", "--eval-interval", checks[0]["step"], "--backend", "agg"]
    monkeypatch.setattr(sys, "argv", [])
    tool = STOCK_TOOLS / "analysis_tools/analyze_logs.py"
    script(tool, "plot_curve", log, *options, "--out", tmp_path / "curve.png")
    assert plot.call_args.args == (
        [x["step"] for x in checks],
        [x["precision@0.5"] for x in checks],
    )


def test_predict_gives_the_python_answers(run, trained, model, scene, tmp_path):
    command = ["predict", scene, *TEXTS, "--model", trained, "--exact", "--device", "cpu", "--json"]
    found = [{"box": [*x.box], "score": x.score} for x in model.ground(scene, TEXTS)]
    expected = [{"text": text, **x, "objects": [x]} for text, x in zip(TEXTS, found, strict=True)]
    assert json.loads(run(*command, "--out", tmp_path / "a.png").out) == expected
    assert (np.asarray(Image.open(tmp_path / "a.png")) == ANSWER).all(2).any()
    assert [len(x["others"]) for x in json.loads(run(*command, "--top-k", 3).out)] == [2, 2]
    assert [x["box"] for x in json.loads(run(*command, "--min-score", 1).out)] == [None, None]


def test_a_folder_is_answered_past_a_damaged_photo(run, trained, scene, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("a.png", "deep/a.PNG"):
        shutil.copy(scene, tmp_path / name)
    (tmp_path / "b.jpg").write_text("not a photo")
    (tmp_path / "notes.txt").touch()
    outcome = run(
        "predict", tmp_path, *TEXTS, "--model", trained, "--json", "--out", tmp_path / "out"
    )
    assert outcome.status == 1
    lines = json_lines(outcome.out)
    assert [line["image"] for line in lines] == [
        str(tmp_path / x) for x in ("a.png", "b.jpg", "deep/a.PNG")
    ]
    assert lines[0]["answers"] == lines[2]["answers"] != []
    assert "b.jpg" in lines[1]["error"]
    assert len(list(tmp_path.glob("out/**/*.jpg"))) == 2


def test_a_video_is_answered_frame_by_frame(run, trained, model, scenes, tmp_path):
    photos = sorted(scenes.parent.glob("photos/train*"))[:3]
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 5, (128, 128))
    for photo in photos:
        video.write(cv2.imread(str(photo)))
    video.release()
    lines = json_lines(
        run("predict", tmp_path / "v.avi", TEXTS[0], "--model", trained, "--json", "--exact").out
    )
    assert [line["frame"] for line in lines] == [0, 1, 2]
    for line, photo in zip(lines, photos, strict=True):
        assert line["answers"][0]["box"] == pytest.approx(
            model.ground(photo, TEXTS[0])[0].box, abs=0.01
        )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict absent.jpg cup --model {trained}", "absent.jpg does not exist"),
        ("predict {scene} ?! --model {trained}", "'?!' has no words"),
        ("predict {scene} shape --model absent", "absent does not exist"),
        ("predict {scene} shape --model {scene}", "not a checkpoint"),
        ("predict {scene} shape --model {trained} --out {scene}", "the input itself"),
        ("predict {scene} shape --model {trained} --out answer.txt", ".png or .jpg"),
        ("predict {scene} shape --model {trained} --plugin absent", "plug-in 'absent'"),
        ("test --model {trained} --split testA", "has train, val"),
        ("test --model {trained} --data absent.csv", "absent.csv"),
        ("test --model {trained} --candidates gt", "one stage"),
        ("test rccf_dla34_refcoco {trained} --data {scenes}", "do not fit this RCCF config"),
        ("test rccf_tiny_scenes", "CHECKPOINT"),
        ("train rccf_tiny_scene", "rccf_tiny_scenes"),
        ("train rccf_dla34_refcoco", "data/refer"),
    ],
)
def test_a_mistake_gives_one_message(
    run, trained, scene, scenes, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    words = [word.format(trained=trained, scene=scene, scenes=scenes) for word in command.split()]
    assert message in run(*words).refusal()


def test_the_benchmark_reports_every_stage(run, trained):
    figures = json.loads(run("benchmark", "--model", trained, "--runs", 2, "--json").out)
    times = {name: spread["median"] for name, spread in figures["ms"].items()}
    assert {"decode", "resize", "image_network", "text", "match"} < times.keys()
    assert figures["speedup"] == times["plain_reference"] / times["photo_to_box"]


def test_the_demo_reports_each_kind_and_draws(run, tmp_path):
    outcome = run("demo", "--work-dir", tmp_path, "--epochs", 1, "--scenes", 32)
    assert outcome.status == 0
    rows = json_lines((tmp_path / "answers.jsonl").read_text())
    lines = [line.split() for line in outcome.out.splitlines()[1:6]]
    assert [line[0] for line in lines] == ["attribute", "position", "ordinal", "relation", "all"]
    assert lines[-1][1] == f"{np.mean([row['iou'] >= 0.5 for row in rows]):.1%}"
    assert Image.open(tmp_path / "answers.png").width > 1000
