"""Errors and warnings on standard error."""

from steadfit.cli.streams import write_stderr
from steadfit.rendering.formatting import escape_control_characters

MAX_MESSAGE_COUNT = 20


def print_diagnostic(severity: str, message: str) -> None:
    write_stderr(f"steadfit: {severity}: {escape_control_characters(message)}\n")


def print_diagnostics(severity: str, messages: list[str]) -> None:
    for message in messages[:MAX_MESSAGE_COUNT]:
        print_diagnostic(severity, message)
    if len(messages) > MAX_MESSAGE_COUNT:
        print_diagnostic(severity, f"and {len(messages) - MAX_MESSAGE_COUNT:,} more.")
