"""Sphinx configuration. `build_site.py` assembles the source directory."""

import inspect
import re

from steadfit import __version__

project = "steadfit"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
# Docstrings mark code with single backticks.
default_role = "literal"
# Typographic replacement would turn `--flag` into a dash.
smartquotes = False

napoleon_use_ivar = True
napoleon_use_rtype = False
# Makes napoleon escape the trailing underscore of names such as `coef_`.
strip_signature_backslash = True
# The docstrings state the types; the annotations use internal aliases.
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"steadfit {release}"
html_copy_source = False
html_show_copyright = False
html_domain_indices = False


def append_inherited_attributes(app, kind, name, value, options, lines):
    """Add the `Attributes` sections of the base classes, which have no pages, to a docstring."""
    if kind == "class":
        for base in value.__mro__[1:]:
            docstring = inspect.cleandoc(base.__doc__ or "")
            if section := re.search(r"(?m)^Attributes\n-+(\n.+)+", docstring):
                lines += ["", *section[0].splitlines(), ""]


def setup(app):
    # Before napoleon, whose priority is 500.
    app.connect("autodoc-process-docstring", append_inherited_attributes, priority=400)
