"""Tells a mistake in a config, which gets one message, from a bug in the user's own code."""

import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from mmref.utils.errors import MMRefError, first_line

_REGISTRY = "mmengine.registry.build_functions"
_STACK = ("mmref", "mmdet", "mmcv", "mmengine", "torch", "transformers")  # They register parts.
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


@contextmanager
def building(part: str) -> Iterator[None]:
    """Within this, an unknown type or a wrong argument is a mistake in the config."""
    try:
        yield
    except Exception as error:  # Other libraries refuse an argument with any kind of error.
        if isinstance(error, MMRefError) or is_users_bug(error):
            raise
        raise MMRefError(f"The config's {part} does not build: {first_line(error)}") from error


def is_users_bug(error: BaseException | None) -> bool:
    """Whether it was raised in or under the user's code, since a registry last took a config."""
    if error is None:
        return False
    is_users = isinstance(error, SyntaxError) and _is_users_file(error.filename or "")
    caller = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        is_users = module != _REGISTRY and (is_users or _is_users(frame, module, caller))
        caller = module
    return is_users or is_users_bug(error.__context__)  # MMEngine rewords a failed import.


def _is_users(frame: FrameType, module: str, caller: str) -> bool:
    """A plug-in may be installed among the libraries. Then it is what a registry constructs."""
    is_part = caller == _REGISTRY and frame.f_code.co_name == "__init__"
    is_outside = is_part or _is_users_file(frame.f_code.co_filename)
    return is_outside and module.partition(".")[0] not in _STACK


def _is_users_file(name: str) -> bool:
    return Path(name).is_file() and not any(map(Path(name).is_relative_to, _LIBRARIES))
