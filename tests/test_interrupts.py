"""Ctrl-C raises a plain KeyboardInterrupt, also while a kernel runs."""

import ctypes
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import pytest
from numba.core.registry import cpu_target

import steadfit as sf
from steadfit.interrupts import guard_interrupts
from steadfit.solvers.linalg import sparse_ldl
from steadfit.solvers.linalg.sparse_pattern import build_sparsity_pattern

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@pytest.fixture(autouse=True)
def default_handler():
    """A test runner that was started in the background inherits SIGINT as ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert sys.getprofile() is None


@pytest.fixture(scope="module")
def raise_signal():
    """C's `raise`, which a kernel can call to leave a signal pending in this process."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("raise", ctypes.CDLL(None)))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_signal_during_a_kernel_that_returns_arrays_is_a_keyboard_interrupt(
    raise_signal, is_named
):
    pack = Pair if is_named else numba.njit(lambda first, second: (first, second))

    @numba.njit(nogil=True)
    def compute_arrays(signal_number):
        raise_signal(signal_number)
        return pack(np.empty(1), np.empty(1))

    with pytest.raises(KeyboardInterrupt):
        guard_interrupts(lambda: len(compute_arrays(int(signal.SIGINT))))()


@pytest.mark.parametrize("operation", ["factor_ldl", "compute_selected_inverse"])
def test_a_large_sparse_operation_stops_before_its_last_column(raise_signal, operation):
    levels = np.random.default_rng(0).integers(0, 600, (20_000, 2))
    pattern, _ = build_sparsity_pattern(levels, np.array([600, 600]), np.array([1, 1]), 1, 10**7)
    factor, inverse = np.full(len(pattern.rows), 1e-3), np.full(len(pattern.rows), np.nan)
    factor[pattern.diagonal] = 10.0
    # The entry that each operation writes last.
    if operation == "factor_ldl":
        output, index, arguments = factor, -2, (pattern, factor)
    else:
        output, index, arguments = inverse, 0, (pattern, factor, 1200, inverse)
    function = getattr(sparse_ldl, operation)

    @numba.njit(nogil=True)
    def run_interrupted(signal_number, arguments):
        raise_signal(signal_number)
        function(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run_interrupted(int(signal.SIGINT), arguments)
    interrupted_value = output[index]
    function(*arguments)
    assert np.isfinite(output[index])
    assert output[index] != interrupted_value


@pytest.mark.parametrize("model", ["coxph", "lme"])
def test_a_search_is_interrupted_cleanly_at_any_moment(model):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.exponential(size=(3000, 3)), columns=["y", "x", "z"])
    data = data.assign(event=1, g=rng.integers(0, 40, len(data)))
    if model == "coxph":
        fit = sf.coxph("Surv(y, event) ~ x + z", data)
    else:
        fit = sf.lme("y ~ x + z", data, random="1 | g")

    def search_repeatedly(timer):
        timer.start()
        for _ in range(50):
            sf.forward_search(fit)

    for delay_seconds in np.linspace(0.01, 0.1, 10):
        timer = threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGINT))
        try:
            with pytest.raises(KeyboardInterrupt):
                search_repeatedly(timer)
        finally:
            timer.cancel()


def test_a_signal_in_a_finalizer_is_not_discarded():
    class Resource:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        guard_interrupts(lambda: bool(Resource()))()
    assert sys.unraisablehook is hook


def test_a_signal_is_deferred_until_numba_has_loaded_its_registries(monkeypatch):
    context, loaded = cpu_target.typing_context, []

    def load_registries():
        signal.raise_signal(signal.SIGINT)
        loaded.append(True)

    monkeypatch.setattr(context, "load_additional_registries", load_registries)
    with pytest.raises(KeyboardInterrupt):
        guard_interrupts(context.refresh)()
    assert loaded


def test_a_custom_handler_is_called_and_restored():
    received = []

    def record_signal(number, frame):
        received.append(number)

    signal.signal(signal.SIGINT, record_signal)
    guard_interrupts(signal.raise_signal)(signal.SIGINT)
    assert signal.signal(signal.SIGINT, signal.default_int_handler) is record_signal
    assert received == [signal.SIGINT]


def test_a_guarded_function_runs_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(guard_interrupts(abs), -1).result() == 1
