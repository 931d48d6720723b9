"""Helpers that the tests share."""

import json
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent


@cache
def load_reference(name):
    """Load the reference values that `tests/reference/NAME.R` recorded."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())
