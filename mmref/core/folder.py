"""The description, `config.json`, that model folders, exports and checkpoints all carry."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmref.core.errors import MMRefError
from mmref.core.files import StrPath

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
READY_MADE = "ready-made"

Json = dict[str, Any]


def locate(model: StrPath | None) -> Path:
    """Where a model is: one that comes with mmref, by its name, or else the path as given."""
    bundled = {path.name: path for path in (Path(__file__).parents[1] / "weights").glob("*/")}
    name = READY_MADE if model is None else model
    return bundled[name] if isinstance(name, str) and name in bundled else Path(name)


def nested_dicts(node: object, path: tuple = ()) -> Iterator[tuple[tuple, Json]]:
    """Every dict within a config, parents first, with the keys and indices that lead to it."""
    if isinstance(node, dict):
        yield path, node
        for key, value in list(node.items()):
            yield from nested_dicts(value, (*path, key))
    elif isinstance(node, list | tuple):
        for index, value in enumerate(node):
            if not isinstance(value, str):
                yield from nested_dicts(value, (*path, index))


def check_description(description: object, source: Path) -> Json:
    if not isinstance(description, dict) or not isinstance(description.get("format_version"), int):
        raise MMRefError(f"{source} does not describe an mmref model: it has no format_version.")
    if description["format_version"] > FORMAT_VERSION:
        raise MMRefError(
            f"{source} has format version {description['format_version']}, and this mmref reads "
            f"up to {FORMAT_VERSION}. Upgrade mmref."
        )
    return description


def read_description(folder: Path) -> Json:
    path = folder / CONFIG_FILE
    try:
        description = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise MMRefError(f"Cannot read {path}: {error}") from error
    return check_description(description, path)


def write_description(folder: Path, description: Json) -> None:
    text = json.dumps(description, indent=1, ensure_ascii=False)
    (folder / CONFIG_FILE).write_text(text + "\n", encoding="utf-8")
