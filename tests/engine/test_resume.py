"""Stopping a run in every way, and going on with it."""

import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

from mmref.checkpoint.checkpoints import list_checkpoints, read_checkpoint
from tests.processes import Job, command

from .parts import Watcher, assert_same_weights, write_config

EMA = "custom_hooks += [dict(type='EMAHook', momentum=0.2)]"
ACCUMULATING = "optim_wrapper = dict(accumulative_counts=3)"


@pytest.mark.parametrize(
    ("extra", "first_save"),
    [("", "epoch_1_step_1.pth"), (EMA, "epoch_1_step_1.pth"), (ACCUMULATING, "epoch_1_step_3.pth")],
    ids=["plain", "EMA", "accumulating"],
)
def test_a_run_stopped_and_moved_ends_with_the_same_weights(train, tmp_path, extra, first_save):
    assert train("straight", "--epochs", 6, extra=extra).status == 0
    for stop_at, name in ((5, first_save), (12, "epoch_3.pth")):
        with pytest.raises(SystemExit, match="143"):
            train("stopped", "--epochs", 6, "--resume", stop_at=stop_at, extra=extra)
        assert list_checkpoints(tmp_path / "stopped")[0].name == name
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    (tmp_path / "stopped").rename(tmp_path / "moved")
    workers = ("--cfg-options", "train_dataloader.num_workers=1")
    assert train("moved", "--epochs", 6, "--resume", *workers, extra=extra).status == 0
    assert len(Watcher.rates) == 12
    assert_same_weights(tmp_path / "straight", tmp_path / "moved")
    kept = [path.stem for path in list_checkpoints(tmp_path / "moved")]
    assert kept == ["epoch_6", "epoch_5", "epoch_4"]


def killed_while_writing(name, *arguments):
    """Dies when `name` is on the disk but not yet in its place."""
    flush = os.fsync

    def flush_or_die(handle):
        if name in Path(f"/proc/self/fd/{handle}").readlink().name:
            os.kill(os.getpid(), signal.SIGKILL)
        flush(handle)

    os.fsync = flush_or_die
    command(*arguments)


def wait_for(text, job):
    while text not in job.err and job.process.is_alive():
        time.sleep(0.005)


def test_a_run_killed_again_and_again_ends_with_the_same_weights(scenes, tmp_path):
    often = "default_hooks = dict(checkpoint=dict(by_epoch=False, interval=2, max_keep_ckpts=1))"
    config, work_dir = write_config(tmp_path, EMA, ACCUMULATING, often), tmp_path / "killed"
    arguments = ["train", config, "--data", scenes, "--epochs", 30, "--resume", "--work-dir"]
    straight, moments = Job(command, *arguments, tmp_path / "straight"), random.Random(0)
    for name in ("epoch_0_step_3.pth", "epoch_2.pth", None, None, None, "model.safetensors"):
        if name:
            job = Job(killed_while_writing, name, *arguments, work_dir)
        else:
            job = Job(command, *arguments, work_dir)
            wait_for("Resumed from", job)
            time.sleep(moments.uniform(0, 0.1))
            job.signal(signal.SIGKILL)
        job.wait(-signal.SIGKILL)
        assert not name or len(list(work_dir.glob(".partial-*"))) == 1
    assert "Skipping" not in Job(command, *arguments, work_dir).wait().err
    straight.wait()
    assert_same_weights(tmp_path / "straight", work_dir)
    assert not list(work_dir.glob(".partial-*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_job_saves_and_nobody_else_may_use_its_folder(
    train, scenes, tmp_path, number
):
    arguments = ["train", write_config(tmp_path), "--data", scenes, "--epochs", 9999, "--work-dir"]
    options = ["train_dataloader.num_workers=2", "default_hooks.logger.interval=1"]
    options += ["default_hooks.checkpoint.interval=9999"]
    job = Job(command, *arguments, tmp_path / "run", "--cfg-options", *options)
    try:
        wait_for("Epoch(train)", job)
        assert "in use by another" in train("run").refusal()
    finally:
        job.signal(number)
    assert "checkpoint saved" in job.wait(128 + number).err
    assert len(list_checkpoints(tmp_path / "run")) == 1


def test_a_damaged_checkpoint_is_skipped_unless_it_is_named(train, tmp_path):
    train("run", "--epochs", 2)
    shutil.move(tmp_path / "run/model", tmp_path / "expected")
    newest = tmp_path / "run/epoch_2.pth"
    newest.write_bytes(newest.read_bytes()[: newest.stat().st_size // 2])
    assert "epoch_2.pth is damaged" in train("run", "--epochs", 2, "--resume", newest).refusal()
    outcome = train("run", "--epochs", 2, "--resume")
    assert outcome.status == 0
    assert "epoch_2.pth is damaged" in outcome.err
    assert_same_weights(tmp_path / "expected", tmp_path / "run")


def test_a_full_disk_leaves_the_checkpoint_before(train, tmp_path, monkeypatch):
    keep_one = ("--cfg-options", "default_hooks.checkpoint.max_keep_ckpts=1")
    train("run", "--epochs", 1, *keep_one)

    def fill_disk(checkpoint, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_disk)
        message = train("run", "--epochs", 2, "--resume", *keep_one).refusal()
    assert "epoch_2.pth: No space" in message
    assert [path.name for path in list_checkpoints(tmp_path / "run")] == ["epoch_1.pth"]
    assert train("run", "--epochs", 2, "--resume").status == 0
    assert len(Watcher.rates) == 4


def test_a_finished_run_is_neither_overwritten_nor_trained_again(train, tmp_path):
    train("run", "--epochs", 1)
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    shutil.copytree(tmp_path / "run/model", tmp_path / "expected")
    assert "--resume" in train("run", "--epochs", 2).refusal()
    assert {path: path.read_bytes() for path in before} == before
    assert train("run", "--epochs", 1, "--resume").status == 0
    assert Watcher.rates == []
    assert_same_weights(tmp_path / "expected", tmp_path / "run")


def test_resuming_takes_neither_other_data_nor_another_runs_folder(train, tmp_path):
    for name in ("first", "second"):
        train(name, "--epochs", 1)
    fewer = ("--cfg-options", "data.max_photos=8")
    assert "other data" in train("first", "--resume", *fewer).refusal()
    assert "holds a run" in train("second", "--resume", tmp_path / "first/epoch_1.pth").refusal()
    assert [path.name for path in tmp_path.glob("*/*.pth")] == ["epoch_1.pth"] * 2


def test_epochs_rescale_the_schedule_and_a_resumed_run_takes_a_new_rate(train):
    extra = "param_scheduler = [dict(type='MultiStepLR', milestones=[60, 70])]\n"
    extra += "train_cfg = dict(max_epochs=80)"
    train("run", "--epochs", 2, "--cfg-options", "optim_wrapper.optimizer.lr=1e-2", extra=extra)
    assert Watcher.rates == pytest.approx([1e-2] * 6 + [1e-3, 1e-4])
    rate = ("--cfg-options", "optim_wrapper.optimizer.lr=2e-2")
    train("run", "--epochs", 4, "--resume", *rate, extra=extra)
    assert Watcher.rates == pytest.approx([2e-2] * 4 + [2e-3] * 2 + [2e-4] * 2)


def test_the_loss_scale_goes_on_from_where_it_was(train, tmp_path):
    scaled = "optim_wrapper = dict(type='ScaledOnTheCpu')"
    with pytest.raises(SystemExit):
        train("run", "--epochs", 2, stop_at=3, extra=scaled)
    train("run", "--epochs", 2, "--resume", extra=scaled)
    scaler = read_checkpoint(tmp_path / "run/epoch_2.pth")["optimizer"]["loss_scaler"]
    assert scaler["scale"] == 4 * 2**4
    assert train("run", "--epochs", 3, "--resume").status == 0


def test_a_seed_that_was_left_to_chance_is_kept(train, tmp_path):
    unseeded = ("--epochs", 2, "--cfg-options", "randomness.seed=None")
    train("run", *unseeded)
    train("again", *unseeded, "--resume", tmp_path / "run/epoch_1.pth")
    assert_same_weights(tmp_path / "run", tmp_path / "again")


def test_another_optimiser_and_a_dropped_ema_are_applied_and_reported(train, tmp_path):
    train("run", "--epochs", 1, extra=EMA)
    still = "optim_wrapper = dict(optimizer=dict(_delete_=True, type='RMSprop', lr=0.0))"
    log = train("run", "--epochs", 2, "--resume", extra=still).err
    assert "moments start afresh" in log
    assert "average is dropped" in log
    before, after = (read_checkpoint(tmp_path / f"run/epoch_{n}.pth") for n in (1, 2))
    assert after["state_dict"]["head.bias"] == before["ema_state_dict"]["module.head.bias"]
    assert after["state_dict"]["head.bias"] != before["state_dict"]["head.bias"]


def test_the_best_checkpoint_is_not_forgotten_at_a_resume(train, tmp_path):
    best = "default_hooks = dict(checkpoint=dict(save_best='expressions', rule='greater'))\n"
    best += "train_cfg = dict(val_interval=1)\nval_dataloader = dict(dataset=dict(max_photos={}))"
    for epochs, photos, name in ((1, 3, "epoch_1"), (2, 1, "epoch_1"), (3, 7, "epoch_3")):
        assert train("run", "--epochs", epochs, "--resume", extra=best.format(photos)).status == 0
        assert [x.stem for x in tmp_path.glob("run/best*")] == [f"best_expressions_{name}"]
