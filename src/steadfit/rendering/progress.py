"""A progress bar on standard error, for long interactive runs."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DISPLAY_DELAY_SECONDS = 1.5
REFRESH_INTERVAL_SECONDS = 0.1
_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"
# Held by the outermost run, so that nested runs (searches in a batch) display no bar.
_BAR_LOCK = threading.Lock()


@contextmanager
def track_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that advances the bar by `amount`. The bar is cleared on exit.

    >>> with track_progress("Searching", total=100) as advance:
    ...     advance(100)
    """
    if not (_is_interactive() and _BAR_LOCK.acquire(blocking=False)):
        yield lambda amount: None
        return
    try:
        from tqdm import tqdm  # Imported here so that non-interactive runs do not load it.

        # miniters=1, because the amounts and their durations vary widely within a run.
        with tqdm(
            desc=description,
            total=total,
            delay=DISPLAY_DELAY_SECONDS,
            leave=False,
            miniters=1,
            mininterval=REFRESH_INTERVAL_SECONDS,
            bar_format=_BAR_FORMAT,
        ) as bar:

            def advance(amount: int) -> None:
                bar.update(min(amount, total - bar.n))

            yield advance
    finally:
        _BAR_LOCK.release()


def _is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook, and this is not a worker process."""
    if sys.stderr is None or multiprocessing.parent_process() is not None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
