"""Standard output and standard error, either of which may be closed or full."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from steadfit.errors import SteadfitError


def write_stdout(text: str) -> None:
    """Write and flush. A closed pipe raises BrokenPipeError, any other failure SteadfitError."""
    if sys.stdout is None:
        raise SteadfitError("Cannot write to standard output: it is closed.")
    try:
        _write_stream(sys.stdout, text)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SteadfitError(f"Cannot write to standard output: {error.strerror}.") from error


def write_stderr(text: str) -> None:
    """Write and flush if possible. A diagnostic that cannot be written must not abort the run."""
    if sys.stderr is not None:
        with suppress(OSError):
            _write_stream(sys.stderr, text)


def _write_stream(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise the interpreter flushes the buffer again at exit, and exits with status 120.
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        raise
