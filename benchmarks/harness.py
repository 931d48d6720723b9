"""Time steadfit beside its peers, after checking that they give the same answer.

A benchmark module lists `CASES`. Each implementation runs in its own process, from data in memory
to the numbers that are compared. The first call is a warm-up, unless it is slow. The minimum
time is reported.
"""

import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

REPEAT_THRESHOLD_SECONDS = 5.0  # A slower first call is not repeated.
REPEAT_BUDGET_SECONDS = 1.0
PEER_TIMEOUT_SECONDS = 150.0


@dataclass(frozen=True)
class Peer:
    """A reference implementation. `code` reads `data` and assigns its results to `answer`.

    `setup` is not timed. An R peer is skipped if R or a package that `setup` loads is missing.
    A Python peer runs under the interpreter that STEADFIT_PEER_PYTHON names, or else this one.
    With `tolerance=None` the answers are not comparable, and `incomparable_reason` says why.
    """

    name: str
    language: str  # "R" or "Python"
    setup: str
    code: str
    tolerance: float | None = 1e-6  # Relative to steadfit's largest absolute result.
    incomparable_reason: str = ""
    target: float | None = 2.0  # The minimum speedup over this peer.
    use_same_python: bool = False  # Ignore STEADFIT_PEER_PYTHON.


@dataclass(frozen=True)
class Case:
    """`run_steadfit` maps the result of `data` (a DataFrame if there are peers) to numbers."""

    name: str
    data: Callable[[], Any]
    run_steadfit: Callable[[Any], Any]
    peers: Sequence[Peer] = ()
    max_seconds: float | None = None
    max_megabytes: float | None = None
    repeat: bool = True  # False: time the first call, as for a cold start.


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    answer: list[float]


def measure_best_time(
    call: Callable[[], Any], repeat: bool, repeat_threshold: float
) -> tuple[float, Any]:
    times: list[float] = []
    while True:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        if (
            not repeat
            or times[0] > repeat_threshold
            or sum(times[1:]) > REPEAT_BUDGET_SECONDS
            or len(times) > 50
        ):
            return min(times), answer


def get_peak_megabytes() -> float:
    """Return the peak RSS of this process or its largest child.

    VmHWM is preferred on Linux because, unlike ru_maxrss, it excludes the parent's pages.
    """
    status = Path("/proc/self/status")
    own_peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if status.exists():
        own_peak_kilobytes = float(status.read_text().split("VmHWM:")[1].split()[0])
    return max(own_peak_kilobytes, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def record_timing(
    call: Callable[[], Any],
    directory: Path,
    repeat: bool = True,
    repeat_threshold: float = REPEAT_THRESHOLD_SECONDS,
) -> None:
    seconds, answer = measure_best_time(call, repeat, repeat_threshold)
    numbers = np.ravel(np.asarray([] if answer is None else answer, dtype=float)).tolist()
    (directory / "result.json").write_text(json.dumps([seconds, get_peak_megabytes(), numbers]))


_PYTHON_TEMPLATE = """
import pickle, sys, pathlib
sys.path.insert(0, {benchmark_directory!r})
import numpy as np, pandas as pd
from harness import record_timing
directory = pathlib.Path({directory!r})
data = pd.DataFrame(pickle.loads((directory / "data.pickle").read_bytes()))
scope = dict(np=np, pd=pd, data=data)
exec({setup!r}, scope)
code = compile({code!r}, "peer", "exec")
record_timing(lambda: exec(code, scope) or scope.get("answer"), directory)
"""

_R_TEMPLATE = """
suppressMessages({{ {setup} }})
data <- read.csv("{directory}/data.csv", stringsAsFactors = TRUE, check.names = FALSE)
call <- function() {{ answer <- NULL; {code}
  answer }}
times <- c()
repeat {{
  start <- Sys.time(); answer <- call()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (times[1] > {threshold} || sum(times[-1]) > {budget} || length(times) > 50) break
}}
peak <- tryCatch(as.numeric(gsub("\\\\D", "", grep("VmHWM", readLines("/proc/self/status"),
  value = TRUE))) / 1024, error = function(e) 0)
numbers <- paste(sub("^NA$", "NaN", sprintf("%.17g", as.numeric(answer))), collapse = ",")
cat(sprintf("[%.9g, %.1f, [%s]]", min(times), peak, gsub("Inf", "Infinity", numbers)),
  file = "{directory}/result.json")
"""


def _run_timing_process(command: list[str], directory: Path, timeout: float) -> Timing | str:
    """Run `command` and return its timing, or the reason for its failure."""
    (directory / "result.json").unlink(missing_ok=True)
    if not shutil.which(command[0]):
        return f"skipped: {command[0]} is not installed"
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"stopped after {timeout:.0f} s"
    if process.returncode:
        lines = [line for line in process.stderr.splitlines() if line != "Execution halted"]
        return f"failed: {' '.join(lines[-2:]).strip()[-200:]}"
    return Timing(*json.loads((directory / "result.json").read_text()))


def time_peer(peer: Peer, data: pd.DataFrame, directory: Path) -> Timing | str:
    values = {"setup": peer.setup, "code": peer.code, "directory": str(directory)}
    if peer.language == "R":
        if not (directory / "data.csv").exists():
            data.to_csv(directory / "data.csv", index=False, na_rep="NA")
        (directory / "peer.R").write_text(
            _R_TEMPLATE.format(
                threshold=REPEAT_THRESHOLD_SECONDS, budget=REPEAT_BUDGET_SECONDS, **values
            )
        )
        return _run_timing_process(
            ["Rscript", str(directory / "peer.R")], directory, PEER_TIMEOUT_SECONDS
        )
    # Plain arrays, because the peer's pandas may be another version.
    columns = {name: np.asarray(column) for name, column in data.items()}
    (directory / "data.pickle").write_bytes(pickle.dumps(columns))
    script = _PYTHON_TEMPLATE.format(benchmark_directory=str(Path(__file__).parent), **values)
    python = os.environ.get("STEADFIT_PEER_PYTHON", sys.executable)
    python = sys.executable if peer.use_same_python else python
    return _run_timing_process([python, "-c", script], directory, PEER_TIMEOUT_SECONDS)


def compare_answers(steadfit_timing: Timing, peer_timing: Timing, peer: Peer) -> str:
    """Describe whether the results agree within `peer.tolerance`."""
    if peer.tolerance is None:
        return f"not compared: {peer.incomparable_reason}"
    actual, expected = np.array(steadfit_timing.answer), np.array(peer_timing.answer)
    if actual.shape != expected.shape or not len(actual):
        return f"DISAGREE: {len(actual)} numbers against {len(expected)}"
    relative_error = np.abs(actual - expected).max() / (np.abs(actual).max() or 1.0)
    return (
        f"{'agree to' if relative_error <= peer.tolerance else 'DISAGREE by'} {relative_error:.0e}"
    )


def benchmark_case(module: str, case_index: int, case: Case) -> tuple[list[str], bool]:
    """Return the lines of a Markdown table, and whether every comparison and target passed."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, runner = Path(directory_name), str(Path(__file__).with_name("run.py"))
        steadfit_timing = _run_timing_process(
            [sys.executable, runner, "--one", module, str(case_index), directory_name],
            directory,
            900,
        )
        if isinstance(steadfit_timing, str):
            return [f"| {case.name} | {steadfit_timing} | | | | | |"], False
        limits = [
            (steadfit_timing.seconds, case.max_seconds, "s"),
            (steadfit_timing.megabytes, case.max_megabytes, "MB"),
        ]
        remarks = [
            f"{'within' if value <= limit else 'MISSED'} {limit:,g} {unit}"
            for value, limit, unit in limits
            if limit is not None
        ]
        seconds, megabytes = steadfit_timing.seconds, steadfit_timing.megabytes
        row_prefix = f"| {case.name} | {seconds:.3g} s | {megabytes:,.0f} MB |"
        data = case.data() if case.peers else None
        lines = []
        for peer in case.peers:
            peer_timing = time_peer(peer, data, directory)
            if isinstance(peer_timing, str):
                lines.append(
                    f"{row_prefix} {peer.name} | | | {'; '.join([peer_timing, *remarks])} |"
                )
            else:
                ratio = peer_timing.seconds / steadfit_timing.seconds
                remarks.insert(0, compare_answers(steadfit_timing, peer_timing, peer))
                if peer.target is not None and ratio < peer.target:
                    remarks.append(f"MISSED {peer.target:g}x")
                cost = f"{peer_timing.seconds:.3g} s, {peer_timing.megabytes:,.0f} MB"
                lines.append(
                    f"{row_prefix} {peer.name} | {cost} | {ratio:,.1f}x | {'; '.join(remarks)} |"
                )
            row_prefix, remarks = "| | | |", []
        lines = lines or [f"{row_prefix} | | | {'; '.join(remarks)} |"]
    return lines, not any("MISSED" in line or "DISAGREE" in line for line in lines)
