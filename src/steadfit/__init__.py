"""Regression that an analyst can defend.

>>> import steadfit as sf
>>> fit = sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk"))
>>> len(sf.forward_search(fit).outliers)
10
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steadfit.declarations.registry import list_model_names
from steadfit.errors import SteadfitError, SteadfitWarning

# For type checkers and editors only. At run time the declarations determine the models.
if TYPE_CHECKING:
    from steadfit import datasets as datasets
    from steadfit.batch.execution import fit_each as fit_each
    from steadfit.models.cgam import cgam as cgam
    from steadfit.models.coxph import coxph as coxph
    from steadfit.models.glm import glm as glm
    from steadfit.models.lm import lm as lm
    from steadfit.models.lme import lme as lme
    from steadfit.models.nls import nls as nls
    from steadfit.models.redmon import redmon as redmon
    from steadfit.models.wps import wps as wps
    from steadfit.persistence.saved_model import load_model as load_model
    from steadfit.search.added_variable import added_variable_search as added_variable_search
    from steadfit.search.api import forward_search as forward_search
    from steadfit.search.fan import fan_search as fan_search
    from steadfit.search.group_comparison import compare_groups as compare_groups
    from steadfit.tables.read import read_table as read_table

__version__ = "0.2.0"

# The module of each lazily imported function.
_LAZY_MODULES = {
    "added_variable_search": "search.added_variable",
    "compare_groups": "search.group_comparison",
    "fan_search": "search.fan",
    "fit_each": "batch.execution",
    "forward_search": "search.api",
    "load_model": "persistence.saved_model",
    "read_table": "tables.read",
    **{name: f"models.{name}" for name in list_model_names()},
}
__all__ = ["SteadfitError", "SteadfitWarning", "datasets"]
__all__ += sorted(_LAZY_MODULES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `steadfit --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'steadfit' has no attribute {name!r}")
    if name == "datasets":
        return import_module("steadfit.datasets")
    return getattr(import_module(f"steadfit.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
