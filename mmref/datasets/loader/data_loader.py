"""Loader workers that outlast a job's stop signal, and still end with the program.

Schedulers and terminals signal every process of a job. A worker's death would abort the last save.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class SignalProofLoader(DataLoader):
    @classmethod
    def like(cls, template: DataLoader, **changes: Any) -> "SignalProofLoader":
        """Its workers never persist, since only the end of a pass can end them."""
        kept = ("dataset", "batch_sampler", "collate_fn", "num_workers", "prefetch_factor")
        options = {name: getattr(template, name) for name in (*kept, "pin_memory")}
        start = partial(_ignore_stop_signals, template.worker_init_fn)
        return cls(**options | changes, worker_init_fn=start)

    def __iter__(self) -> Any:
        with _stop_signals_held():
            batches: Any = super().__iter__()
        try:
            yield from batches
        finally:
            # A traceback can keep them until the exit, which would send SIGTERM and wait forever.
            if self.num_workers:
                batches._shutdown_workers()


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """A new worker inherits this. Until its `worker_init_fn` runs, torch lets SIGTERM kill it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _ignore_stop_signals(then: Callable[[int], None] | None, worker: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if then:
        then(worker)
