import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mmdet
import pytest
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

import mmref
from mmref.engine.checkpoints import list_checkpoints
from mmref.engine.config import find_config
from mmref.engine.stored import read_model

ROOT = Path(__file__).parents[2]


@HOOKS.register_module()
class Watcher(Hook):
    """Notes each step's learning rate, and sends this process SIGTERM during one of them."""

    rates = []  # noqa: RUF012

    def __init__(self, stop_at=None):
        self.stop_at = stop_at
        self.rates.clear()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.rates.append(runner.optim_wrapper.get_lr()["lr"][0])
        if runner.iter + 1 == self.stop_at:
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def train(run, scenes, tmp_path):
    """Train four steps an epoch, with dropout and flips so that random state matters."""

    def command(work_dir, *arguments, stop_at=None, extra=""):
        config = tmp_path / "config.py"
        config.write_text(
            f"_base_ = [{str(find_config('rccf_tiny_scenes'))!r}]\n"
            "model = dict(text_encoder=dict(dropout=0.2))\n"
            "train_dataloader = dict(batch_size=4)\n"
            f"custom_hooks = [dict(type='Watcher', stop_at={stop_at})]\n{extra}"
        )
        return run("train", config, "--data", scenes, "--work-dir", tmp_path / work_dir, *arguments)

    return command


def assert_same_weights(first, second):
    torch.testing.assert_close(
        read_model(first).weights, read_model(second).weights, atol=0, rtol=0
    )


@pytest.mark.parametrize("extra", ["", "custom_hooks += [dict(type='EMAHook', momentum=0.2)]"])
def test_a_run_stopped_and_moved_ends_with_the_same_weights(train, tmp_path, extra):
    assert train("straight", "--epochs", 6, extra=extra).status == 0
    for stop_at, name in ((5, "epoch_1_step_1.pth"), (12, "epoch_3.pth")):
        with pytest.raises(SystemExit, match="143"):
            train("stopped", "--epochs", 6, "--resume", stop_at=stop_at, extra=extra)
        assert list_checkpoints(tmp_path / "stopped")[0].name == name
    (tmp_path / "stopped").rename(tmp_path / "moved")
    workers = ("--cfg-options", "train_dataloader.num_workers=1")
    assert train("moved", "--epochs", 6, "--resume", *workers, extra=extra).status == 0
    assert len(Watcher.rates) == 12
    assert_same_weights(tmp_path / "straight", tmp_path / "moved")
    assert [path.stem for path in list_checkpoints(tmp_path / "moved")] == [
        "epoch_6",
        "epoch_5",
        "epoch_4",
    ]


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


def test_a_signal_to_every_process_of_the_job_still_saves(scenes, tmp_path):
    command = [sys.executable, "-m", "mmref", "train", "rccf_tiny_scenes", "--data", scenes]
    command += ["--work-dir", tmp_path, "--threads", "1", "--cfg-options"]
    command += ["train_dataloader.num_workers=2", "train_dataloader.batch_size=2"]
    command += ["default_hooks.logger.interval=1", "default_hooks.checkpoint.interval=99"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        next(line for line in job.stderr if "Epoch(train)" in line)
        os.killpg(job.pid, signal.SIGTERM)
        assert "checkpoint saved" in job.communicate(timeout=60)[1]
    assert job.returncode == 143
    assert len(list_checkpoints(tmp_path)) == 1


def test_a_sample_of_the_training_data_does_not_limit_a_test_on_other_data(
    train, run, scenes, tmp_path
):
    train("run", "--epochs", 1, "--cfg-options", "data.max_photos=2")
    for data, photos in (((), 2), (("--data", scenes), 7)):
        run("test", "--model", tmp_path / "run", "--out", tmp_path / "out.jsonl", *data)
        rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
        assert len({row["image"] for row in rows}) == photos


def test_a_frozen_tower_trained_from_scratch_stays_the_models_own(run, scenes, tmp_path):
    options = ["rerank_realtime_refcoco", "--data", scenes, "--epochs", 1]
    options += ["--cfg-options", "model.frame.size=64", "--work-dir"]
    assert run("train", *options, tmp_path / "first", "--from-scratch").status == 0
    assert run("train", *options, tmp_path / "second", "--init", tmp_path / "first").status == 0
    key = "stage.backbone.network.conv1.weight"
    assert torch.equal(*(read_model(tmp_path / name).weights[key] for name in ("first", "second")))


def test_epochs_rescale_the_schedule_and_a_resumed_run_takes_a_new_rate(train):
    extra = "param_scheduler = [dict(type='MultiStepLR', milestones=[60, 70])]\n"
    extra += "train_cfg = dict(max_epochs=80)"
    train("run", "--epochs", 2, "--cfg-options", "optim_wrapper.optimizer.lr=1e-2", extra=extra)
    assert Watcher.rates == pytest.approx([1e-2] * 6 + [1e-3, 1e-4])
    rate = ("--cfg-options", "optim_wrapper.optimizer.lr=2e-2")
    train("run", "--epochs", 4, "--resume", *rate, extra=extra)
    assert Watcher.rates == pytest.approx([2e-2] * 4 + [2e-3] * 2 + [2e-4] * 2)


def test_a_loss_that_is_not_finite_names_the_photos(train, tmp_path):
    message = train("run", "--cfg-options", "optim_wrapper.optimizer.lr=1e30").refusal()
    assert message.count("train_000") == 4
    assert list_checkpoints(tmp_path / "run") == []


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_dataloader.batchsize=2", "Did you mean `batch_size`"),
        ("model.head.fusoin=maximum", "Did you mean `fusion`"),
        ("optim_wraper.optimizer.lr=1", "Did you mean `optim_wrapper`"),
        ("model.head.fusion=sum", "average, maximum, concatenation"),
        ("model.frame.size=100", "multiple of 64"),
        ("train_dataloader.batch_size=0", "data loader does not build"),
        ("optim_wrapper.optimizer.type=Adamw", "optimiser does not build"),
        ("model.frame", "KEY=VALUE"),
    ],
)
def test_a_wrong_option_is_an_error(train, option, message):
    assert message in train("run", "--cfg-options", option).refusal()


def test_fine_tuning_keeps_known_words_and_adds_the_rest(run, trained, scene, tmp_path):
    table = tmp_path / "mugs.csv"
    table.write_text(f"image,text,x1,y1,x2,y2\n{scene},the crimson mug,5,5,40,40\n")
    options = ["--cfg-options", "optim_wrapper.optimizer.lr=0", "model.head.hidden_channels=8"]
    arguments = ["--data", table, "--init", trained, "--epochs", 1, "--work-dir", tmp_path / "run"]
    outcome = run("train", "rccf_tiny_scenes", *arguments, *options, "model.frame.size=256")
    assert outcome.status == 0
    assert "Skipped, as they do not fit: head.offset.0.bias" in outcome.err
    old, new = read_model(trained), read_model(tmp_path / "run")
    words = [x.description["model"]["text_encoder"]["vocabulary"] for x in (old, new)]
    assert words[1] == [*words[0], "crimson", "mug"]
    key = "text_encoder.embedding.weight"
    assert torch.equal(new.weights[key][:-2], old.weights[key])


def test_mixed_precision_on_a_cpu(train, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.engine.mixed_precision.has_fast_bfloat16", lambda device: True)
    for name, flags in (("fp32", ()), ("bf16", ("--amp",))):
        assert train(name, "--epochs", 1, "--device", "cpu", *flags).status == 0
    exact, mixed = (read_model(tmp_path / x).weights["head.bias"] for x in ("fp32", "bf16"))
    assert mixed.dtype == torch.float32
    assert 0 < abs(exact - mixed) < 0.01


def launch(*command, **environment):
    environment = {**os.environ, "PYTHON": sys.executable, "OMP_NUM_THREADS": "1", **environment}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_mmdetections_own_scripts_run_our_config(scene, tmp_path):
    tools, config = Path(mmdet.__file__).parent / ".mim/tools", find_config("rccf_tiny_scenes")
    options = ["--work-dir", tmp_path, "--cfg-options", "data.train=8", "data.val=2"]
    launch(sys.executable, tools / "train.py", config, *options, "train_cfg.max_epochs=2")
    assert mmref.load(tmp_path).ground(scene, "the circle")[0].box
    # The test script imports mmcv's operators before it reads a config, so the plug-in goes first.
    script = (
        f"import mmref.plugin, runpy; runpy.run_path({str(tools / 'test.py')!r}, None, '__main__')"
    )
    log = launch(sys.executable, "-c", script, config, tmp_path / "epoch_2.pth", *options)
    assert "precision@0.5" in log


def test_two_processes_train_and_score_as_one_does(run, scenes, tmp_path, free_port):
    data = ["--data", scenes, "--device", "cpu"]
    training = [*data, "--epochs", 8, "--work-dir", tmp_path]
    launch(ROOT / "tools/dist_train.sh", "rccf_tiny_scenes", 2, *training, PORT=free_port())
    testing = [ROOT / "tools/dist_test.sh", "rccf_tiny_scenes", tmp_path, 2, *data, "--json"]
    shared = json.loads(launch(*testing, PORT=free_port()))
    alone = json.loads(run("test", "--model", tmp_path, *data, "--json").out)
    assert shared["expressions"] == alone["expressions"]
    assert shared["mean_iou"] == pytest.approx(alone["mean_iou"], abs=1e-4)


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return str(server.getsockname()[1])

    return find
