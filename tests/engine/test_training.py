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
    log = launch(sys.executable, tools / "test.py", config, tmp_path / "epoch_2.pth", *options)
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
