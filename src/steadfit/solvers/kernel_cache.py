"""The disk cache of compiled kernels, keyed on every source file that a kernel can reach.

numba checks only a kernel's own file, although the machine code also holds the kernels and
constants that it imports. After an upgrade it would run the previous version of those.
"""

import hashlib
import logging
import pickle
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_IMPORT = re.compile(rb"^\s*from (steadfit[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LOGGER = logging.getLogger("steadfit")


@cache
def _read_source(module: str) -> bytes | None:
    """Return the source of a steadfit module or package, or None if `module` is neither."""
    path = "/".join(module.split(".")[1:])
    candidates = (files("steadfit") / name for name in (f"{path}.py", f"{path}/__init__.py"))
    return next((file.read_bytes() for file in candidates if path and file.is_file()), None)


@cache
def compute_source_digest(module: str) -> str:
    """Hash the sources of `module` and of all steadfit modules that it imports, transitively."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name in sources or (source := _read_source(name)) is None:
            continue
        sources[name] = source
        for parent, members in _IMPORT.findall(source):
            pending.append(parent.decode())
            pending += [(parent + b"." + item).decode() for item in re.findall(rb"\w+", members)]
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Stores each entry with its checksum and its key, and treats a mismatch as a miss.

    Damaged machine code unpickles without an error, and then crashes the process. Two processes
    that save different signatures at once can choose the same data file.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        checksum, payload = super().load(key) or (None, b"")
        if hashlib.sha256(payload).digest() != checksum:
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache in which a damaged or unwritable entry costs only a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = compute_source_digest(function.__module__)
        # With the digest in the file name, two versions that share a directory share no file.
        file_name = f"{self._impl.filename_base}.{digest}"
        self._cache_file = _VerifiedCacheFile(self.cache_path, file_name, digest)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling damaged bytes can raise any type.
            _LOGGER.debug("Discarding a damaged kernel cache entry.", exc_info=True)
            self._write(self.flush)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._write(super().save_overload, signature, compiled)

    @staticmethod
    def _write(operation: Callable[..., None], *arguments: Any) -> None:
        try:
            operation(*arguments)
        except Exception:  # Saving first reads the index, which may be damaged and read-only.
            _LOGGER.debug("The kernel cache cannot be written.", exc_info=True)
