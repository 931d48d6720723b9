"""Tests by term, LS-means, differences, standardized risks and functions of the parameters."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import (
    NamedExtraResults,
    create_table_extra,
    select_options,
)
from steadfit.errors import SteadfitError
from steadfit.inference.hypotheses import parse_anova_type
from steadfit.rendering.document import Table
from steadfit.rendering.formatting import format_confidence


def compute_anova(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    for kind in options["anova"]:
        table = fit.view.build_anova_block(kind)
        table = replace(table, frame=table.frame.rename_axis("term"))
        yield create_table_extra(f"anova_{parse_anova_type(kind)}", table)


def compute_lsmeans(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    for term in options["lsmeans"]:
        means = fit.lsmeans(term, alpha=fit.limit_alpha, **_select_mean_options(options))
        title = f"LS-means of {term}, with {format_confidence(fit.limit_alpha)} limits"
        table = Table(title, means, _describe_population(options))
        yield create_table_extra(f"lsmeans_{_format_file_stem(term)}", table)


def compute_pairwise(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    mean_options, note = _select_mean_options(options), _describe_population(options)
    for term in options["pairwise"]:
        stem = _format_file_stem(term)
        differences = fit.pairwise(term, **_select_test_options(fit, options, term), **mean_options)
        title = f"Differences by {term}, first level minus second"
        yield create_table_extra(
            f"pairwise_{stem}", _build_comparison_table(fit, title, differences, note)
        )
        if "slice" in options:
            title = f"Tests of {term} within each level of {':'.join(options['slice'])}"
            tests = fit.slice_tests(term, **mean_options)
            yield create_table_extra(f"slices_{stem}", Table(title, tests))


def compute_risks(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    variance = select_options(options, "variance")
    for term in options["risks"]:
        stem, confidence = _format_file_stem(term), format_confidence(fit.limit_alpha)
        risks = fit.standardized_risks(term, alpha=fit.limit_alpha, **variance)
        title = f"Standardized risks by {term}, with {confidence} limits"
        note = f"Variance: {risks.attrs['variance']}."
        yield create_table_extra(f"risks_{stem}", Table(title, risks, note))
        for measure in options.get("measure", ["difference", "ratio"]):
            test_options = _select_test_options(fit, options, term)
            comparisons = fit.compare_risks(term, measure=measure, **test_options, **variance)
            title = f"Standardized risks by {term}: {measure} of the first level to the second"
            note = "" if measure.lower() == "difference" else "The estimate is the log ratio."
            yield create_table_extra(
                f"risk_{_format_file_stem(measure.lower())}_{stem}",
                _build_comparison_table(fit, title, comparisons, note),
            )


def compute_estimates(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    functions = fit.estimate(options["estimate"], alpha=fit.limit_alpha).rename_axis("function")
    title = f"Functions of the parameters, with {format_confidence(fit.limit_alpha)} limits"
    yield create_table_extra("estimates", Table(title, functions))


def _select_mean_options(options: Options) -> Options:
    keywords = {"at": "at", "slice": "by", "margins": "weights"}
    return {keyword: options[name] for name, keyword in keywords.items() if name in options}


def _select_test_options(fit: Any, options: Options, term: str) -> Options:
    control = options.get("control")
    if isinstance(control, dict):
        terms = [*options.get("pairwise", []), *options.get("risks", [])]
        if unknown := [name for name in control if name not in terms]:
            raise SteadfitError(f"--control names {unknown[0]}, which is not a compared term.")
        control = control.get(term)
    test_options = select_options(options, "adjust", "alternative")
    return test_options | {"control": control, "alpha": fit.limit_alpha}


def _describe_population(options: Options) -> str:
    sentences = [f"At {name} = {value:g}." for name, value in options.get("at", {}).items()]
    if "margins" in options:
        sentences.append(f"Other class variables have {options['margins']} weights.")
    return " ".join(sentences)


def _build_comparison_table(fit: Any, title: str, frame: pd.DataFrame, note: str) -> Table:
    method = {name: frame.attrs[name] for name in ("adjust", "alternative") if name in frame.attrs}
    note = f"With {format_confidence(fit.limit_alpha)} limits. {note}".strip()
    return Table(f"{title} (adjustment: {method['adjust']})", frame.assign(**method), note)


def _format_file_stem(term: str) -> str:
    return "_".join(re.findall(r"\w+", term))[:80]
