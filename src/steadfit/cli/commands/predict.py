"""`steadfit predict`: score a file with a saved model."""

from argparse import ArgumentParser, Namespace
from typing import NoReturn

from steadfit.cli.commands import Command
from steadfit.cli.flag_parsing import add_flags, collect_options
from steadfit.cli.flags import READ_FLAGS
from steadfit.declarations import values
from steadfit.declarations.base import Flag
from steadfit.errors import SteadfitError

PREDICTION_FLAGS = (
    Flag("interval", "KIND", "confidence or prediction limits"),
    Flag(
        "conf-level", "P", "their confidence level (default: 0.95)", values.parse_confidence_level
    ),
    Flag("scale", "SCALE", "response or link; for coxph, link or risk"),
    Flag("no-random", "", "lme: predict for a new group", option="random", switch_value=False),
    Flag(
        "survival",
        "TIMES",
        "coxph: add the survival probability at these times",
        values.parse_numbers,
        values.concatenate_lists,
        "survival_times",
    ),
    Flag(
        "on-error",
        "WHAT",
        "raise (default), or skip: score the other rows, and give a reason beside each skipped one",
    ),
)
FILE_FLAGS = (
    Flag("id", "COLUMN", "copy this column to the output (default: number the rows from 1)"),
    Flag(
        "by",
        "COLUMN",
        "the group column of a model saved with --by, if FILE names it differently",
        combine_values=list,
    ),
    Flag("output", "FILE", "write CSV, or Parquet by its extension (default: standard output)"),
    Flag("ignore-saved-options", "", "read FILE without the reading flags of the fit"),
)
_FLAG_GROUPS = {
    "the predictions": PREDICTION_FLAGS,
    "input and output": FILE_FLAGS,
    "reading FILE, to override the flags of the fit": READ_FLAGS,
}


def _add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL.json FILE [flags]"
    parser.add_argument("model", metavar="MODEL.json", help="a file that --save or fit.save wrote")
    parser.add_argument("file", metavar="FILE", help="the rows to score, or - for standard input")
    for heading, flags in _FLAG_GROUPS.items():
        add_flags(parser, heading, flags)


def _raise_usage_error(message: str) -> NoReturn:
    raise SteadfitError(message)


def _run_command(arguments: Namespace) -> int:
    predict_options, file_options, read_options = (
        collect_options(flags, vars(arguments), _raise_usage_error)
        for flags in _FLAG_GROUPS.values()
    )
    from steadfit.cli.scoring.run import score_file

    score_file(arguments.model, arguments.file, predict_options, file_options, read_options)
    return 0


COMMAND = Command("score a file with a saved model", _add_arguments, _run_command)
