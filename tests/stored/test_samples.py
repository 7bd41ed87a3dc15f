import json
import shutil

import numpy as np
import pytest
import torch

from mmref.checkpoint.model_folder import read_model

from .samples import NEWEST, ROOT, TABLE, answers, training

SAMPLES = sorted(ROOT.glob("v[0-9]/*/"))
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda x: f"{x.parent.name}/{x.name}")


def test_the_current_format_has_samples():
    assert {NEWEST / name for name in ("rccf", "mutatt", "rerank", "owlvit", "realtime")} <= set(
        SAMPLES
    )


@each_sample
@pytest.mark.parametrize("part", ["model", "checkpoint.pth", "export"])
def test_it_gives_the_answers_that_were_recorded(sample, part):
    recorded = json.loads((sample / "answers.json").read_text())
    expected = recorded["model" if part == "export" else part]
    assert np.array(answers(sample / part)) == pytest.approx(np.array(expected), abs=0.01)


@each_sample
def test_the_checkpoint_resumes_to_the_model(run, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copy(sample / "checkpoint.pth", tmp_path / "epoch_59.pth")
    outcome = run(*training(sample.name, tmp_path), "--resume")
    assert "at step 59" in outcome.err
    assert "afresh" not in outcome.err
    ours, theirs = (read_model(folder / "model").weights for folder in (tmp_path, sample))
    # Another processor rounds otherwise, but lost moments would move most weights by 0.02.
    gaps = torch.cat([(ours[key].float() - x.float()).abs().flatten() for key, x in theirs.items()])
    assert gaps.mean() < 1e-3


@each_sample
def test_results_keep_their_fields_and_values(run, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = [
        "--split",
        "train",
        "--exact",
        "--device",
        "cpu",
        "--out",
        tmp_path / "results.jsonl",
    ]
    assert run("test", "--model", sample / "model", *options).status == 0
    ours, theirs = ((x / "results.jsonl").read_text().splitlines() for x in (tmp_path, sample))
    for row, recorded in zip(map(json.loads, ours), map(json.loads, theirs), strict=True):
        assert row["image"].endswith(recorded.pop("image"))
        for field, value in recorded.items():
            assert row[field] == pytest.approx(value, abs=0.01)


def test_the_detections_file_gives_two_of_the_three_photos_their_objects(run):
    options = ["--split", "train", "--json", "--candidates", ROOT / "data/detections.json"]
    figures = json.loads(
        run("test", "--model", ROOT / "v1/mutatt/model", "--data", TABLE, *options).out
    )
    assert (figures["expressions"], figures["mean_iou"]) == (6, pytest.approx(4 / 6))
