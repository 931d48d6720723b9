"""Closed and full standard streams, and exhausted memory."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import steadfit as sf
from steadfit.cli import main

FORMULA = "Y ~ X1"
EXACT_FIT = {"y": [1, 2], "x": [3, 5]}  # It warns.
requires_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.fixture
def data_path(tmp_path):
    sf.datasets.load("hbk").to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@requires_full_device
@pytest.mark.parametrize("is_help", [True, False])
def test_a_full_standard_output_is_an_error_without_a_traceback(data_path, is_help):
    arguments = ["--help"] if is_help else ["lm", str(data_path), FORMULA]
    with open("/dev/full", "w") as device:
        process = subprocess.run(
            [sys.executable, "-m", "steadfit", *arguments], stdout=device, stderr=subprocess.PIPE
        )
    expected = b"steadfit: error: Cannot write to standard output: No space left on device.\n"
    assert (process.returncode, process.stderr) == (2, expected)


def test_a_closed_standard_output_is_an_error_after_the_files_are_written(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    result = run_command("lm", "hbk", FORMULA, "--out", "out")
    assert (result.status, "standard output: it is closed" in result.stderr) == (2, True)
    assert Path("out/coefficients.csv").exists()


def test_a_closed_pipe_exits_silently(run_command, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        result = run_command("lm", "hbk", FORMULA)
    assert (result.status, result.stderr) == (141, "")


@requires_full_device
@pytest.mark.parametrize("is_closed", [True, False])
def test_an_unwritable_warning_neither_loses_nor_corrupts_the_json(
    run_command, monkeypatch, is_closed
):
    assert "warning" in run_command("lm", pd.DataFrame(EXACT_FIT), "y ~ x").stderr
    with open("/dev/full", "w") as device:
        monkeypatch.setattr(sys, "stderr", None if is_closed else device)
        result = run_command("lm", pd.DataFrame(EXACT_FIT), "y ~ x", "--json")
    assert result.status == 0
    assert json.loads(result.stdout)["fits"][0]["params"]["x"] == pytest.approx(0.5)


def test_a_closed_standard_input_is_an_error(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert main(["lm", "-", FORMULA]) == 2
    assert re.search("standard input.* closed", capsys.readouterr().err)


def test_a_file_redirected_to_standard_input_is_not_overwritten(data_path):
    content = data_path.read_bytes()
    arguments = [
        sys.executable,
        "-m",
        "steadfit",
        "lm",
        "-",
        FORMULA,
        "--out",
        str(data_path.parent),
    ]
    with data_path.open() as stream:
        process = subprocess.run(arguments, stdin=stream, capture_output=True, text=True)
    assert (process.returncode, "it is the input" in process.stderr) == (2, True)
    assert data_path.read_bytes() == content


@pytest.mark.parametrize(
    "target", ["cli.run.run_request", "lm", "cli.extras.diagnostics.compute_influence"]
)
def test_a_memory_error_is_a_message(run_command, monkeypatch, target):
    def exhaust_memory(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(f"steadfit.{target}", exhaust_memory)
    result = run_command("lm", "hbk", FORMULA, "--influence")
    assert result.status == 2
    assert result.stderr.startswith("steadfit: error: Out of memory.")
