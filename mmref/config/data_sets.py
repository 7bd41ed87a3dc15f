"""Keeps the loaders' data sets in line with what a config states once: `data` and `model.frame`.

The bundled configs' data sets are complete, for stock tools, so they hold copies of `data`.
`loader_data` says what those copies are, which tells them from values that a loader sets itself.
"""

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from mmref.utils.errors import MMRefError
from mmref.utils.nested import nested_dicts

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_FRAMED_STEPS = ("FitPhoto", "PlaceLayout", "ShiftAndScale", "PackExpressions")
_SCENES = "SceneDataset"


def data_sets(dataset: dict) -> Iterator[dict]:
    """The data sets within any wrappers."""
    if "datasets" in dataset or "dataset" in dataset:
        for part in dataset.get("datasets") or [dataset["dataset"]]:
            yield from data_sets(part)
    else:
        yield dataset


def all_data_sets(config: Config) -> Iterator[dict]:
    for loader in filter(None, map(config.get, LOADERS)):
        yield from data_sets(loader["dataset"])


def with_frames(steps: Any, frame: dict | None) -> Any:
    """A copy of a pipeline's config, in which each step that needs a frame has one."""
    if isinstance(steps, list | tuple):
        return type(steps)(with_frames(step, frame) for step in steps)
    if not (isinstance(steps, dict) and frame):
        return steps
    needed = {"frame": dict(frame)} if steps.get("type") in _FRAMED_STEPS else {}
    return needed | {key: with_frames(value, frame) for key, value in steps.items()}


def complete_loaders(config: Config) -> None:
    """Apply `data` and `model.frame` to every data set. A loader's own values are kept."""
    data, copies = dict(config.get("data") or {}), config.get("loader_data") or {}
    frame = (config.get("model") or {}).get("frame")
    for dataset in all_data_sets(config):
        own = {key: x for key, x in dataset.items() if key not in copies or copies[key] != x}
        # Scenes and annotation files have no settings in common.
        if "type" not in own or (own["type"] == _SCENES) == (data.get("type") == _SCENES):
            own = data | own
        if frame and "frame" in own:
            own["frame"] = dict(frame)
        dataset.clear()
        dataset.update(ConfigDict(with_frames(own, frame)))
    if data:
        config.loader_data = data
        _check_wrappers(config)


def _check_wrappers(config: Config) -> None:
    for _, part in nested_dicts([config.get(name) for name in LOADERS]):
        if part.get("type") == "MultiImageMixDataset":
            raise MMRefError(
                "MultiImageMixDataset mixes photos, so an expression could fit several objects. "
                "Remove it."
            )
        # Each part has its own categories. Only a detector needs the same numbers for them all.
        if part.get("type") == "ConcatDataset" and not config.get("detector_training"):
            part.setdefault("ignore_keys", ["classes"])


def training_data(config: Config) -> dict | None:
    """`data`, with what the completed training loader sets for itself."""
    if not (config.get("data") and config.get("train_dataloader")):
        return config.get("data")
    parts = list(data_sets(config.train_dataloader.dataset))
    unshared = ("split", "training", "pipeline", "frame")
    data = {key: value for key, value in parts[0].items() if key not in unshared}
    paths = [part["path"] for part in parts if "path" in part]
    if "path" in data and len(paths) > 1:
        listed = (x for path in paths for x in (path if isinstance(path, list | tuple) else [path]))
        data["path"] = list(dict.fromkeys(listed))
    return data
