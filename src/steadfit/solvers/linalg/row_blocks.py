"""Passes over many rows, in blocks that threads share.

The blocks depend only on the sizes of the arrays, and their results are combined in order, so the
rounding does not depend on the number of threads.
"""

import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from itertools import pairwise
from typing import TypeVar

import numpy as np

from steadfit.arrays import FloatArray

# Measured: on fewer rows, waking a thread costs as much as it saves.
_MIN_BLOCK_ROW_COUNT = 20_000
# The temporary vectors of a block should stay in the CPU cache.
_MAX_BLOCK_ROW_COUNT = 100_000
# OpenBLAS uses its own threads for a longer vector, and the rounding then depends on their number.
MAX_SERIAL_LENGTH = 10_000

Result = TypeVar("Result")


def map_row_blocks(
    function: Callable[[slice], Result], row_count: int, result_size: int = 0
) -> list[Result]:
    """Apply `function` to each block of rows. It must not call this function itself.

    A block has at least `result_size` rows, so that its result is cheaper than its pass.
    """
    max_count = row_count // max(_MIN_BLOCK_ROW_COUNT, result_size)
    if max_count < 2:
        return [function(slice(0, row_count))]
    block_count = min(2 * -(-row_count // (2 * _MAX_BLOCK_ROW_COUNT)), max_count)
    bounds = [row_count * index // block_count for index in range(block_count + 1)]
    blocks = [slice(start, stop) for start, stop in pairwise(bounds)]

    def apply_to_each(part: list[slice]) -> list[Result]:
        return [function(rows) for rows in part]

    step = -(-block_count // count_threads())
    futures = [
        # The context carries `np.errstate`.
        _create_executor(os.getpid()).submit(
            contextvars.copy_context().run, apply_to_each, blocks[start : start + step]
        )
        for start in range(step, block_count, step)
    ]
    results = apply_to_each(blocks[:step])
    return results + [result for future in futures for result in future.result()]


def sum_row_blocks(
    function: Callable[[slice], FloatArray], row_count: int, result_size: int
) -> FloatArray:
    """Return the sum of `function` over the blocks of rows."""
    return reduce(np.add, map_row_blocks(function, row_count, result_size))


def sum_products(first: FloatArray, second: FloatArray) -> float:
    """Return `first @ second`. BLAS would split a long sum by thread, and leave them spinning."""
    if first.size <= MAX_SERIAL_LENGTH:
        return float(np.vdot(first, second))
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))


def count_threads() -> int:
    """Return OMP_NUM_THREADS, which joblib sets in its workers, or else the usable core count."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(limit), 1) if limit.isdecimal() else _count_cores()


@cache
def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _create_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of the process `process_id`. A forked child cannot use its parent's."""
    return ThreadPoolExecutor(_count_cores(), thread_name_prefix="steadfit")
