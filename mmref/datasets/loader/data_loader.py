"""Loader workers that outlast a job's stop signal, and still end with the program.

Schedulers and terminals signal every process of a job. A worker's death would abort the last save.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

from torch.utils.data import DataLoader

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KEPT = (
    "dataset",
    "batch_sampler",
    "collate_fn",
    "num_workers",
    "prefetch_factor",
    "pin_memory",
    "persistent_workers",
    "timeout",
)


class SignalProofLoader(DataLoader):
    _end_workers: Callable[[], None] | None = None

    @classmethod
    def like(cls, template: DataLoader, **changes: Any) -> "SignalProofLoader":
        options = {name: getattr(template, name) for name in _KEPT}
        start = partial(_ignore_stop_signals, template.worker_init_fn)
        return cls(**options | changes, worker_init_fn=start)

    def __iter__(self) -> Any:
        are_new = self.num_workers and self._iterator is None
        with _stop_signals_held():
            batches: Any = super().__iter__()
        if are_new:  # At the latest before the exit, which would send SIGTERM and wait forever.
            # Their queues, which carry the request to stop, close at priority 10.
            self._end_workers = Finalize(self, batches._shutdown_workers, exitpriority=20)
        persist = False
        try:
            yield from batches
            persist = self.persistent_workers
        finally:
            if not persist:
                self.close()

    def close(self) -> None:
        """End the workers. The next pass starts new ones."""
        if self._end_workers:
            self._end_workers()
        self._iterator = None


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
