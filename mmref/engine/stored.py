"""Trained models on disk: model folders, work directories and checkpoints."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from mmref.core import folder
from mmref.core.errors import MMRefError
from mmref.core.files import StrPath, staged
from mmref.engine.budget import TensorBudget
from mmref.engine.centernet import convert_centernet, is_centernet
from mmref.engine.checkpoints import list_checkpoints, read_checkpoint
from mmref.engine.config import building
from mmref.engine.learned import inherit_learned
from mmref.engine.remote import safe_loader
from mmref.engine.vetting import vetted
from mmref.engine.weights import load_exactly

MODEL_FOLDER = "model"


@dataclass
class StoredModel:
    source: Path
    weights: dict[str, Tensor]
    description: folder.Json  # Not yet vetted. Empty for weights that mmref did not save.

    @classmethod
    def from_checkpoint(cls, checkpoint: dict, source: Path) -> "StoredModel":
        weights = checkpoint["state_dict"]
        if "mmref" in checkpoint:
            return cls(source, weights, folder.check_description(checkpoint["mmref"], source))
        if all(key.startswith("module.") for key in weights):  # Saved from inside a wrapper.
            weights = {key.removeprefix("module."): value for key, value in weights.items()}
        return cls(source, convert_centernet(weights) if is_centernet(weights) else weights, {})

    def build(self, config: dict | None = None) -> nn.Module:
        """The model, ready to answer: as it was saved, or as a model `config` describes it."""
        if config is not None:
            config = inherit_learned(config, self.description.get("model") or {})
        elif self.description.get("model"):
            config = vetted(self.description["model"])
        else:
            raise MMRefError(
                f"{self.source} holds weights but no model description. Give the config too: "
                "mmref test CONFIG CHECKPOINT."
            )
        has_towers = any(part.get("pretrained") for _, part in folder.nested_dicts(config))
        with TensorBudget(self.weights.values(), has_towers):
            model = build_model(config)
        load_exactly(model, self.weights, self.source)
        return model.eval()


def build_model(config: dict) -> Any:
    with DefaultScope.overwrite_default_scope("mmdet"), building("model"), safe_loader():
        return MODELS.build(ConfigDict(config))


def read_model(location: StrPath) -> StoredModel:
    """Read a model folder, a work directory or a checkpoint."""
    path = folder.locate(location)
    if path.name == folder.WEIGHTS_FILE and path.with_name(folder.CONFIG_FILE).is_file():
        path = path.parent
    if path.is_file():
        return StoredModel.from_checkpoint(read_checkpoint(path), path)
    if (path / folder.CONFIG_FILE).is_file() and "export" in folder.read_description(path):
        raise MMRefError(f"{path} is an export, which only answers. Name the model it came from.")
    if (path / folder.WEIGHTS_FILE).is_file() or (path / folder.CONFIG_FILE).is_file():
        saved = {
            "mmref": folder.read_description(path),
            **read_checkpoint(path / folder.WEIGHTS_FILE),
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
    description = folder.read_description(model)
    if "last_checkpoint" in description:
        return checkpoint.name != description["last_checkpoint"]
    progress = read_checkpoint(checkpoint).get("meta", {})  # The first release wrote no name.
    return progress.get("iter") != progress.get("max_iters")


def finish_work_dir(work_dir: Path, description: folder.Json, weights: dict[str, Tensor]) -> None:
    newest = next((path.name for path in list_checkpoints(work_dir)), None)
    write_model_folder(work_dir / MODEL_FOLDER, {**description, "last_checkpoint": newest}, weights)


def write_model_folder(path: Path, description: folder.Json, weights: dict[str, Tensor]) -> None:
    with staged(path) as draft:
        draft.mkdir()
        folder.write_description(draft, description)
        # safetensors takes neither channels-last tensors nor ones that share memory.
        plain = {key: value.cpu().contiguous().clone() for key, value in weights.items()}
        (draft / folder.WEIGHTS_FILE).write_bytes(safetensors.torch.save(plain))
