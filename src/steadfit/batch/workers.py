"""Run tasks through joblib, so that a worker that dies loses at most the task that killed it."""

import math
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# A chunk is large enough to repay its transfer, and small enough to keep all workers busy.
_MAX_CHUNK_SIZE = 16
_MIN_CHUNK_COUNT = 64


@dataclass
class TaskRunner(Generic[Task, Result]):
    """Tasks are built on dispatch, so that only the chunks in flight hold copies of their rows."""

    build_task: Callable[[int], Task]
    run_task: Callable[[Task], Result]  # The only callable that is sent to the workers.
    build_crash_result: Callable[[Task], Result]
    advance_progress: Callable[[int], None]
    n_jobs: int
    _results: dict[int, Result] = field(default_factory=dict)

    def run_all(self, task_count: int) -> list[Result]:
        """Return the results of tasks 0 to `task_count - 1`, in that order."""
        chunk_size = min(_MAX_CHUNK_SIZE, math.ceil(task_count / _MIN_CHUNK_COUNT))
        self._run_with_retries(range(task_count), chunk_size)
        return [self._results[index] for index in range(task_count)]

    def _run_with_retries(self, indices: Sequence[int], chunk_size: int) -> None:
        """A crash aborts every task in flight, so retry those singly, and then in isolation."""
        while indices := self._select_unfinished(indices):
            aborted = self._run_until_crash(indices, chunk_size)
            if chunk_size > 1:
                self._run_with_retries(aborted, 1)
                continue
            for index in aborted:
                if self._run_until_crash([index], 1):
                    self._results[index] = self.build_crash_result(self.build_task(index))
                    self.advance_progress(1)

    def _run_until_crash(self, indices: Sequence[int], chunk_size: int) -> list[int]:
        """Store the results, and return the dispatched indices that a crash left without one."""
        from joblib import Parallel, delayed

        dispatched = list(indices[:chunk_size])  # Never empty, so that every retry makes progress.

        def generate_calls() -> Iterator[object]:
            for start in range(0, len(indices), chunk_size):
                chunk = indices[start : start + chunk_size]
                dispatched.extend(chunk if start else ())
                tasks = {index: self.build_task(index) for index in chunk}
                yield delayed(_run_chunk)(self.run_task, tasks)

        parallel = Parallel(self.n_jobs, return_as="generator_unordered", batch_size=1)
        try:
            with _block_sigint() if self.n_jobs != 1 else nullcontext():  # Workers start here.
                chunk_results = parallel(generate_calls())
            for results in chunk_results:
                self._results.update(results)
                self.advance_progress(len(results))
        except _get_crash_errors():
            return self._select_unfinished(dispatched)
        return []

    def _select_unfinished(self, indices: Sequence[int]) -> list[int]:
        return [index for index in indices if index not in self._results]


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Workers inherit the mask, so Ctrl-C reaches only the parent, which terminates them.

    Otherwise each worker that is still importing its modules prints a traceback.
    """
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # loky would start it later, and that unblocks SIGINT.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_chunk(run_task: Callable[[Task], Result], tasks: dict[int, Task]) -> dict[int, Result]:
    return {index: run_task(task) for index, task in tasks.items()}


def _get_crash_errors() -> tuple[type[Exception], ...]:
    """What joblib's local and Dask back ends raise for a dead worker."""
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    distributed = sys.modules.get("distributed")
    return (TerminatedWorkerError, *([distributed.KilledWorker] if distributed else []))
