"""Discovery of the public functions and classes, for the API reference and its tests."""

import inspect
import re
import typing
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import steadfit
import steadfit.sklearn
from steadfit.views.blinding.fit_view import BlindFit
from steadfit.views.blinding.search_view import BlindSearch

DOCS_DIRECTORY = Path(__file__).resolve().parents[1]
PUBLIC_MODULES = (steadfit, steadfit.datasets, steadfit.sklearn)
# The results of `blinded`, whose layer cannot import them for its annotation.
BLIND_RESULT_CLASSES = (BlindFit, BlindSearch)


def find_exports() -> dict[str, Any]:
    """Return each function and class in a public module's `__all__`, by qualified name."""
    return {
        f"{module.__name__}.{name}": value
        for module in PUBLIC_MODULES
        for name in module.__all__
        if callable(value := getattr(module, name))
    }


def find_result_classes() -> list[type]:
    """Return the classes that the public functions return, directly or through a public member."""
    functions = filter(inspect.isfunction, find_exports().values())
    classes = [cls for function in functions for cls in find_returned_classes(function)]
    for cls in classes:  # Breadth-first: the list grows during the iteration.
        for member in find_public_members(cls).values():
            classes += [found for found in find_returned_classes(member) if found not in classes]
    return list(dict.fromkeys([*classes, *BLIND_RESULT_CLASSES]))


def find_returned_classes(member: Any) -> list[type]:
    """Return the result classes in the return annotation of a function or property."""
    annotation = getattr(_unwrap_property(member), "__annotations__", {}).get("return")
    return [
        cls
        for cls in [typing.get_origin(annotation), *typing.get_args(annotation), annotation]
        if inspect.isclass(cls)
        and _is_defined_in_steadfit(cls)
        and not inspect.isabstract(cls)
        and not issubclass(cls, str)
    ]


def find_public_members(cls: type) -> dict[str, Any]:
    """Return the methods and properties of `cls` that the manual names. The others are internal."""
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls)}
    return {
        name: member
        for name, member in members.items()
        if name in read_manual_identifiers()
        and inspect.isfunction(function := _unwrap_property(member))
        and _is_defined_in_steadfit(function)
    }


def _unwrap_property(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, cached_property) else member


def _is_defined_in_steadfit(value: Any) -> bool:
    return value.__module__.startswith("steadfit.")


@cache
def read_manual_identifiers() -> frozenset[str]:
    """Return the names in the user pages that start a code span, or follow a dot in any code."""
    names = []
    for page in DOCS_DIRECTORY.glob("*.md"):
        if page.name != "architecture.md":
            parts = re.split(r"(?ms)^```.*?$(.*?)^```$", page.read_text("utf-8"))
            spans = re.findall(r"`([^`]+)`", "\n".join(parts[::2]))
            names += re.findall(r"(?m)^\w+(?=$|[(\[])", "\n".join(spans))
            names += re.findall(r"\.(\w+)", "\n".join(spans + parts[1::2]))
    return frozenset(name for name in names if not name.startswith("_"))
