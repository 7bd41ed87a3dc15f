"""Parts that a user might add to a config, and a config that trains in an instant."""

import io
import os
import pickle
import signal
from pathlib import Path

import torch
from mmdet.registry import HOOKS, OPTIM_WRAPPERS, TRANSFORMS
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper, OptimWrapper

from mmref.checkpoint.model_folder import read_model
from mmref.config.loading import find_config

SMALL = f"""
_base_ = [{str(find_config("rccf_tiny_scenes"))!r}]
custom_imports = dict(imports=["mmref.plugin", "tests.engine.parts"])
model = dict(
    frame=dict(size=32),
    backbone=dict(stem_channels=4, channels=[8, 8]),
    neck=dict(widths=[8, 8], levels=1),
    text_encoder=dict(embedding_channels=8, word_channels=8, hidden_channels=4, dropout=0.2),
    head=dict(hidden_channels=8),
)
train_dataloader = dict(batch_size=4)
custom_hooks = []
default_hooks = dict(blend=None)
"""


def write_config(folder, *lines):
    """On the 16 training scenes: four steps an epoch, with dropout and flips, so seeds matter."""
    path = folder / "small.py"
    path.write_text("\n".join([SMALL, *lines, ""]))
    return path


def pipeline(first_step, loader="train"):
    steps = [first_step, *({"type": x} for x in ("LoadPhoto", "FitPhoto", "PackExpressions"))]
    return f"{loader}_dataloader['dataset'] = dict(pipeline={steps})"


def assert_same_weights(first, second, atol=0):
    first, second = (read_model(path).weights for path in (first, second))
    torch.testing.assert_close(first, second, atol=atol, rtol=0)


@HOOKS.register_module()
class Watcher(Hook):
    """Notes each step's learning rate, and sends this process a signal during one of them."""

    rates = []  # noqa: RUF012

    def __init__(self, stop_at=None, number=signal.SIGTERM):
        self.stop_at, self.number = stop_at, number
        self.rates.clear()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.rates.append(runner.optim_wrapper.get_lr()["lr"][0])
        if runner.iter + 1 == self.stop_at:
            os.kill(os.getpid(), self.number)


@HOOKS.register_module()
class FixedStatistics(Hook):
    """BatchNorm ties a photo's gradient to the others in its batch, unless it is held still."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        runner.model.eval()


@TRANSFORMS.register_module()
class Skip:
    def __init__(self, numbers):
        self.numbers = numbers

    def __call__(self, sample):
        number = int(Path(sample["record"].image).stem.rpartition("_")[2])
        return None if number in self.numbers else sample


@HOOKS.register_module()
class Spoiler(Hook):
    """Makes the loss not a number, on the process that has `photo`."""

    def __init__(self, photo):
        self.photo = photo

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if any(self.photo in sample.img_path for sample in data_batch["data_samples"]):
            runner.bare_model.pixel_mean.fill_(torch.nan)


@OPTIM_WRAPPERS.register_module()
class ScaledOnTheCpu(AmpOptimWrapper):
    """MMEngine's wrapper for GPUs, around a loss scale that doubles every other step."""

    optim_context = OptimWrapper.optim_context

    def __init__(self, **options):
        OptimWrapper.__init__(self, **options)
        self.loss_scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=2)
        self._scale_update_param = None


@TRANSFORMS.register_module()
class Faulty:
    def __call__(self, sample):
        raise ZeroDivisionError("a bug in a step")


@TRANSFORMS.register_module()
class SignalTheJob:
    def __call__(self, sample):
        os.killpg(0, signal.SIGTERM)
        return sample


def reads_legacy_files():
    """Whether this torch still reads the format from before 1.6 as weights only."""
    file = io.BytesIO()
    torch.save({}, file, _use_new_zipfile_serialization=False)
    try:
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True) == {}
    except pickle.UnpicklingError:
        return False
