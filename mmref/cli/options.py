"""Options that several commands share."""

import argparse
import importlib.util
from pathlib import Path

from mmref.utils.building import is_users_bug
from mmref.utils.errors import MMRefError


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """The options that go with DATA."""
    parser.add_argument("--images", metavar="DIR", help="where the photos are, if elsewhere")
    parser.add_argument(
        "--set", dest="sets", nargs="+", metavar="NAME", help="sets to use in a refer root"
    )
    parser.add_argument("--scheme", help="split scheme (default: unc; umd for RefCOCOg)")


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        action="append",
        help="a refer root, one set's folder, or an annotation file; repeat it for several",
    )
    add_source_options(parser)


def add_model_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        help="a model folder, a work directory, a checkpoint, an export or realtime "
        "(default: the ready-made model)",
    )
    parser.add_argument("--exact", action="store_true", help="keep to fp32")


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--threads", type=positive_int, metavar="N", help="CPU threads to use")
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this module first, for a model with parts from outside mmref",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The options that MMDetection's own training and testing scripts share."""
    parser.add_argument("--work-dir", metavar="DIR", help="where logs and results go")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys, as in model.frame.size=256",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def require_packages(job: str, *names: str) -> None:
    if not all(importlib.util.find_spec(name.replace("-", "_")) for name in names):
        raise MMRefError(f"{job} needs more packages: pip install {' '.join(names)}")


def import_plugins(names: list[str]) -> None:
    if names:
        import mmref.plugin  # noqa: F401  # Their own imports of MMDetection depend on it.
        from mmref.config.loading import allow_imports_from

        allow_imports_from(Path.cwd())
    for name in names:
        if not all(map(str.isidentifier, name.split("."))) or name.endswith(".py"):
            raise MMRefError(f"--plugin takes a module's name, such as my_head, not {name!r}.")
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if is_users_bug(error):
                raise
            raise MMRefError(f"Cannot import the plug-in {name!r}: {error}.") from error


def parse_overrides(pairs: list[str]) -> dict:
    """`--cfg-options`, read as MMEngine reads them."""
    from mmengine.config import DictAction

    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or any(value.count(a) != value.count(b) for a, b in ("()", "[]")):
            raise MMRefError(f"--cfg-options takes KEY=VALUE with matched brackets, not {pair!r}.")
        overrides[key] = DictAction._parse_iterable(value)
    return overrides
