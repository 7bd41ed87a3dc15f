"""The description, `config.json`, that model folders, exports and checkpoints all carry."""

import json
from pathlib import Path

from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath, check_file_size
from mmref.utils.nested import Json

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
READY_MADE = "ready-made"
MAX_DESCRIPTION_BYTES = 64 * 1024**2  # The largest tokenisers take half of this.
MAX_DESCRIPTION_VALUES = 2_000_000
MAX_DESCRIPTION_DEPTH = 32


def locate(model: StrPath | None) -> Path:
    """Where a model is: one that comes with mmref, by its name, or else the path as given."""
    bundled = {path.name: path for path in (Path(__file__).parents[1] / "weights").glob("*/")}
    if model is None:
        return bundled[READY_MADE]
    if not isinstance(model, str) or model not in bundled:
        return Path(model)
    if model_files(Path(model)) and not Path(model).samefile(bundled[model]):
        raise MMRefError(
            f"{model!r} names both a model in this folder and one that comes with mmref. "
            f"Write ./{model} for yours, or {bundled[model]} for mmref's."
        )
    return bundled[model]


def model_files(path: Path) -> list[Path]:
    """What is read of a checkpoint, a model folder, a work directory or an export."""
    if path.is_file():
        return [path]
    patterns = (CONFIG_FILE, WEIGHTS_FILE, f"model/{CONFIG_FILE}", f"model/{WEIGHTS_FILE}")
    return sorted(file for name in (*patterns, "*.onnx", "*.pth") for file in path.glob(name))


def check_description(description: object, source: Path) -> Json:
    if not isinstance(description, dict) or not isinstance(description.get("format_version"), int):
        raise MMRefError(f"{source} does not describe an mmref model: it has no format_version.")
    if description["format_version"] > FORMAT_VERSION:
        raise MMRefError(
            f"{source} has format version {description['format_version']}, and this mmref reads "
            f"up to {FORMAT_VERSION}. Upgrade mmref."
        )
    _check_is_plain(description, source)
    for key in ("model", "data", "export"):
        if not isinstance(description.get(key) or {}, dict):
            raise MMRefError(f"{source} is damaged: its `{key}` is not a set of named values.")
    return description


def _check_is_plain(description: Json, source: Path) -> None:
    """A checkpoint's description is a pickle's, so it could hold itself, or a tensor."""
    level: list = [description]
    room = MAX_DESCRIPTION_VALUES
    for _ in range(MAX_DESCRIPTION_DEPTH):
        if not all(isinstance(x, dict | list | str | int | float | None) for x in level):
            raise MMRefError(f"{source} is damaged: its description is not plain JSON.")
        nodes = [x for x in level if isinstance(x, dict | list)]
        if not nodes:
            return
        if (room := room - sum(map(len, nodes))) < 0:
            break
        level = [x for node in nodes for x in (node.values() if isinstance(node, dict) else node)]
    raise MMRefError(
        f"The description in {source} is past the limit of {MAX_DESCRIPTION_VALUES:,} values "
        f"or {MAX_DESCRIPTION_DEPTH} levels. Fetch the model again."
    )


def read_description(folder: Path) -> Json:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise MMRefError(f"Cannot read {path}: there is no such file. Copy the whole folder.")
    check_file_size(path, MAX_DESCRIPTION_BYTES, "Fetch the model again.")
    try:
        description = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise MMRefError(f"Cannot read {path}: {error}") from error
    return check_description(description, path)


def write_description(folder: Path, description: Json) -> None:
    text = json.dumps(description, indent=1, ensure_ascii=False)
    (folder / CONFIG_FILE).write_text(text + "\n", encoding="utf-8")
