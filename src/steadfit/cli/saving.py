"""`--save` and `--save-clean`: the saved models of a run."""

from collections.abc import Sequence
from pathlib import Path

from steadfit.batch.fits import Fits
from steadfit.cli.arguments import ModelRequest
from steadfit.errors import SteadfitError
from steadfit.models.base import SAVED_LIMITS
from steadfit.rendering.files import validate_output_path
from steadfit.validation import validate_choice

_PATH_OPTIONS = ("save", "save_clean")


def validate_saving(request: ModelRequest, inputs: Sequence[str]) -> None:
    """Raise before fitting if the models of `request` could not be saved."""
    options = request.output_options
    if not (paths := [options[name] for name in _PATH_OPTIONS if name in options]):
        return
    if "blind" in options:
        raise SteadfitError("A saved model would show what --blind hides. Omit one or the other.")
    if len(request.formulas) > 1:
        raise SteadfitError("A saved model has one formula. Run the command once for each.")
    validate_choice("--save-limits", options.get("save_limits", "predict"), SAVED_LIMITS)
    targets = [validate_output_path(path, inputs=inputs) for path in paths]
    if "report" in options:
        targets.append(Path(options["report"]).expanduser().resolve())
    if len(set(targets)) < len(targets):
        raise SteadfitError("--save, --save-clean and --report must name different files.")


def save_models(request: ModelRequest, fits: Fits, inputs: Sequence[str]) -> None:
    options = request.output_options
    if options.keys().isdisjoint(_PATH_OPTIONS):
        return
    from steadfit.persistence.export import build_document, write_document  # Slow to import.

    models = {
        "save": [(outcome.group, outcome.fit) for outcome in fits.fitted],
        "save_clean": [(item.group, item.search.clean_fit) for item in fits.fitted if item.search],
    }
    limits = options.get("save_limits", "predict")
    for name in filter(options.__contains__, _PATH_OPTIONS):
        if not models[name]:
            raise SteadfitError("--save-clean has no model to save, because the search failed.")
        descriptions = [(group, fit.build_description(limits)) for group, fit in models[name]]
        write_document(build_document(descriptions, request.read_options), options[name], inputs)
