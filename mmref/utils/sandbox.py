"""Trying a reader in a copy of this process first, with no more memory and time than is due.

A pickle is a program even when it names nothing: a few bytes can ask for all memory, for years
of hashing, or for a crash. No list of such tricks is complete, so the kernel sets the bound.
"""

import gc
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

MAX_MEMORY = 8 * 1024**3

_BASE_MEMORY = 256 * 1024**2
_BASE_SECONDS, _BYTES_A_SECOND = 3, 2 * 1024**2
_EXCESS = "it takes far more memory or time to read than its size explains"


class SandboxError(pickle.UnpicklingError):
    """With the text of what the reader raised."""


def run_in_sandbox(read: Callable[[], object], file_bytes: int, memory: int) -> None:
    """Raise unless `read` succeeds with about `memory` more bytes. Only Linux enforces limits."""
    if sys.platform != "linux":
        return
    receiver, sender = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # About forking beside threads.
        child = os.fork()
    if not child:
        _try(read, sender, _BASE_MEMORY + memory, _BASE_SECONDS + file_bytes // _BYTES_A_SECOND)
    os.close(sender)
    with os.fdopen(receiver, "rb") as pipe:
        verdict = pipe.read().decode(errors="replace")
    os.waitpid(child, 0)
    if verdict != "\0":
        raise SandboxError(verdict or _EXCESS)


def is_excess(error: Exception) -> bool:
    return str(error) == _EXCESS


def _try(read: Callable[[], object], sender: int, memory: int, seconds: int) -> NoReturn:
    """Sends a zero byte, or an error's text, or nothing if a limit ends it."""
    import resource

    try:
        gc.disable()
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limits = {resource.RLIMIT_AS: in_use + memory, resource.RLIMIT_CPU: seconds}
        for kind, limit in {**limits, resource.RLIMIT_CORE: 0}.items():
            if (current := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limit = min(limit, current)
            resource.setrlimit(kind, (limit, limit))
        read()
        os.write(sender, b"\0")
    except Exception as error:
        if not isinstance(error, MemoryError) and "allocate memory" not in str(error):
            os.write(sender, (str(error) or type(error).__name__).encode(errors="replace")[:4000])
    finally:
        os._exit(0)
