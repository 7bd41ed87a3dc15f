"""The head in examples/, used as docs/extending.md says."""

import json
from pathlib import Path

import pytest

import mmref
from mmref.testing import Contract

CONFIG = Path(__file__).parents[1] / "examples/side_tiny_scenes.py"


class TestSideHead(Contract):
    config_name = str(CONFIG)


def test_it_learns_and_exports(run, scenes, scene, tmp_path):
    options = ["--epochs", 25, "--cfg-options", "train_dataloader.batch_size=4"]
    options += ["default_hooks.checkpoint=None", "train_cfg.val_interval=25"]
    assert run("train", CONFIG, "--data", scenes, "--work-dir", tmp_path, *options).status == 0
    stored = ["--model", tmp_path, "--plugin", "side_head"]
    figures = json.loads(run("test", *stored, "--split", "train", "--json").out)
    assert figures["precision@0.5"] > 0.5  # By chance, a fifth.

    assert run("export", tmp_path / "export", *stored).status == 0
    models = (mmref.load(path, exact=True) for path in (tmp_path, tmp_path / "export"))
    ours, theirs = (model.ground(scene, "the leftmost shape")[0].box for model in models)
    assert ours == pytest.approx(theirs, abs=0.05)
