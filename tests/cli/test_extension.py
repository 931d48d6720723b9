"""A model or a subcommand is added by new modules alone."""

import subprocess
import sys
import textwrap

import pytest

import steadfit as sf
from steadfit import models
from steadfit.cli import commands, main
from steadfit.declarations import models as declared_models

DECLARATION = """
    from steadfit.declarations.base import ModelDeclaration
    from steadfit.declarations.shared_flags import ANOVA

    DECLARATION = ModelDeclaration(
        name="toy", title="Toy model", view_path="fits.effects:EffectsFitView",
        statistics={"sigma": "Toy SD"}, help="toy model", example="", options=(), extras=(ANOVA,),
    )
"""
FITTER = """
    from dataclasses import fields
    from steadfit.declarations.models.toy import DECLARATION
    from steadfit.models.lm import LinearFit, lm

    class ToyFit(LinearFit):
        declaration = DECLARATION

    def toy(formula, data):
        fit = lm(formula, data)
        return ToyFit(**{field.name: getattr(fit, field.name) for field in fields(fit)})
"""
SUBCOMMAND = """
    from steadfit.cli.commands import Command

    COMMAND = Command(
        "exit with a status",
        lambda parser: parser.add_argument("status", type=int),
        lambda arguments: arguments.status,
    )
"""


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    def write_module(package, name, source):
        directory = tmp_path / package.__name__
        directory.mkdir()
        (directory / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(directory)])

    return write_module


def test_a_declared_model_has_a_subcommand_a_view_and_a_blind_view(add_module, tmp_path):
    add_module(declared_models, "toy", DECLARATION)
    add_module(models, "toy", FITTER)
    sf.datasets.load("warpbreaks").to_csv(tmp_path / "data.csv", index=False)
    # A new process, because `steadfit` lists the models when it is first executed.
    script = f"""
        import importlib, steadfit.declarations.models, steadfit.models
        steadfit.declarations.models.__path__ = {declared_models.__path__!r}
        steadfit.models.__path__ = {models.__path__!r}
        importlib.reload(steadfit)
        from steadfit.cli import main
        for flags in (["--anova", "1"], ["--blind", "wool"]):
            assert main(["toy", "data.csv", "breaks ~ wool", *flags]) == 0
    """
    arguments = [sys.executable, "-c", textwrap.dedent(script)]
    output = subprocess.check_output(arguments, cwd=tmp_path, text=True)
    full, blind = output.split("Toy model, blind to wool")
    assert "Toy SD" in full
    assert "Type I tests" in full
    assert "Toy SD" not in blind


def test_a_module_in_commands_is_a_subcommand(add_module, capsys):
    add_module(commands, "leave", SUBCOMMAND)
    assert main(["leave", "7"]) == 7
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "leave   exit with a status" in capsys.readouterr().out


def test_declarations_import_no_numpy():
    script = (
        "import sys; from steadfit.cli.arguments import parse_arguments; "
        "parse_arguments(['lme', 'data.csv', 'y ~ x', '--random', '1 | g']); print(*sys.modules)"
    )
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
