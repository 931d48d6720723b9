"""Every Python option has its flag, and a flag gives what the option gives."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

import steadfit as sf
from steadfit.cli.arguments import get_flag_groups
from steadfit.cli.flags import READ_FLAGS, SEARCH_FLAGS
from steadfit.declarations.registry import list_model_names, load_declaration
from steadfit.design.class_options import ClassOptions

DECLARATIONS = {name: load_declaration(name) for name in list_model_names()}


def get_option_names(function):
    parameters = inspect.signature(function).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    takes_classes = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return (names | set(ClassOptions.__annotations__ if takes_classes else ())) - {"seed"}


@pytest.mark.parametrize(
    ("function", "flags"),
    [
        *((name, declaration.options) for name, declaration in DECLARATIONS.items()),
        ("read_table", READ_FLAGS),
        ("forward_search", [*SEARCH_FLAGS, *DECLARATIONS["lme"].search_options]),
    ],
    ids=[*DECLARATIONS, "read_table", "forward_search"],
)
def test_flags_match_python_options(function, flags):
    assert {flag.keyword for flag in flags} == get_option_names(getattr(sf, function))


def test_command_docs_list_exactly_the_declared_flags():
    page = (Path(__file__).parents[2] / "docs/command.md").read_text(encoding="utf-8")
    flags = {
        flag.name
        for model in DECLARATIONS
        for group in get_flag_groups(model).values()
        for flag in group
    }
    assert set(re.findall(r"--([a-z][-a-z]*)", page)) == flags | {"help", "version"}


CASES = [
    ("lm", "mtcars", "mpg ~ C(cyl)", "--ref 6 --weights wt", {"ref": 6, "weights": "wt"}),
    (
        "lm",
        "warpbreaks",
        "breaks ~ wool * tension",
        "--coding wool=effect --order tension=L,M,H --descending wool --missing-level all",
        {
            "coding": {"wool": "effect"},
            "order": {"tension": ["L", "M", "H"]},
            "descending": {"wool": True},
            "missing": True,
        },
    ),
    (
        "glm",
        "warpbreaks",
        "breaks ~ wool",
        "--family poisson --link 0.5 --dispersion pearson",
        {"family": "poisson", "link": 0.5, "dispersion": "pearson"},
    ),
    (
        "lme",
        "penicillin",
        "diameter ~ 1",
        "--random 1|plate --random 1|sample --ml",
        {"random": ["1|plate", "1|sample"], "reml": False},
    ),
    (
        "coxph",
        "veteran",
        "Surv(time, status) ~ karno",
        "--ties breslow --strata celltype",
        {"ties": "breslow", "strata": "celltype"},
    ),
    (
        "nls",
        "puromycin",
        "rate ~ Vm*conc/(K + conc)",
        "--start Vm=200 --start K=0.05 --bounds K=0:,Vm=:900",
        {"start": {"Vm": 200, "K": 0.05}, "bounds": {"K": (0, None), "Vm": (None, 900)}},
    ),
    ("cgam", "rubber", "loss ~ s.decr(hard) + s(tens)", "--pen 2,5", {"pen": [2, 5]}),
    ("wps", "rubber", "loss ~ dd(hard, tens)", "--pen 2 --cpar 1.5", {"pen": 2, "cpar": 1.5}),
    (
        "redmon",
        "cars",
        "dist ~ speed",
        "--method up --alpha 0.1 --null normal --seed 3",
        {"method": "up", "alpha": 0.1, "null": "normal", "seed": 3},
    ),
]


@pytest.mark.parametrize(("model", "data", "formula", "flags", "options"), CASES)
def test_flags_and_python_options_give_equal_fits(
    run_command, model, data, formula, flags, options
):
    (fit,) = run_command(model, data, formula, *shlex.split(flags), "--json").fits
    expected = getattr(sf, model)(formula, sf.datasets.load(data), **options)
    assert fit == {"group": {}} | expected.to_dict()


EXTRAS = {
    "lm": (
        "warpbreaks",
        "'breaks ~ wool * tension' --anova I --lsmeans wool:tension --pairwise tension "
        "--adjust none --influence --fan --powers=-1,0 --added-variable --interval prediction",
        "anova_1 lsmeans_wool_tension pairwise_tension influence fan added_variable",
    ),
    "glm": (
        "birthwt",
        "'low ~ C(race) + lwt' --family binomial --anova 2 --lsmeans race --at lwt=100",
        "anova_2 lsmeans_race",
    ),
    "lme": ("orthodont", "'distance ~ Sex' --random 1|Subject --pairwise Sex", "pairwise_Sex"),
    "coxph": (
        "veteran",
        "'Surv(time, status) ~ celltype' --ph-test --survival 30,90 --pairwise celltype --anova 3",
        "ph_test survival pairwise_celltype anova_3",
    ),
    "nls": ("puromycin", "'rate ~ SSmicmen(conc, Vm, K)' --estimate Vm/K", "estimates"),
    "wps": ("rubber", "'loss ~ dd(hard, tens)' --interval confidence", ""),
    "redmon": ("cars", "'dist ~ speed' --bootstrap 20", "bootstrap"),
}


@pytest.mark.parametrize("model", EXTRAS)
def test_extra_results_appear_in_json_tables_and_summary(run_command, model):
    data, flags, names = EXTRAS[model]
    arguments = [*shlex.split(flags), "--predict", "data.csv"]
    (fit,) = run_command(model, data, *arguments, "--json", "--out", "out").fits
    assert len(fit["predictions"]) == len(sf.datasets.load(data))
    for name in names.split():
        assert fit[name]
        assert list(Path("out").glob(f"{name}*.csv"))
    assert "Predictions" in run_command(model, data, *arguments).stdout


def test_summary_tables_are_not_duplicated(run_command):
    flags = "--anova", "3", "--anova", "2", "--ph-test", "--report", "fit.html"
    text = run_command("coxph", "veteran", "Surv(time, status) ~ celltype", *flags).stdout
    for title in ("Type III tests", "Type II tests", "Proportional hazards"):
        assert text.splitlines().count(title) == 1
    assert Path("fit.html").read_text(encoding="utf-8").count("Type III tests") == 1


def test_lsmeans_and_predictions_by_hand(run_command):
    data = sf.datasets.load("cars")[:4].assign(g=list("aabb"), y=[1, 3, 10, 14])
    (fit,) = run_command(
        "lm", data, "y ~ g", "--lsmeans", "g", "--predict", "data.csv", "--json"
    ).fits
    assert {row["g"]: row["estimate"] for row in fit["lsmeans_g"]} == pytest.approx(
        {"a": 2, "b": 12}
    )
    assert fit["predictions"][2] == pytest.approx({"row": 3, "fit": 12})
