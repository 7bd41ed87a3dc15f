"""A progress bar for a command whose results go to a pipe or a file."""

import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr


@contextmanager
def progress(
    steps: Iterable, count: Callable[[], int], unit: str, prints_results: bool = True
) -> Iterator[Iterable]:
    """`steps`, with a bar on the terminal unless the results, or one step, make it needless."""
    is_wanted = sys.stderr.isatty() and not (prints_results and sys.stdout.isatty())
    # An export runs without tqdm.
    if not is_wanted or not importlib.util.find_spec("tqdm") or (total := count()) == 1:
        yield steps
        return
    from tqdm import tqdm
    from tqdm.contrib import DummyTqdmFile

    # Without `nrows`, a terminal that reports no size shows no bar.
    bar = tqdm(iter(steps), total=total or None, unit=unit, file=sys.stderr, nrows=24)
    with bar, redirect_stderr(DummyTqdmFile(sys.stderr)):  # Messages go above the bar.
        yield bar
