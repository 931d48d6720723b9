"""Run the command in this process, in a temporary directory."""

import json
from dataclasses import dataclass

import pytest

import steadfit as sf
from steadfit.cli import main


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def fits(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)["fits"]


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """`data` is a frame or the name of a data set, and is saved as data.csv."""
    monkeypatch.chdir(tmp_path)

    def run_main(model, data, *arguments):
        frame = sf.datasets.load(data) if isinstance(data, str) else data
        frame.to_csv("data.csv", index=False)
        try:
            status = main([model, "data.csv", *arguments])
        except SystemExit as exit_error:
            status = exit_error.code
        return CommandResult(status, *capsys.readouterr())

    return run_main
