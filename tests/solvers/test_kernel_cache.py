"""The disk cache of kernels: never stale, and never a cause of failure."""

import importlib
import re
import shutil
import sys
from pathlib import Path

import numba
import pytest

import steadfit
from steadfit.solvers import kernel_cache

HEADER = "from steadfit.solvers.jit import kernel\n"
SOURCES = {
    "tiny_constants": "FACTOR = 2\n",
    "tiny_inner": f"{HEADER}from steadfit.tiny_constants import (\n    FACTOR,\n)\n"
    "@kernel\ndef scale(x):\n    return FACTOR * x\n",
    "tiny_outer": f"{HEADER}from steadfit import tiny_inner\n"
    "@kernel\ndef compute(x):\n    return tiny_inner.scale(x) + 1\n",
    "tiny_unrelated": "VALUE = 1\n",
}


def unload_modules():
    for name in SOURCES:
        sys.modules.pop(f"steadfit.{name}", None)
        vars(steadfit).pop(name, None)
    kernel_cache._read_source.cache_clear()
    kernel_cache.compute_source_digest.cache_clear()
    importlib.invalidate_caches()


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """A directory of tiny kernel modules that are importable as parts of steadfit."""
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(steadfit, "__path__", [*steadfit.__path__, str(tmp_path)])
    monkeypatch.setattr(kernel_cache, "files", lambda package: tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield tmp_path
    unload_modules()


def load_kernel():
    """Import the outer kernel as a new process would."""
    unload_modules()
    return importlib.import_module("steadfit.tiny_outer").compute


def run_kernel():
    """Return the value at 10, and whether the machine code came from the cache."""
    compute = load_kernel()
    return compute(10), bool(compute.stats.cache_hits)


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("tiny_inner", "FACTOR * x", "FACTOR + x", (13, False)),
        ("tiny_constants", "2", "3", (31, False)),
        ("tiny_unrelated", "1", "2", (21, True)),
    ],
)
def test_only_an_edit_to_an_imported_source_recompiles(
    package_directory, module, old, new, expected
):
    assert run_kernel() == (21, False)
    (package_directory / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert run_kernel() == expected


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"\xff" * len(data)],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_corrupt_file_is_recompiled_and_replaced(package_directory, suffix, damage):
    run_kernel()
    for path in package_directory.glob(f"__pycache__/*.{suffix}"):
        path.write_bytes(damage(path.read_bytes()))
    assert run_kernel() == (21, False)
    assert run_kernel() == (21, True)


def test_corrupt_machine_code_in_a_valid_pickle_is_recompiled(package_directory):
    run_kernel()
    for path in package_directory.glob("__pycache__/*.nbc"):
        data = path.read_bytes()
        path.write_bytes(data[:400] + bytes(512) + data[912:])
    assert run_kernel() == (21, False)
    assert run_kernel() == (21, True)


def test_the_data_file_of_another_signature_is_not_loaded(package_directory):
    compute = load_kernel()
    assert (compute(10), compute(0.25)) == (21, 1.5)
    integer_path, float_path = sorted(package_directory.glob("__pycache__/tiny_outer*.nbc"))
    integer_path.write_bytes(float_path.read_bytes())
    assert run_kernel() == (21, False)


# Permission bits do not apply to root, so these tests put a file where a directory is needed.
def test_a_kernel_runs_without_any_writable_cache_directory(package_directory, monkeypatch):
    blocker = package_directory / "__pycache__"
    blocker.touch()
    monkeypatch.setenv("HOME", str(blocker))
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocker))
    assert [run_kernel(), run_kernel()] == [(21, False), (21, False)]


def test_a_kernel_runs_if_the_cache_becomes_unwritable_after_import(package_directory):
    compute = load_kernel()
    shutil.rmtree(package_directory / "__pycache__")
    (package_directory / "__pycache__").touch()
    assert compute(10) == 21


def test_kernel_modules_use_only_the_import_form_that_the_digest_follows():
    sources = [path.read_text() for path in Path(steadfit.__file__).parent.rglob("*.py")]
    kernel_sources = [source for source in sources if "\n@kernel" in source]
    assert kernel_sources
    for source in kernel_sources:
        assert not re.search(r"^\s*(import steadfit|from \.)", source, re.MULTILINE)
