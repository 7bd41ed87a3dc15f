"""Running a config's training."""

from pathlib import Path

from mmdet.registry import RUNNERS
from mmengine.config import Config

from mmref.engine.stored import MODEL_FOLDER


def train(config: Config) -> Path:
    """Train, and give the path of the model folder."""
    config.runner_type = config.get("runner_type", "GroundingRunner")
    RUNNERS.build(config).train()
    return Path(config.work_dir, MODEL_FOLDER)
