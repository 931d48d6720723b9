"""A dense design raises an error unless its working copies fit in memory."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.design import matrix, memory

ROW_COUNT = 20_000
LEVEL_COUNT = 40
# With the intercept and the four columns of overhead, as docs/formulas.md states it.
COX_BYTES = ROW_COUNT * (LEVEL_COUNT + 1 + 4) * 160


def fit_cox(row_count):
    time = np.random.default_rng(0).exponential(size=row_count)
    data = pd.DataFrame({"time": time, "event": 1, "g": np.arange(row_count) % LEVEL_COUNT})
    return sf.coxph("Surv(time, event) ~ C(g)", data)


def test_cox_design_above_the_memory_limit_raises(monkeypatch):
    monkeypatch.setattr(matrix, "get_memory_limit", lambda: COX_BYTES - 1)
    with pytest.raises(sf.SteadfitError, match=r"20,000 rows by 41 columns.*memory limit"):
        fit_cox(ROW_COUNT)


def test_a_cox_design_at_the_limit_leaves_a_third_of_the_memory_free(monkeypatch):
    monkeypatch.setattr(matrix, "get_memory_limit", lambda: COX_BYTES)
    fit_cox(1000).summary()  # Load the kernels before tracing.
    tracemalloc.start()
    try:
        fit = fit_cox(ROW_COUNT)
        fit.summary()
        fit.tables()
        fit.view.build_report_charts()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < COX_BYTES * 2 / 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs the resource module")
@pytest.mark.parametrize(("cgroup_text", "expected"), [("max\n", 6000), ("5000\n", 5000)])
def test_memory_limit_is_the_minimum_of_the_limits(monkeypatch, tmp_path, cgroup_text, expected):
    (tmp_path / "memory.max").write_text(cgroup_text)
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_PATHS", [tmp_path / "memory.max", tmp_path / "none"])
    monkeypatch.setattr("resource.getrlimit", lambda kind: (6000, 7000))
    assert memory.get_memory_limit() == expected
