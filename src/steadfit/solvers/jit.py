"""The numba decorator shared by all sequential kernels."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from steadfit.solvers.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk.

    Division by zero gives an infinity, as in NumPy, so that a kernel can return a status.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        dispatcher._cache = KernelCache(function)
    except RuntimeError:
        # Neither the installation nor the home directory is writable.
        logging.getLogger("steadfit").debug("Compiled code cannot be kept on disk.")
    return cast(Function, dispatcher)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Log the first compilation. The command writes this logger to standard error."""

    has_logged = False

    def on_start(self, event: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            logging.getLogger("steadfit").info(
                "Compiling for this machine. It takes a few seconds, on the first run only."
            )

    def on_end(self, event: object) -> None:
        pass


event.register("numba:compile", _CompilationListener())
