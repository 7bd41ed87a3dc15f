"""The configs that come with mmref."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package; a checkout has them beside it.
CONFIG_ROOT = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


def bundled_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIG_ROOT.glob("[!_]*/*.py"))}
