"""The exception and warning classes, and helpers for their messages."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep
_CAPTURED_WARNINGS: ContextVar[list[str] | None] = ContextVar("captured_warnings", default=None)


class SteadfitError(ValueError):
    """Invalid input, or a fit that failed. The message names the cause.

    >>> import steadfit as sf
    >>> try:
    ...     sf.lm("y ~ dose", {"y": [1, 2, 4], "doses": [1, 2, 3]})
    ... except sf.SteadfitError as error:
    ...     print(error)
    There is no column 'dose'. Did you mean 'doses'?
    """

    def __init__(self, *args: object, blind_message: str | None = None) -> None:
        """A blind review shows only `blind_message`, which must quote no cell, level or row."""
        super().__init__(*args)
        self.blind_message = blind_message
        self.invalid_rows: tuple[Any, Any] | None = None

    def attach_rows(self, positions: Any, reasons: Any) -> "SteadfitError":
        """Record the indices of the input rows at fault, and one reason or a reason for each."""
        self.invalid_rows = positions, reasons
        return self

    @classmethod
    def create_blind_safe(cls, message: str) -> "SteadfitError":
        """Return an error whose whole `message` a blind review may show."""
        return cls(message, blind_message=message)


class SteadfitWarning(UserWarning):
    """A result was returned, but part of it is unreliable or undefined.

    >>> import warnings
    >>> import steadfit as sf
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = sf.lm("y ~ x", {"y": [1, 2], "x": [3, 5]})
    >>> caught[0].category.__name__
    'SteadfitWarning'
    """


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Collect the messages passed to `warn`. Unlike `catch_warnings`, this is thread-safe."""
    captured: list[str] = []
    token = _CAPTURED_WARNINGS.set(captured)
    try:
        yield captured
    finally:
        _CAPTURED_WARNINGS.reset(token)


def warn(message: str) -> None:
    """Issue a SteadfitWarning, attributed to the first stack frame outside the package."""
    if (captured := _CAPTURED_WARNINGS.get()) is not None:
        captured.append(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SteadfitWarning, stacklevel=level)


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Format `items` as `a, b and c`, truncated after `max_items`."""
    texts = [str(item) for item in items]
    if len(texts) > max_items:
        texts[max_items:] = [f"{len(texts) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an error that names its `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SteadfitError(
            f"This needs {module}, which is not installed. "
            f'In a clone of steadfit, run: pip install ".[{extra}]"'
        ) from error
