"""The models in examples/, used as docs/extending.md says."""

import json
from pathlib import Path

import pytest
import torch

import mmref
from mmref.checkpoint.model_folder import build_model
from mmref.config.loading import load_config
from mmref.testing import Contract, check_shapes
from tests.serve.conftest import running

SIDE, REGRESSION = (
    Path(__file__).parents[1] / f"examples/{name}_tiny_scenes.py" for name in ("side", "regression")
)


class TestSideHead(Contract):
    config_name = str(SIDE)


class TestBoxRegressor(Contract):
    config_name = str(REGRESSION)


def training(config, scenes, work_dir, epochs):
    options = ["--epochs", epochs, "--cfg-options", "train_dataloader.batch_size=4"]
    options += [f"default_hooks.checkpoint.interval={epochs - 1}"]
    options += [f"train_cfg.val_interval={epochs}"]
    return ["train", config, "--data", scenes, "--work-dir", work_dir, *options]


def test_the_side_head_learns(run, scenes, tmp_path):
    assert run(*training(SIDE, scenes, tmp_path, 25)).status == 0
    stored = ["--model", tmp_path, "--plugin", "side_head"]
    figures = json.loads(run("test", *stored, "--split", "train", "--json").out)
    assert figures["precision@0.5"] > 0.5  # By chance, a fifth.


def test_the_box_regressor_learns_resumes_draws_and_serves(run, scenes, scene, tmp_path):
    command = [*training(REGRESSION, scenes, tmp_path, 150), "data.max_photos=2"]
    assert run(*command).status == 0
    (tmp_path / "epoch_150.pth").unlink()
    resumed = run(*command, "--resume")
    assert resumed.status == 0 and "afresh" not in resumed.err
    stored = ["--model", tmp_path, "--plugin", "regression_head"]
    figures = json.loads(run("test", *stored, "--split", "train", "--json").out)
    assert figures["precision@0.5"] > 0.4  # Without reading the text, about a fifth.

    options = ["--top-k", 3, "--json", "--out", tmp_path / "answer.png"]
    (answer,) = json.loads(run("predict", scene, "the leftmost shape", *stored, *options).out)
    assert answer["box"] and 0 < answer["score"] < 1 and answer["others"] == []
    assert (tmp_path / "answer.png").exists()
    with running(mmref.load(tmp_path)) as client:
        question = {"text": "the leftmost shape", "heat": True}
        (served,) = client.post(
            "/ground", files={"photo": scene.read_bytes()}, data=question
        ).json()
    assert (served["box"], served["heat"]) == (pytest.approx(answer["box"], abs=0.1), None)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("encode_photos", {"cells": torch.zeros(1)}, "`encode_photos` must give a list"),
        ("encode_texts", {"words": torch.zeros(1, 5)}, r"'words' from `encode_texts`.*\(3, any\)"),
        ("regress", (torch.zeros(3, 4), torch.zeros(3)), r"\(3, K, 4\), not \(3, 4\)"),
        ("explain", {"attention": torch.zeros(3)}, "`explain` gives 'attention'"),
    ],
)
def test_the_suite_names_the_step_that_is_wrong(method, result, message):
    model = build_model(load_config(str(REGRESSION)).model).eval()
    setattr(model, method, lambda *inputs: result)
    with pytest.raises(AssertionError, match=message):
        check_shapes(model)
