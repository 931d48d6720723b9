"""Linear functions that are written on the command line, and their joint tests."""

import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import NamedExtraResults, create_table_extra, select_options
from steadfit.errors import SteadfitError
from steadfit.rendering.document import Table
from steadfit.rendering.formatting import format_confidence

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WEIGHT_LIST_PATTERN = re.compile(rf"(.+?)\s*=\s*((?:[-+]?{_NUMBER}[\s,]*+)++)")
_ADDEND_PATTERN = re.compile(rf"\s*([-+]?)\s*(?:({_NUMBER})\s*\*\s*)?([^-+*=]+)")
_LEVEL_PATTERN = re.compile(r"([^\[]+)\[(.*)\]")


def compute_contrasts(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    estimates, tests = [], {}
    for text in options["contrast"]:
        rows = [row.strip() for row in text.split(";")]
        functions = [parse_contrast(row, fit.names) for row in rows]
        table = fit.estimate(
            functions, alpha=fit.limit_alpha, **select_options(options, "alternative")
        )
        estimates.append(table.set_axis(rows))
        if len(rows) > 1:
            tests[text] = fit.contrast(functions)
    sides = options.get("alternative", "two-sided")
    title = f"Contrasts, with {format_confidence(fit.limit_alpha)} limits (alternative: {sides})"
    yield create_table_extra(
        "contrasts", Table(title, pd.concat(estimates).rename_axis("contrast"))
    )
    if tests:
        frame = pd.DataFrame(tests).T.rename_axis("contrast").astype({"df": int})
        yield create_table_extra("contrast_tests", Table("Joint tests of contrasts", frame))


def parse_contrast(text: str, coefficient_names: Collection[str]) -> dict[str, Any]:
    """Convert a list of weights or a sum to the dict that `estimate` accepts.

    >>> parse_contrast("arm=-1,0,1", [])
    {'arm': [-1.0, 0.0, 1.0]}
    >>> parse_contrast("0.5*arm[low-dose] - arm[none] + x", ["x"])
    {'arm': {'low-dose': 0.5, 'none': -1.0}, 'x': 1.0}
    """
    if match := _WEIGHT_LIST_PATTERN.fullmatch(text):
        return {match[1]: [float(item) for item in re.findall(f"[-+]?{_NUMBER}", match[2])]}
    function: dict[str, Any] = {}
    masked, position = _mask_brackets(text), 0
    while position < len(text) or not function:
        if not (match := _ADDEND_PATTERN.match(masked, position)):
            raise SteadfitError(
                f"Cannot read the contrast {text!r}. Write a weight for each level, as in "
                '"arm=-1,0,1", or a sum, as in "arm[high] - arm[placebo]" or "2*x - z".'
            )
        position, name = match.end(), text[match.start(3) : match.end()].strip()
        weights = function
        if name not in coefficient_names and (level := _LEVEL_PATTERN.fullmatch(name)):
            weights, name = function.setdefault(level[1].strip(), {}), level[2]
        if not isinstance(weights, dict) or isinstance(weights.get(name), dict):
            raise SteadfitError(f"{text!r} uses a class variable both with and without a level.")
        weights[name] = weights.get(name, 0.0) + float(match[1] + (match[2] or "1"))
    return function


def _mask_brackets(text: str) -> str:
    """Replace the characters inside brackets, so that a sign in a level is not an operator."""
    depth, characters = 0, []
    for character in text:
        depth += (character in "([") - (character in ")]")
        characters.append("_" if depth > 0 else character)
    return "".join(characters)
