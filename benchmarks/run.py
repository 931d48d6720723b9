"""Run the benchmarks: all of them, or `python benchmarks/run.py lm search:10,000`.

Text after the colon selects the cases whose names contain it.
"""

import sys
from importlib import import_module
from pathlib import Path

from harness import benchmark_case, record_timing

HEADER = "| Case | steadfit | Peak | Peer | Peer's cost | Ratio | Remarks |\n" + "|---" * 7 + "|"


def time_case(module: str, case_index: str, directory: str) -> None:
    case = import_module(module).CASES[int(case_index)]
    data = case.data()
    # A higher threshold than for peers, because the first call may include JIT compilation.
    record_timing(
        lambda: case.run_steadfit(data), Path(directory), case.repeat, repeat_threshold=20.0
    )


def main(selections: list[str]) -> int:
    modules = sorted(path.stem for path in Path(__file__).parent.glob("bench_*.py"))
    all_passed = True
    for selection in selections or [name.removeprefix("bench_") for name in modules]:
        area, _, name_filter = selection.partition(":")
        print(f"\n### {area}\n\n{HEADER}", flush=True)
        for case_index, case in enumerate(import_module(f"bench_{area}").CASES):
            if name_filter in case.name:
                lines, passed = benchmark_case(f"bench_{area}", case_index, case)
                print("\n".join(lines), flush=True)
                all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(time_case(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:]))
