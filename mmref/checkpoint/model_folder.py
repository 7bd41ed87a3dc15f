"""Trained models on disk: model folders, work directories and checkpoints."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from torch import Tensor, nn

import mmref.checkpoint.remote  # noqa: F401  # Some parts load weights as they are built.
from mmref.checkpoint.allow_list import allowed_config, allowed_data
from mmref.checkpoint.centernet import convert_centernet, is_centernet
from mmref.checkpoint.checkpoints import list_checkpoints, read_checkpoint
from mmref.checkpoint.description import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    check_description,
    locate,
    read_description,
    write_description,
)
from mmref.checkpoint.inheritance import inherit_learned
from mmref.checkpoint.memory_limit import MemoryLimit
from mmref.checkpoint.weights import load_exactly
from mmref.utils.building import building
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, staged
from mmref.utils.nested import Json, nested_dicts

MODEL_FOLDER = "model"


@dataclass
class StoredModel:
    source: Path
    weights: dict[str, Tensor]
    description: Json  # Not yet checked. Empty for weights that mmref did not save.

    @classmethod
    def from_checkpoint(cls, checkpoint: dict, source: Path) -> "StoredModel":
        weights = checkpoint["state_dict"]
        if "mmref" in checkpoint:
            return cls(source, weights, check_description(checkpoint["mmref"], source))
        if all(key.startswith("module.") for key in weights):  # Saved from inside a wrapper.
            weights = {key.removeprefix("module."): value for key, value in weights.items()}
        return cls(source, convert_centernet(weights) if is_centernet(weights) else weights, {})

    def build(self, config: dict | None = None) -> nn.Module:
        """The model, ready to answer: as it was saved, or as a model `config` describes it."""
        if config is not None:
            config = inherit_learned(config, self.description.get("model") or {})
        elif self.description.get("model"):
            config = allowed_config(self.description["model"])
        else:
            raise MMRefError(
                f"{self.source} holds weights but no model description. Give the config too: "
                "mmref test CONFIG CHECKPOINT."
            )
        has_towers = any(part.get("pretrained") for _, part in nested_dicts(config))
        with MemoryLimit(self.weights.values(), has_towers):
            model = build_model(config)
        load_exactly(model, self.weights, self.source)
        return model.eval()


def stored_config(description: dict, has_other_data: bool = False) -> Config:
    """A config that tests a stored model, by default on the data that it was trained with."""
    data = description.get("data") or {}
    if has_other_data or not data:  # How its own data was sampled or read does not carry over.
        data = {"type": "ExpressionDataset", "sets": data.get("sets"), "scheme": data.get("scheme")}
    config = Config(
        {
            "data": allowed_data(data),
            "test_dataloader": {"batch_size": 8, "dataset": {"split": None}},
            "test_evaluator": {"type": "GroundingMetric"},
        }
    )
    if "export" in description:  # Its model is not built, so only this mark on results matters.
        config.model = {"saw_test_photos": (description.get("model") or {}).get("saw_test_photos")}
    elif description.get("model"):
        config.model = allowed_config(description["model"])
    return config


def build_model(config: dict) -> Any:
    with DefaultScope.overwrite_default_scope("mmdet"), building("model"):
        return MODELS.build(ConfigDict(config))


def read_model(location: StrPath) -> StoredModel:
    """Read a model folder, a work directory or a checkpoint."""
    path = locate(location)
    if path.name == WEIGHTS_FILE and path.with_name(CONFIG_FILE).is_file():
        path = path.parent
    if path.is_file():
        return StoredModel.from_checkpoint(read_checkpoint(path), path)
    if (path / CONFIG_FILE).is_file() and "export" in read_description(path):
        raise MMRefError(f"{path} is an export, which only answers. Name the model it came from.")
    if (path / WEIGHTS_FILE).is_file() or (path / CONFIG_FILE).is_file():
        saved = {
            "mmref": read_description(path),
            **read_checkpoint(path / WEIGHTS_FILE),
        }
        return StoredModel.from_checkpoint(saved, path)
    checkpoints = list_checkpoints(path)
    if (path / MODEL_FOLDER).is_dir():
        if not (checkpoints and _is_newer(checkpoints[0], path / MODEL_FOLDER)):
            return read_model(path / MODEL_FOLDER)
        print_log(
            f"The run in {path} went on after its {MODEL_FOLDER}/ was written, so its newest "
            f"checkpoint, {checkpoints[0].name}, is used. --resume finishes it.",
            "current",
            logging.WARNING,
        )
    if checkpoints:
        return read_model(checkpoints[0])
    found = "holds no model" if path.is_dir() else "does not exist"
    raise MMRefError(f"{path} {found}. Name a model folder, a work directory or a checkpoint.")


def _is_newer(checkpoint: Path, model: Path) -> bool:
    """Not by the files' times, which copying changes."""
    description = read_description(model)
    if "last_checkpoint" in description:
        return checkpoint.name != description["last_checkpoint"]
    progress = read_checkpoint(checkpoint).get("meta", {})  # The first release wrote no name.
    return progress.get("iter") != progress.get("max_iters")


def finish_work_dir(work_dir: Path, description: Json, weights: dict[str, Tensor]) -> None:
    newest = next((path.name for path in list_checkpoints(work_dir)), None)
    write_model_folder(work_dir / MODEL_FOLDER, {**description, "last_checkpoint": newest}, weights)


def write_model_folder(path: Path, description: Json, weights: dict[str, Tensor]) -> None:
    with staged(path) as draft:
        draft.mkdir()
        write_description(draft, description)
        # safetensors takes neither channels-last tensors nor ones that share memory.
        plain = {key: value.cpu().contiguous().clone() for key, value in weights.items()}
        (draft / WEIGHTS_FILE).write_bytes(safetensors.torch.save(plain))
