"""--blind refuses an output directory that holds unblinded output, and deletes nothing."""

from pathlib import Path

import pytest

ANALYSIS = ("lm", "warpbreaks", "breaks ~ wool + tension")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.parametrize(
    "flags",
    [
        "--out review",
        "--report review/full.html",
        *(f"--plot review --plot-format {name}" for name in ("png", "svg", "pdf", "eps")),
    ],
)
def test_unblinded_output_is_rejected_and_kept(run_command, flags):
    assert run_command("lm", "cars", "dist ~ speed", *flags.split()).status == 0
    expected = read_files("review")
    for flag in ("--out", "--plot"):
        result = run_command(*ANALYSIS, "--blind", "wool", flag, "review")
        assert (result.status, result.stdout) == (2, "")
        assert "unblinded output" in result.stderr
    assert read_files("review") == expected


def test_an_unblinded_table_of_fits_is_rejected(run_command):
    run_command(*ANALYSIS, "--out", "full")
    Path("review").mkdir()
    Path("full/fits.csv").rename("review/fits.csv")
    assert "fits.csv" in run_command(*ANALYSIS, "--blind", "wool", "--plot", "review").stderr


@pytest.mark.parametrize("search_flags", [[], ["--search"]])
def test_blind_output_and_unrelated_files_are_accepted(run_command, tmp_path, search_flags):
    (tmp_path / "sites.csv").write_text("site,country\n1,NO\n")
    (tmp_path / "logo.svg").write_text("<svg/>")
    flags = ["--blind", "wool", "--out", ".", "--plot", ".", "--report", "review.html"]
    for _ in range(2):
        assert run_command(*ANALYSIS, *flags, *search_flags).status == 0
