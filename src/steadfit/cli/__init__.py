"""The `steadfit` command. NumPy and pandas are imported only after the arguments are parsed."""

import gc
import io
import logging
import sys
from collections.abc import Sequence

from steadfit.cli.arguments import ModelRequest, parse_arguments
from steadfit.cli.streams import write_stderr
from steadfit.errors import SteadfitError
from steadfit.interrupts import guard_interrupts

EXIT_BAD_INPUT = 2
# Shell convention: 128 plus the signal number of SIGINT and of SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def run_program() -> int:
    """Configure garbage collection and logging for the process, and run `main`."""
    # Garbage collection of the libraries' objects, during import and again at exit,
    # would take a large share of a short run.
    gc.set_threshold(500_000)
    # The library logs the reason for a delay, such as JIT compilation.
    handler, logger = logging.StreamHandler(), logging.getLogger("steadfit")
    handler.setFormatter(logging.Formatter("steadfit: note: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    status = main(sys.argv[1:])
    write_stderr("")  # Discard log records that a full standard error left in the buffer.
    gc.freeze()
    return status


@guard_interrupts
def main(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        request = parse_arguments(arguments)
        from steadfit.cli.diagnostics import print_diagnostic

        try:
            if not isinstance(request, ModelRequest):
                return request()
            from steadfit.cli.run import run_request

            return run_request(request)
        except SteadfitError as error:
            print_diagnostic("error", str(error))
        except MemoryError:
            from steadfit.batch.execution import OUT_OF_MEMORY_MESSAGE

            print_diagnostic("error", OUT_OF_MEMORY_MESSAGE)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
