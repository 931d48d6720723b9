"""Deliver Ctrl-C as a plain KeyboardInterrupt in code that calls numba kernels.

numba runs Python code to box a kernel's result, and does not check it for errors. A SIGINT that
arrives during the kernel is handled there, which gives a SystemError or a segmentation fault.
Finalizers and the callbacks of ctypes and weak references, which run while a kernel or module
loads, discard the exception instead.
"""

import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
ReturnT = TypeVar("ReturnT")

# Prefixes of module names. `collections.namedtuple` gives its constructors the last one.
_UNSAFE_MODULES = ("numba.core.serialize", "llvmlite.binding", "namedtuple_")
# An exception while numba loads its registries breaks every later compilation in the process.
_UNSAFE_NUMBA_FUNCTIONS = ("refresh", "install_registry")


def guard_interrupts(function: Callable[Parameters, ReturnT]) -> Callable[Parameters, ReturnT]:
    """Decorate an entry point so that its SIGINT handler never runs in an unsafe frame."""

    @wraps(function)
    def call_guarded(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> ReturnT:
        if isinstance(getattr(sys.unraisablehook, "__self__", None), _DeferringHandler):
            return function(*arguments, **keywords)  # An outer guard is active.
        handler = signal.getsignal(signal.SIGINT)
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or not callable(handler):
            return function(*arguments, **keywords)
        deferring = _DeferringHandler(handler, sys.unraisablehook)
        try:
            signal.signal(signal.SIGINT, deferring)
            sys.unraisablehook = deferring.handle_unraisable
            return function(*arguments, **keywords)
        finally:
            sys.unraisablehook = deferring.unraisable_hook
            signal.signal(signal.SIGINT, handler)

    return call_guarded


@dataclass(frozen=True)
class _DeferringHandler:
    """Calls `handler` at once, or else at the first call or return in a safe frame."""

    handler: Callable[[int, FrameType | None], object]
    unraisable_hook: Callable[[Any], object]

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if _is_stack_safe(frame):
            self.handler(signal_number, frame)
        else:
            sys.setprofile(self._retry_handler)

    def handle_unraisable(self, unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            sys.setprofile(self._retry_handler)
        else:
            self.unraisable_hook(unraisable)

    def _retry_handler(self, frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code is not self.handle_unraisable.__code__ and _is_stack_safe(frame):
            sys.setprofile(None)
            self.handler(signal.SIGINT, frame)


def _is_stack_safe(frame: FrameType | None) -> bool:
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        # An exception in `signal.signal` would leave the deferring handler installed.
        if module == "signal" or module.startswith(_UNSAFE_MODULES):
            return False
        if module.startswith("numba.") and frame.f_code.co_name in _UNSAFE_NUMBA_FUNCTIONS:
            return False
        frame = frame.f_back
    return True
