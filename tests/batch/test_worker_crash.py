"""A local worker that dies, or runs out of memory, loses at most its own fit."""

import os
import signal

import numpy as np
import pandas as pd
import pytest

import steadfit as sf

GROUP_COUNT = 130  # Enough for chunks of three fits.
DATA = pd.DataFrame({"g": np.arange(GROUP_COUNT)})


def test_only_the_fit_that_always_kills_its_worker_is_lost(tmp_path):
    marker_path, parent_pid = tmp_path / "killed", os.getpid()

    def fit_or_crash(formula, data):
        assert os.getpid() != parent_pid
        group = int(data["g"].iloc[0])
        if group == 100 or (group == 10 and not marker_path.exists()):
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return group

    with pytest.warns(sf.SteadfitWarning, match="1 of 130 failed.*g = 100.*worker process died"):
        fits = sf.fit_each(fit_or_crash, "y ~ x", DATA, by="g", n_jobs=2)
    assert list(fits.failures) == [("y ~ x", 100)]
    assert list(fits.items()) == [(("y ~ x", g), g) for g in range(GROUP_COUNT) if g != 100]


def test_a_memory_error_fails_one_fit_and_names_the_cause():
    def fit_or_allocate(formula, data):
        return np.empty(2**58 if data["g"].iloc[0] == 1 else 1)

    with pytest.warns(sf.SteadfitWarning, match="1 of 3 failed.*Out of memory"):
        assert len(sf.fit_each(fit_or_allocate, "y ~ x", DATA[:3], by="g")) == 2


def test_sigint_is_blocked_in_the_workers_only():
    def is_sigint_blocked(formula=None, data=None):
        return signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])

    assert all(sf.fit_each(is_sigint_blocked, "y ~ x", DATA[:4], by="g", n_jobs=2).values())
    assert not any(sf.fit_each(is_sigint_blocked, "y ~ x", DATA[:4], by="g").values())
    assert not is_sigint_blocked()
