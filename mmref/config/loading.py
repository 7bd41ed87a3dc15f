"""Finding and reading configs, and what the command line changes in them."""

import difflib
import sys
from collections.abc import Iterator
from pathlib import Path

from mmengine.config import Config, ConfigDict

from mmref.config.bundled import CONFIG_ROOT, bundled_configs
from mmref.config.data_sets import all_data_sets
from mmref.config.overrides import check_override
from mmref.config.stock_bert import replace_stock_bert
from mmref.utils.building import is_users_bug
from mmref.utils.errors import MMRefError
from mmref.utils.nested import nested_dicts


def find_config(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    bundled = bundled_configs()
    if name.removesuffix(".py") in bundled:
        return bundled[name.removesuffix(".py")]
    nearest = ", ".join(difflib.get_close_matches(Path(name).stem, bundled, cutoff=0))
    raise MMRefError(f"{name} is neither a file nor a bundled config. The nearest are {nearest}.")


def allow_imports_from(*folders: Path) -> None:
    sys.path += [name for name in dict.fromkeys(map(str, folders)) if name not in sys.path]


def load_config(name: str) -> Config:
    """Read a config by path or bundled name. A config is Python: read only ones that you trust."""
    path = find_config(name)
    if not path.resolve().is_relative_to(CONFIG_ROOT.resolve()):  # For its `custom_imports`.
        allow_imports_from(path.resolve().parent, Path.cwd())
    try:
        config = Config.fromfile(path)
    except Exception as error:  # MMEngine refuses a config with any kind of error.
        if is_users_bug(error):
            raise
        raise MMRefError(f"Cannot read the config {path}: {error}") from error
    if "model" not in config:
        raise MMRefError(f"The config {path} defines no `model`.")
    return config


def config_files(path: Path) -> Iterator[Path]:
    """A config that has been read, and those that it inherits from."""
    if path.is_file():
        yield path
        for base in Config._get_base_files(str(path)):
            yield from config_files(path.parent / base)


def override(config: Config, overrides: dict) -> None:
    for key, value in overrides.items():
        check_override(config, key)
        config.merge_from_dict({key: value})


def choose_data(
    config: Config,
    path: list[str] | None,
    images: str | None = None,
    sets: list[str] | None = None,
    scheme: str | None = None,
) -> None:
    """Point the config's `data`, which all its loaders share, at the user's."""
    chosen = {"path": path, "images": images, "sets": sets, "scheme": scheme}
    chosen = {key: value for key, value in chosen.items() if value}
    if not chosen:
        return
    if "data" not in config:
        raise MMRefError("This config has no `data`; set its loaders' paths with --cfg-options.")
    if config.data.type == "SceneDataset":
        if not path:
            raise MMRefError("--images, --set and --scheme go with --data.")
        config.data = ConfigDict(type="ExpressionDataset")
    if path:
        config.data.pop("images", None)
        chosen["path"] = path[0] if len(path) == 1 else path
    if sets:
        config.data.pop("scheme", None)
    config.data.update(chosen)
    for dataset in all_data_sets(config):  # Or a loader's own value would win.
        for key in chosen:
            dataset.pop(key, None)


def drop_pretrained(config: Config) -> None:
    """Make every weight start at random, so that training downloads nothing."""
    config.init_model = None
    replace_stock_bert(config.model)
    for path, part in nested_dicts(config.model):
        if part.get("pretrained") and "masker" not in path:  # A mask model is never trained.
            part["pretrained"] = None
        if isinstance(start := part.get("init_cfg"), dict) and start.get("type") == "Pretrained":
            part["init_cfg"] = None


def set_epochs(config: Config, epochs: int) -> None:
    """Change the run's length; `schedule_epochs` keeps the one that the schedule is written for."""
    if "max_epochs" not in config.train_cfg:
        raise MMRefError("--epochs needs a config with train_cfg.max_epochs.")
    config.schedule_epochs = config.get("schedule_epochs") or config.train_cfg.max_epochs
    config.train_cfg.max_epochs = epochs
