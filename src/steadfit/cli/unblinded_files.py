"""The check that a blind review's output directory holds no earlier, unblinded output."""

import re
from collections.abc import Sequence
from pathlib import Path

from steadfit.errors import SteadfitError, format_list
from steadfit.rendering.files import FIGURE_FORMATS

# Ten times the size limit of a report.
_MAX_INSPECTED_BYTES = 50_000_000
# The first column of every table is `formula`. A spreadsheet may have saved the file again.
_TABLE_HEADER = re.compile(rb'(\xef\xbb\xbf)?"?formula"?[,;]')
# The last columns of the two tables of a blind review, `fits` and `flagged`.
_BLIND_TABLE_HEADER = re.compile(rb"[,;](nobs([,;]outliers)?|size[,;]reason)$")
_FIGURE_STEM = re.compile(r"[a-z0-9_]+")
_BLIND_FIGURE_STEM = re.compile(r"(\d+_)?counts")
# matplotlib's name in the metadata, or in SVG, which we write without metadata, its root group.
_FIGURE_SIGNATURE = re.compile(rb'Matplotlib|<g id="figure_1">')
_REPORT_SIGNATURE = re.compile(rb"steadfit \d\S*, numpy \d")
_BLIND_REPORT_SIGNATURE = b"This is a blind review."


def validate_blind_directory(directory: str, inputs: Sequence[str]) -> None:
    """Raise if `directory` holds a table, plot or report of a run without --blind.

    Files are recognized by their content, because their names depend on the model and the flags.
    """
    root = Path(directory).expanduser()
    input_paths = {Path(path).expanduser().resolve() for path in inputs}
    try:
        paths = sorted(root.iterdir()) if root.is_dir() else []
        outputs = (path for path in paths if path.is_file() and path.resolve() not in input_paths)
        names = [path.name for path in outputs if _is_unblinded_output(path)]
    except OSError as error:
        raise SteadfitError(
            f"Cannot check {error.filename} for unblinded output: {error.strerror}. "
            "Give --blind an empty directory."
        ) from error
    if names:
        raise SteadfitError(
            f"{directory} holds what appears to be unblinded output of an earlier run "
            f"({format_list(names, 3)}). Give --blind another directory, or move those files."
        )


def _is_unblinded_output(path: Path) -> bool:
    extension = path.suffix.lower().removeprefix(".")
    if extension == "csv":
        with path.open("rb") as stream:
            header = stream.readline(_MAX_INSPECTED_BYTES).rstrip()
        is_blind = path.stem == "flagged_groups" or (
            path.stem in ("fits", "flagged")
            and _BLIND_TABLE_HEADER.search(header.replace(b'"', b""))
        )
        return bool(_TABLE_HEADER.match(header)) and not is_blind
    if extension in FIGURE_FORMATS:
        if _BLIND_FIGURE_STEM.fullmatch(path.stem) or not _FIGURE_STEM.fullmatch(path.stem):
            return False
        return bool(_FIGURE_SIGNATURE.search(_read_head(path)))
    if extension in ("html", "htm"):
        content = _read_head(path)
        return bool(_REPORT_SIGNATURE.search(content)) and _BLIND_REPORT_SIGNATURE not in content
    return False


def _read_head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_MAX_INSPECTED_BYTES)
