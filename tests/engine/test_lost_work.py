"""A run that fails or is interrupted loses nothing, and hides nothing."""

import json
import shutil
from pathlib import Path

import pytest
from mmengine.dataset import DefaultSampler

from mmref.checkpoint.checkpoints import list_checkpoints
from mmref.checkpoint.model_folder import read_model
from tests.processes import launch

from .parts import assert_same_weights, write_config

SELDOM = "default_hooks.update(checkpoint=dict(interval=50))\ntrain_cfg = dict(val_interval=1)\n"
EMA = "custom_hooks += [dict(type='EMAHook', momentum=0.2)]\n"


@pytest.fixture
def table(scenes, tmp_path):
    return shutil.copytree(scenes.parent, tmp_path / "scenes") / scenes.name


def cut_short(photo):
    whole = photo.read_bytes()
    photo.write_bytes(whole[: len(whole) // 2])
    return lambda: photo.write_bytes(whole)


def late_photo(table):
    """The last of the first epoch, by the sampler's own order."""
    return table.parent / f"photos/train_{list(DefaultSampler(range(16), seed=0))[-1]:05}.png"


@pytest.mark.parametrize("split", ["train", "val"])
def test_the_steps_before_a_photo_that_is_cut_short_are_saved(run, table, tmp_path, split):
    command = ["train", write_config(tmp_path, SELDOM, EMA), "--data", table, "--epochs", 2]
    assert run(*command, "--work-dir", tmp_path / "straight").status == 0
    photo = late_photo(table) if split == "train" else table.parent / "photos/val_00003.png"
    mend = cut_short(photo)
    assert photo.name in run(*command, "--work-dir", tmp_path / "run").refusal()
    (saved,) = list_checkpoints(tmp_path / "run")
    assert saved.name == {"train": "epoch_0_step_3.pth", "val": "epoch_1.pth"}[split]
    mend()
    assert run(*command, "--work-dir", tmp_path / "run", "--resume").status == 0
    assert_same_weights(tmp_path / "straight", tmp_path / "run")


def test_they_are_saved_when_another_process_meets_it(table, tmp_path):
    cut_short(late_photo(table))
    arguments = ["--data", table, "--work-dir", tmp_path / "run"]
    jobs = launch(2, "train", write_config(tmp_path, SELDOM), *arguments, status=1)
    assert late_photo(table).name in jobs[1].err
    assert [x.name for x in list_checkpoints(tmp_path / "run")] == ["epoch_0_step_1.pth"]


@pytest.mark.parametrize("names_its_checkpoint", [True, False])
def test_a_work_directory_gives_its_newest_weights(train, tmp_path, names_its_checkpoint):
    train("run", "--epochs", 1)
    if not names_its_checkpoint:
        path = tmp_path / "run/model/config.json"
        description = json.loads(path.read_text())
        del description["last_checkpoint"]
        path.write_text(json.dumps(description))
    assert read_model(tmp_path / "run").source.name == "model"
    with pytest.raises(SystemExit, match="143"):
        train("run", "--epochs", 3, "--resume", stop_at=6)
    assert read_model(tmp_path / "run").source.name == "epoch_1_step_2.pth"
    train("run", "--epochs", 3, "--resume")
    assert read_model(tmp_path / "run").source.name == "model"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is full.")
def test_a_full_disk_at_the_start_gives_one_message(train, monkeypatch):
    def write_to_the_full_disk(*arguments):
        Path("/dev/full").write_text("x")

    monkeypatch.setattr("logging.raiseExceptions", True)
    monkeypatch.setattr("logging.FileHandler.flush", write_to_the_full_disk)
    monkeypatch.setattr("mmengine.config.Config.dump", write_to_the_full_disk)
    assert "No space left" in train("run").refusal()
