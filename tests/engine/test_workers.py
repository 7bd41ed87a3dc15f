"""Loader workers get a job's signals too, and must neither spoil the last save nor linger."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from mmref.checkpoint.checkpoints import list_checkpoints
from tests.processes import Job, command

from .parts import pipeline, write_config


def signalled_as_a_worker_starts(number, *arguments):
    """Just after torch has set its own handlers there, and before `worker_init_fn` runs."""
    handling = torch.utils.data._utils.signal_handling
    set_handlers = handling._set_worker_signal_handlers

    def set_and_signal():
        set_handlers()
        os.killpg(0, number)

    handling._set_worker_signal_handlers = set_and_signal
    command(*arguments)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    ("loader", "saved"), [("train", "epoch_0_step_1.pth"), ("val", "epoch_1.pth")]
)
def test_a_signal_while_workers_start_saves(scenes, tmp_path, number, loader, saved):
    options = [f"{loader}_dataloader.num_workers=2", "train_cfg.val_interval=1"]
    arguments = ["train", write_config(tmp_path), "--data", scenes, "--work-dir", tmp_path / "run"]
    job = Job(signalled_as_a_worker_starts, number, *arguments, "--cfg-options", *options)
    assert "checkpoint saved" in job.wait(128 + number).err
    assert [path.name for path in list_checkpoints(tmp_path / "run")] == [saved]


def test_a_signal_during_validation_saves_what_was_trained(scenes, tmp_path):
    config = write_config(
        tmp_path,
        "val_dataloader = dict(num_workers=1, persistent_workers=True)",
        pipeline({"type": "SignalTheJob"}, "val"),
        "train_cfg = dict(val_interval=1)",
        "default_hooks = dict(checkpoint=dict(interval=9999))",
    )
    job = Job(command, "train", config, "--data", scenes, "--work-dir", tmp_path / "run")
    assert "checkpoint saved" in job.wait(143).err
    assert [path.name for path in list_checkpoints(tmp_path / "run")] == ["epoch_1_step_1.pth"]


def test_a_bug_in_a_worker_ends_the_program(scenes, tmp_path):
    config = write_config(
        tmp_path, "train_dataloader['num_workers'] = 1", pipeline({"type": "Faulty"})
    )
    arguments = [config, "--data", scenes, "--work-dir", tmp_path / "run"]
    # A program of its own, since only there does the traceback live until Python exits.
    ended = subprocess.run(
        [sys.executable, "tools/train.py", *arguments], capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 1
    assert "a bug in a step" in ended.stderr
