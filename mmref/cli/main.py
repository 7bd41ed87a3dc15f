"""Reads the command line, runs one subcommand, and turns a user's mistake into one message."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import sys
from collections.abc import Sequence

from mmref import __version__
from mmref.utils.building import is_users_bug
from mmref.utils.errors import MMRefError, first_line

# Each is a module of this package with `add_arguments(parser)` and `run(args)`. Its docstring is
# its help. It imports heavy libraries inside `run`, so that `--help` answers at once.
COMMANDS = (
    "demo",
    "train",
    "test",
    "predict",
    "check",
    "download",
    "export",
    "benchmark",
    "configs",
    "serve",
    "label",
)
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmref", description="Find the object that a sentence refers to."
    )
    parser.add_argument("--version", action="version", version=f"mmref {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = importlib.import_module(f"mmref.cli.{name}")
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _skip_collection() -> None:
    """A last search of torch's objects slows the exit, but without one Triton reports leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may be wider than the terminal's.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(_skip_collection)
    try:
        status = args.run(args) or 0
        sys.stdout.flush()  # Its failure is then told here, and not as Python exits.
        return status
    except MMRefError as error:
        print(f"mmref: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        sys.stdout = io.StringIO()
        return 141
    except OSError as error:
        # A loader's worker sends its traceback as text.
        if error.errno not in _FULL_DISK and (is_users_bug(error) or "Traceback" in str(error)):
            raise
        print(f"mmref: error: {_describe(error)}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:  # It is what failed, and would do so again at the exit.
            sys.stdout = io.StringIO()
        return 1


def _describe(error: OSError) -> str:
    cause = f"{error.strerror}." if error.strerror else first_line(error)
    place = f"Cannot use {error.filename}: " if error.filename else ""
    is_full = error.errno in _FULL_DISK
    return place + cause + (" Free some space, or write to another disk." if is_full else "")
