"""How much of the machine this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # What `docker run --cpus` sets.


def cpu_allowance() -> int | None:
    """The number of CPUs, if an affinity mask or a quota allows fewer than the machine has."""
    allowed = present = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # No such file, or "max" for no quota.
        quota, period = map(int, _QUOTA.read_text().split())
        allowed = min(allowed, math.ceil(quota / period))
    return allowed if allowed < present else None
