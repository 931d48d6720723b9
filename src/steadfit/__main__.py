"""`python -m steadfit` is the `steadfit` command."""

import sys

from steadfit.cli import run_program

if __name__ == "__main__":
    sys.exit(run_program())
