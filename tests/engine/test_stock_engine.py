"""MMEngine's and MMDetection's own loops, hooks and schedulers, from a config alone."""

import os
import re

import pytest
import torch
from mmdet.registry import PARAM_SCHEDULERS, TRANSFORMS
from mmengine.optim import OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS as STOCK_SCHEDULERS

from mmref.checkpoint.checkpoints import list_checkpoints
from mmref.checkpoint.model_folder import read_model
from mmref.config.loading import find_config
from mmref.engine.optim.schedule import in_steps

from .parts import SMALL, Watcher, assert_same_weights, pipeline

BY_EPOCH = """
train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs={epochs})
default_hooks.update(checkpoint=dict(type="CheckpointHook", max_keep_ckpts=1, save_best="auto"))
"""
BY_ITER = """
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters={steps}, val_interval=4)
default_hooks.update(checkpoint=dict(
    type="CheckpointHook", by_epoch=False, interval=4, max_keep_ckpts=1, save_best="auto"
))
log_processor = dict(by_epoch=False)
"""
ENDLESS = "train_dataloader.update(sampler=dict(type='InfiniteSampler'))\n"
HALVING = "param_scheduler = [dict(type='StepLR', step_size=1, gamma=0.5)]\n"
GUARD = "default_hooks.update(blend=dict(type='BlendHook'))\n"
RATE = 3e-3


@pytest.mark.parametrize(
    ("loop", "last"),
    [(BY_EPOCH, "epoch_2"), (BY_ITER, "iter_8"), (BY_ITER + ENDLESS, "iter_8")],
    ids=["epochs", "iterations", "endless"],
)
def test_a_stock_loop_and_checkpoint_hook_train_validate_and_resume(train, tmp_path, loop, last):
    rest = HALVING + pipeline({"type": "Skip", "numbers": [3]})
    assert "precision@0.5" in train("run", extra=loop.format(epochs=1, steps=4) + rest).err
    assert train("run", "--resume", extra=loop.format(epochs=2, steps=8) + rest).status == 0
    assert Watcher.rates == pytest.approx([RATE / 2] * 4)
    (saved,) = list_checkpoints(tmp_path / "run")
    assert saved.stem == last
    assert torch.load(saved, weights_only=True)["mmref"]["model"]["type"] == "RCCF"
    assert read_model(next(tmp_path.glob("run/best_*precision*"))).build()
    (tmp_path / "run/model").rename(tmp_path / "model")
    assert_same_weights(tmp_path / "model", tmp_path / "run")


def test_our_loop_takes_an_endless_sampler_and_a_stock_hooks_own_folder(train, tmp_path):
    elsewhere = (
        f"default_hooks.update(checkpoint=dict(type='CheckpointHook', out_dir='{tmp_path}/x'))"
    )
    train("run", "--epochs", 1, extra=ENDLESS + elsewhere)
    assert train("run", "--epochs", 2, "--resume", extra=ENDLESS + elsewhere).status == 0
    assert len(Watcher.rates) == 4


def test_our_checkpoint_hook_stops_a_stock_loop_that_refuses_epochs(train):
    loop = "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=7)\n" + ENDLESS
    assert "max_epochs" in train("run", "--epochs", 2, extra=loop + HALVING).refusal()
    with pytest.raises(SystemExit, match="143"):
        train("run", extra=loop + HALVING, stop_at=5)
    assert train("run", "--resume", extra=loop + HALVING).status == 0
    assert len(Watcher.rates) == 2


def test_a_stock_loop_undoes_a_fine_tuning_that_harms(train, tmp_path):
    train("start", "--epochs", 1, "--cfg-options", "data.max_photos=2")
    ruin = "optim_wrapper = dict(optimizer=dict(lr=1.0))\nparam_scheduler = []\n"
    extra = BY_ITER.format(steps=4) + ENDLESS + GUARD + ruin
    assert "keeps its starting" in train("run", "--init", tmp_path / "start", extra=extra).err
    start, end = (read_model(tmp_path / x).weights for x in ("start", "run"))
    assert all(torch.equal(start[key], end[key]) for key in start if key.endswith("weight"))


def test_a_repeated_data_set_trains_and_is_cross_validated(train, scenes, tmp_path):
    train("start", "--epochs", 1, "--cfg-options", "data.max_photos=2")
    wrapped = """
train_dataloader["dataset"] = dict(
    _delete_=True, type="RepeatDataset", times=2,
    dataset=dict(_base_.train_dataloader.dataset, type="ExpressionDataset", path="{}"),
)"""
    extra = GUARD + wrapped.format(scenes)
    log = train("run", "--epochs", 1, "--init", tmp_path / "start", extra=extra).err
    assert "in cross-validation" in log
    assert len(Watcher.rates) == 8


def test_a_rate_that_was_lowered_on_a_plateau_stays_lowered_after_a_resume(train):
    extra = "train_cfg = dict(val_interval=1)\n"
    extra += "param_scheduler = [dict(type='ReduceOnPlateauLR', patience=0, {})]"
    assert "Choose from" in train("bad", "--epochs", 1, extra=extra.format("")).refusal()
    extra = extra.format("monitor='expressions', factor=0.5")
    with pytest.raises(SystemExit):
        train("run", "--epochs", 4, extra=extra, stop_at=10)
    assert Watcher.rates == pytest.approx([RATE] * 8 + [RATE / 2] * 2)
    train("run", "--epochs", 4, "--resume", extra=extra)
    assert Watcher.rates == pytest.approx([RATE / 2] * 2 + [RATE / 4] * 4)


ARGUMENTS = {
    "Exponential": {"gamma": 0.5},
    "MultiStep": {"milestones": [1, 3]},
    "Step": {"step_size": 2},
    "OneCycle": {"eta_max": 0.1, "pct_start": 0.5},
    "CosineRestart": {"periods": [2, 2], "restart_weights": [1, 0.5], "eta_min": 0},
}


def scheduled(config, steps):
    optimiser = OptimWrapper(torch.optim.SGD([torch.zeros(1)], lr=0.1, momentum=0.9))
    scheduler = PARAM_SCHEDULERS.build(config, default_args={"optimizer": optimiser})
    values = []
    for _ in range(steps):
        values.append(optimiser.param_groups[0][scheduler.param_name])
        scheduler.step()
    return values


def test_every_registered_scheduler_is_counted_in_steps():
    import mmdet.engine.schedulers  # noqa: F401

    names = {*PARAM_SCHEDULERS.module_dict, *STOCK_SCHEDULERS.module_dict}
    names = {name for name in names if name.endswith(("LR", "Momentum"))}
    assert len(names) > 20
    for name in names:
        kind = re.sub("(LR|Momentum)$", "", name)
        config = {"type": name, "end": 4, **ARGUMENTS.get(kind, {})}
        ours = scheduled(in_steps(config, 5, 1), 20)
        if kind in ("Exponential", "MultiStep", "Step", "CosineAnnealing", "CosineRestart"):
            assert ours[::5] == pytest.approx(scheduled(config, 4)), name
        elif kind != "ReduceOnPlateau":  # These count their last step as their end.
            assert ours == scheduled({**config, "end": 20, "by_epoch": False}, 20), name


@TRANSFORMS.register_module()
class NoteProcess:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, sample):
        os.makedirs(f"{self.folder}/{os.getpid()}", exist_ok=True)  # noqa: PTH103
        return sample


def test_persistent_workers_last_until_the_pipeline_is_switched(train, tmp_path):
    first, second = ({"type": "NoteProcess", "folder": f"{tmp_path}/{x}"} for x in "ab")
    extra = f"""
train_dataloader.update(num_workers=1, persistent_workers=True)
{pipeline(first)}
_frame = dict(type="FitPhoto", frame=dict(size=32))
_steps = [{second}, dict(type="LoadPhoto"), _frame, dict(type="PackExpressions")]
custom_hooks += [dict(type="PipelineSwitchHook", switch_epoch=2, switch_pipeline=_steps)]
"""
    assert train("run", "--epochs", 4, extra=extra).status == 0
    assert [len(list(tmp_path.glob(f"{x}/*"))) for x in "ab"] == [1, 1]
    assert train("plain", "--epochs", 4, extra=pipeline(first)).status == 0
    assert_same_weights(tmp_path / "plain", tmp_path / "run")


def test_mmdetections_runtime_and_hooks_keep_the_guards(run, scenes, tmp_path):
    """The config has none of our runtime: no runner, no hooks and no seed."""
    tiny = find_config("rccf_tiny_scenes")
    bases = f"['mmdet::_base_/default_runtime.py', '{tiny.parent}/../_base_/scenes.py']"
    base = tmp_path / "base.py"
    base.write_text(
        tiny.read_text().replace('["../_base_/runtime.py", "../_base_/scenes.py"]', bases)
    )
    hooks = """custom_hooks = [
    dict(type="Watcher"),
    dict(type="EMAHook", ema_type="ExpMomentumEMA", update_buffers=True, priority=49),
    dict(type="EarlyStoppingHook", monitor="expressions", rule="greater", patience=1),
    dict(type="NumClassCheckHook"),
    dict(type="CheckInvalidLossHook", interval=1),
]
train_cfg = dict(val_interval=1)
"""
    config = tmp_path / "config.py"
    small = SMALL.replace(str(tiny), str(base)).replace("default_hooks = dict(blend=None)", "")
    config.write_text(small + hooks)
    command = ["train", config, "--data", scenes, "--work-dir"]
    assert run(*command, tmp_path / "run").status == 0
    assert len(Watcher.rates) == 8
    assert_same_weights(tmp_path / "run/model", tmp_path / "run/epoch_2.pth")
    assert (
        "after fine-tuning"
        in run(*command, tmp_path / "tuned", "--init", tmp_path / "run", "--epochs", 3).err
    )
    drawing = ("--cfg-options", "default_hooks.visualization.draw=True")
    assert "--show-dir" in run(*command, tmp_path / "drawn", *drawing).refusal()
