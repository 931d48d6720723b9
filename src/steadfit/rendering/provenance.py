"""Reproducibility information: the calls, the dropped rows and the library versions."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from steadfit.rendering.document import Block, Code, KeyValueTable
from steadfit.rendering.report import Section

_MAX_OPTION_LENGTH = 2000
_LIBRARIES = ("steadfit", "numpy", "scipy", "pandas", "numba")


def format_call(function: str, arguments: Sequence[str], options: Mapping[str, object]) -> str:
    """Format a call as Python source. `arguments` are already source text.

    >>> format_call("fit", ["data"], {"knots": np.array([1.0, 2.5]), "ref": {"g": np.int64(3)}})
    "fit(data, knots=[1.0, 2.5], ref={'g': 3})"
    """
    texts = {name: repr(_convert_to_literal(value)) for name, value in options.items()}
    keyword_arguments = [
        f"{name}={text if len(text) <= _MAX_OPTION_LENGTH else '...'}"
        for name, text in texts.items()
    ]
    return f"{function}({', '.join([*arguments, *keyword_arguments])})"


def _convert_to_literal(value: object) -> object:
    if isinstance(value, Mapping | pd.Series):
        return {_convert_to_literal(key): _convert_to_literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_convert_to_literal, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic | pd.Index) else value


@cache
def _format_versions() -> str:
    from importlib.metadata import version

    versions = [f"{name} {version(name)}" for name in _LIBRARIES]
    return ", ".join([*versions, f"Python {sys.version.split()[0]}"])


def build_reproducibility_section(
    calls: Sequence[str], dropped: str, seed: int | None = None
) -> Section:
    """Build the last section of a report. `dropped` describes the unused input rows."""
    facts: dict[str, object] = {} if seed is None else {"Seed": str(seed)}
    facts |= {"Rows not used": dropped or "none", "Versions": _format_versions()}
    code: list[Block] = [Code(["import steadfit as sf", *calls])] if calls and all(calls) else []
    return Section("To repeat this", [*code, KeyValueTable(facts)])
