"""Running a config's training: one run, or a detector's and then its head's."""

import copy
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier
from mmengine.registry import RUNNERS
from torch import nn

from mmref.checkpoint.model_folder import MODEL_FOLDER, read_model
from mmref.checkpoint.remote import local_copy
from mmref.config.loading import set_epochs
from mmref.engine.runner import GroundingRunner
from mmref.engine.work_dir import holds_a_run

DETECTOR_FOLDER = "detector"


def train(config: Config) -> Path:
    """Train, and give the path of the model folder."""
    _run(config)
    return Path(config.work_dir, MODEL_FOLDER)


@RUNNERS.register_module()
class DetectorFirstRunner(GroundingRunner):
    """Lets MMDetection's own train tool run both parts of a config with `detector_training`."""

    def train(self) -> nn.Module:
        return _run(self.given_config)


def _run(config: Config) -> nn.Module:
    config = copy.deepcopy(config)
    if config.get("runner_type") in (None, DetectorFirstRunner.__name__):
        config.runner_type = GroundingRunner.__name__
    if config.get("detector_training") and not _is_past_the_detector(config):
        first = _detector_config(config)
        RUNNERS.build(first).train()
        barrier()  # Only the first process writes the folder.
        # Its head is new, though the folder holds one.
        config.merge_from_dict({"default_hooks.blend": None})
        config.init_model, config.load_from = str(Path(first.work_dir, MODEL_FOLDER)), None
    return RUNNERS.build(config).train()


def _is_past_the_detector(config: Config) -> bool:
    """The head's checkpoints hold the detector too."""
    if config.get("resume") and config.get("load_from"):
        description = read_model(local_copy(config.load_from)).description
        return (description.get("model") or {}).get("trains") != "detector"
    return holds_a_run(Path(config.work_dir))


def _detector_config(config: Config) -> Config:
    """`detector_training` says how this run differs from the head's. --epochs stretches both."""
    first = copy.deepcopy(config)
    first.schedule_epochs = first.val_cfg = first.val_dataloader = first.val_evaluator = None
    first.merge_from_dict(config.detector_training)
    first.model.trains = "detector"
    first.work_dir = str(Path(config.work_dir, DETECTOR_FOLDER))
    if config.get("schedule_epochs"):
        stretch = config.train_cfg.max_epochs / config.schedule_epochs
        set_epochs(first, max(1, round(first.train_cfg.max_epochs * stretch)))
    return first
