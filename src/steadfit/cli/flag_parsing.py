"""From declared flags to argparse arguments, and from their values to keyword options."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from steadfit.declarations.base import Flag

Options = dict[str, Any]


def add_flags(parser: argparse.ArgumentParser, heading: str, flags: Sequence[Flag]) -> None:
    group = parser.add_argument_group(heading)
    for flag in flags:
        argument_options: Options = {"action": "append_const", "const": flag.switch_value}
        if flag.metavar:
            argument_options = {
                "action": "append",
                "type": flag.parse_value,
                "metavar": flag.metavar,
            }
        group.add_argument(
            f"--{flag.name}",
            dest=flag.name,
            help=flag.help,
            required=flag.required,
            **argument_options,
        )


def collect_options(
    flags: Sequence[Flag], parsed: Options, fail: Callable[[str], NoReturn]
) -> Options:
    """Return the given `flags` by keyword. `fail` reports a usage error."""
    options = {}
    for flag in flags:
        if values := parsed[flag.name]:
            if flag.combine_values is None and any(value != values[0] for value in values):
                fail(f"--{flag.name} is given more than once. Give it one value.")
            try:
                options[flag.keyword] = (
                    flag.combine_values(values) if flag.combine_values else values[0]
                )
            except argparse.ArgumentTypeError as error:
                fail(f"argument --{flag.name}: {error}")
    return options
