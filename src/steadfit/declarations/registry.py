"""Discovery of the declared models."""

from importlib import import_module
from pkgutil import iter_modules

from steadfit.declarations import models
from steadfit.declarations.base import ModelDeclaration


def list_model_names() -> list[str]:
    """Return the names of the fitters, sorted."""
    return sorted(module.name for module in iter_modules(models.__path__))


def load_declaration(name: str) -> ModelDeclaration:
    """Return the declaration of the model `name`, which is one of `list_model_names()`."""
    declaration: ModelDeclaration = import_module(f"{models.__name__}.{name}").DECLARATION
    return declaration
