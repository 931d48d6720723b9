"""A real cluster of two processes on the loopback address."""

import json
import os

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import steadfit as sf
from steadfit.cli import main

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.random(400), "y": RNG.random(400), "g": np.arange(400) // 10})


@pytest.fixture(scope="module")
def cluster():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as local_cluster:
        yield local_cluster


def test_the_command_runs_on_the_cluster(cluster, tmp_path, capsys):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    arguments = ["lm", str(tmp_path / "data.csv"), "y ~ x", "--by", "g", "--json"]
    assert main([*arguments, "--scheduler", cluster.scheduler_address]) == 0
    assert (
        json.loads(capsys.readouterr().out) == sf.fit_each(sf.lm, "y ~ x", DATA, by="g").to_dict()
    )
    assert cluster.scheduler.n_tasks > 0


def test_no_result_is_lost_when_a_worker_stops_midway(cluster, tmp_path):
    marker_path, parent_pid = tmp_path / "stopped", os.getpid()

    def fit_or_exit(formula, data):
        assert os.getpid() != parent_pid
        if data["g"].iloc[0] == 20 and not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return sf.lm(formula, data)

    with Client(cluster), joblib.parallel_config(backend="dask"):
        fits = sf.fit_each(fit_or_exit, "y ~ x", DATA, by="g", n_jobs=-1)
    assert marker_path.exists()
    assert fits.to_dict() == sf.fit_each(sf.lm, "y ~ x", DATA, by="g").to_dict()
