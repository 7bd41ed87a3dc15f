"""List the bundled configs, or copy them to a folder to inherit from."""

import argparse
from pathlib import Path

from mmref.config.bundled import CONFIG_ROOT, bundled_configs
from mmref.utils.errors import MMRefError
from mmref.utils.files import staged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where to copy them")


def run(args: argparse.Namespace) -> None:
    if args.folder is None:
        for name, path in bundled_configs().items():
            print(f"{name:<42}{_summary(path)}")
        return
    copies = {
        args.folder / path.relative_to(CONFIG_ROOT): path.read_bytes()
        for path in sorted(CONFIG_ROOT.glob("*/*.py"))
    }
    for copy, content in copies.items():
        if copy.exists() and copy.read_bytes() != content:
            raise MMRefError(f"{copy} differs from the bundled config. Name another folder.")
    for copy, content in copies.items():
        with staged(copy) as draft:
            draft.write_bytes(content)
    example = (args.folder / "rccf/rccf_tiny_scenes.py").as_posix()
    print(f"Copied {len(copies)} files. A config here can start with: _base_ = [{example!r}]")


def _summary(config: Path) -> str:
    """The first sentence of the comment that opens it."""
    lines = config.read_text(encoding="utf-8").splitlines()
    comment = " ".join(line.removeprefix("# ") for line in lines if line.startswith("#"))
    return comment.split(". ")[0].removesuffix(".")
