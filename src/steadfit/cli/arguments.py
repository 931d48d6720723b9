"""Parsing of the command-line arguments."""

import argparse
import difflib
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from steadfit import __version__
from steadfit.cli.commands import load_commands
from steadfit.cli.flag_parsing import add_flags, collect_options
from steadfit.cli.flags import OUTPUT_FLAGS, READ_FLAGS, RUN_FLAGS, SEARCH_FLAGS
from steadfit.cli.streams import write_stderr, write_stdout
from steadfit.declarations.base import Flag
from steadfit.declarations.registry import list_model_names, load_declaration
from steadfit.errors import SteadfitError

Options = dict[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    """A parsed model subcommand. The option dicts hold only the given flags, by Python keyword."""

    command: str  # The shell-quoted command line.
    model: str
    file: str
    formulas: list[str]
    fit_options: Options
    extras: Options
    run_options: Options
    search_options: Options
    output_options: Options
    read_options: Options


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"steadfit: error: {message}\nSee {self.prog} --help.\n")

    def _print_message(self, message: str, file: object = None) -> None:
        # argparse sends help, the version and errors through this method, and ignores OSError.
        try:
            (write_stderr if file is sys.stderr else write_stdout)(message)
        except SteadfitError as error:
            self.exit(2, f"steadfit: error: {error}\n")


def get_flag_groups(model: str) -> dict[tuple[str, str], Sequence[Flag]]:
    """Return the flags of `model`, keyed by `ModelRequest` field and help heading."""
    declaration = load_declaration(model)
    return {
        ("fit_options", "the model"): declaration.options,
        ("extras", "extra results"): declaration.extras,
        ("run_options", "the run"): RUN_FLAGS,
        ("search_options", "with --search"): (*SEARCH_FLAGS, *declaration.search_options),
        ("output_options", "output"): OUTPUT_FLAGS,
        ("read_options", "the file, only where a message asks"): READ_FLAGS,
    }


def parse_arguments(arguments: Sequence[str]) -> ModelRequest | Callable[[], int]:
    """Parse `arguments`. --help exits with status 0, and a usage error with status 2.

    Return a request for a model subcommand, or a callable that runs any other subcommand.
    """
    # Two parsers, because argparse subparsers do not allow flags between positional arguments.
    model = _build_main_parser().parse_args(arguments[:1] or ["--help"]).model
    if (subcommand := load_commands().get(model)) is not None:
        parser = _ArgumentParser(
            prog=f"steadfit {model}", description=subcommand.help, allow_abbrev=False
        )
        subcommand.add_arguments(parser)
        return partial(subcommand.run, parser.parse_intermixed_args(arguments[1:]))
    parser, groups = _build_model_parser(model), get_flag_groups(model)
    parsed, unknown = parser.parse_known_intermixed_args(arguments[1:])
    if unknown:
        known_flags = [f"--{flag.name}" for flags in groups.values() for flag in flags]
        close_matches = difflib.get_close_matches(unknown[0].split("=")[0], known_flags, n=1)
        hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
        parser.error(f"{model} has no flag {unknown[0]}.{hint}")
    for formula in parsed.formulas:
        if "~" not in formula or not all(map(str.strip, formula.split("~"))):
            parser.error(
                f'{formula!r} is not a formula. Put each in quotes, after the file: "y ~ x".'
            )
    options = {
        field: collect_options(flags, vars(parsed), parser.error)
        for (field, _), flags in groups.items()
    }
    command = shlex.join(["steadfit", *arguments])
    return ModelRequest(command, model, parsed.file, parsed.formulas, **options)


def _build_main_parser() -> _ArgumentParser:
    models = {name: load_declaration(name).help for name in list_model_names()}
    commands = {name: command.help for name, command in load_commands().items()}
    sections = "".join(
        f"\n\n{heading}:" + "".join(f"\n  {name:7} {text}" for name, text in entries.items())
        for heading, entries in (("models", models), ("other commands", commands))
        if entries
    )
    parser = _ArgumentParser(
        prog="steadfit",
        usage="steadfit MODEL FILE FORMULA... [flags]",
        description="Fit a model, then learn which rows disagree with it and what they change."
        + sections,
        epilog='example:\n  steadfit lm data.csv "y ~ x + group" --search\n\n'
        "`steadfit MODEL --help` lists the flags of a model.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "model", metavar="MODEL", choices=[*models, *commands], help=argparse.SUPPRESS
    )
    parser.add_argument("--version", action="version", version=f"steadfit {__version__}")
    return parser


def _build_model_parser(model: str) -> _ArgumentParser:
    declaration = load_declaration(model)
    parser = _ArgumentParser(
        prog=f"steadfit {model}",
        usage="%(prog)s FILE FORMULA... [flags]",
        description=f"Fit a {declaration.help}.\n\n"
        f"example:\n  %(prog)s data.csv {declaration.example}",
        epilog="The exit status is 0 on success, 1 if some fits failed, and 2 for bad input.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("file", metavar="FILE", help="the data, or - for standard input")
    parser.add_argument("formulas", metavar="FORMULA", nargs="+", help="one or more, in quotes")
    for (_, heading), flags in get_flag_groups(model).items():
        add_flags(parser, heading, flags)
    return parser
