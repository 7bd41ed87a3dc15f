"""How much of the machine this process may use."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # What `docker run --cpus` sets.


def cpu_allowance() -> int | None:
    """The number of CPUs, if an affinity mask, a quota or $OMP_NUM_THREADS leaves some out."""
    allowed = present = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # No such file, or "max" for no quota.
        quota, period = map(int, _QUOTA.read_text().split())
        allowed = min(allowed, math.ceil(quota / period))
    with suppress(KeyError, ValueError):  # torch obeys it, and the runtimes do not.
        allowed = min(allowed, max(1, int(os.environ["OMP_NUM_THREADS"])))
    return allowed if allowed < present else None


def usable_threads(wanted: int | None) -> int:
    return wanted or cpu_allowance() or os.cpu_count() or 1


def has_gpu_driver() -> bool:
    """Whether torch could find a GPU, which it takes over a second to import and tell."""
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return Path("/dev/kfd").exists()  # ROCm's.
