"""Refuses a `--cfg-options` key that nothing would read, which MMEngine adds without a word."""

import difflib
import inspect
from typing import Any

import mmdet.registry
import mmengine.registry
from mmengine.config import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmref.structures.geometry import Frame
from mmref.utils.errors import MMRefError

# Settings that the runner reads from the top of a config, beside its own arguments.
_RUN_SETTINGS = [
    "activation_checkpointing",
    "compile",
    "custom_imports",
    "detector_training",
    "device",
    "efficient_conv_bn_eval",
    "find_unused_parameters",
    "init_model",
    "model_wrapper_cfg",
    "schedule_epochs",
    "sync_bn",
]
# What reads the dicts that have no `type`.
_READERS: dict[str, Any] = {
    "frame": Frame,
    "randomness": Runner.set_randomness,
    **dict.fromkeys(("train_dataloader", "val_dataloader", "test_dataloader"), DataLoader),
}


def registered(name: object) -> list[Any]:
    """Whatever MMDetection and MMEngine have registered under `name`. Nothing is imported by it."""
    registries = [*vars(mmdet.registry).values(), *vars(mmengine.registry).values()]
    return [
        registry.module_dict[name]
        for registry in registries
        if isinstance(registry, mmengine.registry.Registry)
        and isinstance(name, str)
        and name in registry.module_dict
    ]


def _arguments(reader: Any) -> set[str] | None:
    """Names that a function takes, or a class and the bases that it passes the rest on to.

    None if the rest go somewhere else, as an EMA hook's go to the average that it builds.
    """
    names: set[str] = set()
    for function in (
        [vars(base)["__init__"] for base in reader.__mro__ if "__init__" in vars(base)]
        if inspect.isclass(reader)
        else [reader]
    ):
        parameters = inspect.signature(function).parameters
        names.update(parameters)
        if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            return names
    return None


def _accepted_keys(config: Config, name: str, node: dict) -> set[str] | None:
    """The keys that `node` may gain, or None if nothing here can tell."""
    if not name:
        return {*inspect.signature(Runner).parameters, *_RUN_SETTINGS}
    kind = node.get("type", config.get("data", {}).get("type") if name == "dataset" else None)
    readers = [_READERS[name]] if name in _READERS else registered(kind)
    taken = list(map(_arguments, readers))
    if not taken or None in taken:
        return None
    extra = {"optim_wrapper": ["paramwise_cfg", "constructor"]}.get(name, [])
    return {"type", "_delete_", *extra, *(key for names in taken for key in names or ())}


def check_override(config: Config, dotted: str) -> None:
    node: Any = config
    name = ""
    for key in dotted.split("."):
        if isinstance(node, list | tuple):
            if not key.isdecimal() or int(key) >= len(node):
                raise MMRefError(f"--cfg-options {dotted}: `{name}` is a list of {len(node)}.")
            node = node[int(key)]
        elif not isinstance(node, Config | dict):
            if node is None:
                return
            raise MMRefError(f"--cfg-options {dotted}: `{name}` is {node!r} and has no keys.")
        elif key in node:
            node = node[key]
        else:
            accepted = _accepted_keys(config, name, node)
            nearest = difflib.get_close_matches(key, [*map(str, node), *(accepted or ())], 1, 0.7)
            if key not in accepted if accepted else nearest:
                hint = f" Did you mean `{nearest[0]}`?" if nearest else ""
                raise MMRefError(f"--cfg-options {dotted}: nothing reads the key `{key}`.{hint}")
            return
        name = key
