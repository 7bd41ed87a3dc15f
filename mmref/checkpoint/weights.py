"""Putting stored weights into a model. MMEngine only warns about ones that do not fit."""

from pathlib import Path

from mmengine.logging import print_log
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmref.utils.errors import MMRefError
from mmref.utils.words import Vocabulary

Weights = dict[str, Tensor]


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _with_defaults(model: nn.Module, weights: Weights) -> Weights:
    """For the tensors that a model has gained since it was stored."""
    return {**getattr(model, "default_weights", {}), **weights}


def load_exactly(model: nn.Module, weights: Weights, source: Path) -> None:
    wanted, weights = model.state_dict(), _with_defaults(model, weights)
    faults = {
        "missing": [key for key in wanted if key not in weights],
        "not in the model": [key for key in weights if key not in wanted],
        "of another shape": [
            f"{key} {list(weights[key].shape)} for {list(value.shape)}"
            for key, value in wanted.items()
            if key in weights and weights[key].shape != value.shape
        ],
    }
    if any(faults.values()):
        found = "; ".join(f"{fault}: {_some(keys)}" for fault, keys in faults.items() if keys)
        raise MMRefError(
            f"The weights in {source} do not fit this {type(model).__name__} config ({found}). "
            "Use the config that they were trained with, or fine-tune from them with --init."
        )
    model.load_state_dict(weights)


def require_fitting(model: nn.Module, weights: Weights, source: Path | str) -> Weights:
    """The weights that have a place in `model`. A grown embedding keeps its first rows."""
    wanted = model.state_dict()
    tables = {f"{name}.weight" for name, x in model.named_modules() if isinstance(x, nn.Embedding)}

    def fits(key: str, value: Tensor) -> bool:
        place = wanted[key][: len(value)] if key in tables else wanted[key]
        return place.shape == value.shape

    fitting = {key: value for key, value in weights.items() if key in wanted and fits(key, value)}
    if not fitting.keys() & dict(model.named_parameters()):
        raise MMRefError(
            f"None of the weights in {source} fit this {type(model).__name__} config; all would "
            f"be skipped ({_some(list(weights))}). Start from a model of the same kind."
        )
    return fitting


def start_from(model: BaseModule, weights: Weights, source: Path) -> bool:
    """Stored weights where they fit, its own start elsewhere. True if it answers as they did."""
    weights = _with_defaults(model, weights)
    if hasattr(model, "adopt"):  # It may hold the stored model as one of its parts.
        weights = model.adopt(weights, source)
    fitting = require_fitting(model, weights, source)
    for name, part in model.named_modules():
        if all(key in fitting for key, _ in part.named_parameters(prefix=name)):
            _forget_pretrained(part)
    model.init_weights()

    state = model.state_dict()
    for key, value in fitting.items():
        (state[key][: len(value)] if value.ndim else state[key]).copy_(value)
    for name, part in model.named_modules():
        if isinstance(part, nn.Embedding) and f"{name}.weight" in fitting:
            _start_new_rows(part, len(fitting[f"{name}.weight"]))
    print_log(f"{len(fitting)} of {len(state)} tensors start from {source}.", "current")
    for what, keys in (("Skipped, as they do not fit", weights), ("Started afresh", state)):
        if left := [key for key in keys if key not in fitting]:
            print_log(f"{what}: {', '.join(left)}", "current")
    new = [key for key, _ in model.named_parameters() if key in state and key not in fitting]
    return all(key.startswith(getattr(model, "silent_parts", ())) for key in new)


def _start_new_rows(table: nn.Embedding, known: int) -> None:
    """So that growing changes no answer: a new word starts as unknown, a new name as the mean."""
    rows = table.weight.data
    rows[known:] = rows[:known].mean(0) if table.padding_idx is None else rows[Vocabulary.UNKNOWN]


def _forget_pretrained(part: nn.Module) -> None:
    """Spare a download whose every weight is about to be replaced."""
    start = getattr(part, "init_cfg", None)
    if isinstance(start, dict) and start.get("type") == "Pretrained":
        vars(part)["init_cfg"] = None
    if getattr(part, "pretrained", None):
        vars(part)["pretrained"] = None
