"""The docstrings from which the API reference is generated are complete."""

import inspect
import re

import pytest
from public_api import find_exports, find_public_members, find_result_classes, find_returned_classes

import steadfit as sf
from steadfit.declarations.registry import list_model_names

FUNCTIONS = {name: value for name, value in find_exports().items() if inspect.isfunction(value)}
ESTIMATORS = {name: value for name, value in find_exports().items() if hasattr(value, "fit")}
RESULT_CLASSES = find_result_classes()


def parse_sections(value):
    """Return the body of each section of a NumPy-style docstring, by heading."""
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_described_names(section):
    """Return the names in the entries of `section` that have an indented description."""
    headers = re.findall(r"(?m)^(\S[^:\n]*).*\n +\S", section)
    return [name.strip(" *\\") for header in headers for name in header.split(",")]


def find_omissions(function):
    """Return the parameters and sections that the docstring of `function` omits or invents."""
    sections, parameters = parse_sections(function), inspect.signature(function).parameters
    described = parse_described_names(sections.get("Parameters", ""))
    # Options that `**kwargs` accepts may be documented individually.
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    omissions = [name for name in parameters if name not in described]
    omissions += [name for name in described if name not in parameters and not has_kwargs]
    if inspect.isfunction(function):
        # A function without parameters has no invalid input to report.
        required = ("Returns", "Raises") if parameters else ("Returns",)
        omissions += [
            name for name in required if not parse_described_names(sections.get(name, ""))
        ]
    return omissions


@pytest.mark.parametrize("name", FUNCTIONS | ESTIMATORS)
def test_docstring_documents_parameters_return_value_and_errors(name):
    assert find_omissions(find_exports()[name]) == []


def test_incomplete_docstring_is_detected():
    def add(left, right, scale):
        """Add two numbers.

        Parameters
        ----------
        left : float
            The first term.
        right : float
        renamed : float
            Not in the signature.

        Returns
        -------
        float
            The sum.
        """

    assert find_omissions(add) == ["right", "scale", "renamed", "Raises"]


@pytest.mark.parametrize("name", [*list_model_names(), "forward_search", "fit_each"])
def test_reference_includes_result_class(name):
    result_class, *_ = find_returned_classes(getattr(sf, name))
    assert result_class in RESULT_CLASSES
    assert {"summary", "report", "to_dict"} <= find_public_members(result_class).keys()


@pytest.mark.parametrize("cls", RESULT_CLASSES, ids=lambda cls: cls.__name__)
def test_public_members_have_descriptions(cls):
    attributes = parse_described_names(parse_sections(cls).get("Attributes", ""))
    undescribed = [
        name
        for name in find_public_members(cls)
        if name not in attributes and not inspect.getdoc(getattr(cls, name))
    ]
    assert undescribed == []


@pytest.mark.parametrize("cls", [*RESULT_CLASSES, *ESTIMATORS.values()], ids=lambda c: c.__name__)
def test_public_methods_document_their_parameters(cls):
    undocumented = []
    for name, method in find_public_members(cls).items():
        if inspect.isfunction(method):
            section = parse_sections(getattr(cls, name)).get("Parameters", "")
            _, *parameters = inspect.signature(method).parameters
            missing = set(parameters) - set(parse_described_names(section))
            undocumented += [f"{name}({parameter})" for parameter in missing]
    assert undocumented == []
