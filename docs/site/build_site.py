"""Build the manual into `build/docs`. Any Sphinx warning fails the build.

The README becomes the home page, and its table under "Manual" the navigation.
"""

import inspect
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from public_api import (
    DOCS_DIRECTORY,
    find_exports,
    find_public_members,
    find_result_classes,
    find_returned_classes,
)
from sphinx.cmd.build import build_main

ROOT = DOCS_DIRECTORY.parent
SOURCE_DIRECTORY = ROOT / "build" / "docs-source"
OUTPUT_DIRECTORY = ROOT / "build" / "docs"


def format_toctree(entries: Iterable[str], *options: str) -> str:
    return "\n".join(["\n```{toctree}", *options, "", *entries, "```\n"])


def write_home_page() -> None:
    text = (ROOT / "README.md").read_text("utf-8")
    for topic, cell in re.findall(r"(?m)^\| (.+?) \| (\[.+) \|$", text.split("## Manual")[1]):
        text += format_toctree(
            re.findall(r"\]\((.+?)\.md\)", cell), f":caption: {topic}", ":hidden:"
        )
    (SOURCE_DIRECTORY / "index.md").write_text(text, "utf-8")


def format_qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def format_function(name: str, function: object) -> str:
    links = [f":class:`~{format_qualified_name(cls)}`" for cls in find_returned_classes(function)]
    return f".. autofunction:: {name}\n" + (f"\n.. seealso:: {', '.join(links)}\n" if links else "")


def format_class(signature: str, cls: type) -> str:
    directive = "autoexception" if issubclass(cls, Exception) else "autoclass"
    text = f".. {directive}:: {signature}\n"
    if members := find_public_members(cls):
        text += f"   :members: {', '.join(members)}\n   :undoc-members:\n"
    return text


def write_reference_page(title: str, body: str) -> str:
    """Write one page of the API reference, and return its toctree entry."""
    path = SOURCE_DIRECTORY / "docs" / "reference" / f"{title}.rst"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{title}\n{'=' * len(title)}\n\n{body}", "utf-8")
    return f"reference/{title}"


def write_reference() -> None:
    sections: dict[str, list[str]] = {"Functions": [], "Result classes": []}
    for name, value in find_exports().items():
        if inspect.isfunction(value):
            section, body = "Functions", format_function(name, value)
        elif issubclass(value, Exception):
            section, body = "Errors and warnings", format_class(f"{name}()", value)
        else:
            section, body = "scikit-learn estimators", format_class(name, value)
        entry = write_reference_page(name.removeprefix("steadfit."), body)
        sections.setdefault(section, []).append(entry)
    for cls in find_result_classes():
        # The empty signature hides the constructor, which is internal.
        body = format_class(f"{format_qualified_name(cls)}()", cls)
        sections["Result classes"].append(write_reference_page(cls.__name__, body))
    with (SOURCE_DIRECTORY / "docs" / "reference.md").open("a", encoding="utf-8") as page:
        for section, entries in sections.items():
            page.write(f"\n## {section}\n{format_toctree(sorted(entries), ':titlesonly:')}")


def main() -> int:
    # Sphinx repeats no warning of a cached page, so each build starts from empty directories.
    for directory in (SOURCE_DIRECTORY, OUTPUT_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    # The repository's layout is kept, so that relative links work in both.
    shutil.copytree(DOCS_DIRECTORY, SOURCE_DIRECTORY / "docs")
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        shutil.copy(ROOT / name, SOURCE_DIRECTORY)
    write_home_page()
    write_reference()
    options = ["--quiet", "--fail-on-warning", "--conf-dir", Path(__file__).parent]
    options += ["--doctree-dir", SOURCE_DIRECTORY / ".doctrees"]
    return build_main(list(map(str, [*options, SOURCE_DIRECTORY, OUTPUT_DIRECTORY])))


if __name__ == "__main__":
    sys.exit(main())
