"""Stopping a long run at a point where its output can still be made whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Ctrl-C and SIGTERM raise KeyboardInterrupt in the function given; a second one, at once."""
    is_asked = False

    def check() -> None:
        if is_asked:
            raise KeyboardInterrupt

    def ask(*_: object) -> None:
        nonlocal is_asked
        check()
        is_asked = True

    gets_signals = threading.current_thread() is threading.main_thread()
    before = {x: signal.signal(x, ask) for x in (signal.SIGINT, signal.SIGTERM) if gets_signals}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
