"""The queues in front of the model, which does one job at a time."""

import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mmref.serve.limits import STOPPING, BusyError, Limits

Result = TypeVar("Result")
Queue = deque[tuple[Callable, Future]]


class Worker:
    """Takes turns between all the quick jobs that wait and one slow job, so neither starves."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._quick: Queue = deque()
        self._slow: Queue = deque()
        self._changed = threading.Condition()
        self._is_closed = False

    @property
    def waiting(self) -> int:
        return len(self._quick) + len(self._slow)

    def submit(self, job: Callable[[], Result], is_quick: bool = False) -> Future[Result]:
        """Cancelling the future gives up the job's place."""
        queue = self._quick if is_quick else self._slow
        room = self._limits.quick_queue if is_quick else self._limits.queue
        entry: tuple[Callable, Future[Result]] = (job, Future())

        def leave(future: Future) -> None:
            with self._changed:
                for index, (_, waiting) in enumerate(queue):
                    if waiting is future:
                        del queue[index]
                        return

        with self._changed:
            if self._is_closed:
                raise BusyError(STOPPING)
            if len(queue) >= room:
                raise BusyError(f"The queue for the model is full, with {room} waiting.")
            queue.append(entry)
            self._changed.notify()
        entry[1].add_done_callback(leave)
        return entry[1]

    def run(self) -> None:
        """Do jobs on this thread until `close`."""
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self.waiting or self._is_closed)
            for _ in range(len(self._quick)):
                self._do_next(self._quick)
            self._do_next(self._slow)

    def close(self) -> None:
        """Refuse the jobs that wait. The one that has begun is finished."""
        with self._changed:
            self._is_closed = True
            for queue in (self._quick, self._slow):
                while entry := self._take(queue):
                    entry[1].set_exception(BusyError(STOPPING))
            self._changed.notify()

    def _take(self, queue: Queue) -> tuple[Callable, Future] | None:
        with self._changed:
            while queue:
                job, future = queue.popleft()
                if future.set_running_or_notify_cancel():
                    return job, future
        return None

    def _do_next(self, queue: Queue) -> None:
        if entry := self._take(queue):
            job, future = entry
            try:
                future.set_result(job())
            except Exception as error:
                _release_locals(error)
                future.set_exception(error)
                del entry, job, future  # This frame is one of the failure's too.


def _release_locals(error: BaseException | None) -> None:
    """A failure's frames form cycles, in which a half-decoded photo would wait to be collected."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
