"""The subcommands that fit no model: one module for each, named after it, that defines `COMMAND`.

`--help` imports every such module, so it must import NumPy only inside its `run` function.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules


@dataclass(frozen=True)
class Command:
    """`run` takes the parsed arguments, and returns the exit status or raises `SteadfitError`."""

    help: str
    add_arguments: Callable[[ArgumentParser], object]
    run: Callable[[Namespace], int]


def load_commands() -> dict[str, Command]:
    """Return the subcommands of this package by name."""
    names = (module.name for module in iter_modules(__path__))
    return {name: import_module(f"{__name__}.{name}").COMMAND for name in names}
