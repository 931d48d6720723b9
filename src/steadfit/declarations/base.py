"""The types of a model declaration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    """A command-line flag. If `metavar` is empty, it sets its option to `switch_value`.

    `parse_value` converts one value. If `combine_values` is set, the flag may be repeated, and that
    function reduces the list of parsed values to the option's value.
    """

    name: str
    metavar: str
    help: str
    parse_value: Callable[[str], Any] = str
    combine_values: Callable[[list[Any]], Any] | None = None
    option: str = ""  # the Python option, if its name is not the flag's
    switch_value: bool = True
    required: bool = False
    requires: tuple[str, ...] = ()  # Keywords of other flags, of which one must be given too.
    is_per_formula: bool = False  # It is given once, or once for each formula.
    handler: str = ""  # "module:function" under `steadfit.cli.extras`, for an extra result.

    @property
    def keyword(self) -> str:
        return self.option or self.name.replace("-", "_")


@dataclass(frozen=True, kw_only=True)
class ModelDeclaration:
    """The model metadata that the command, the search, the views and the blind review use."""

    name: str  # Of the fitter, its module under `steadfit.models`, and its subcommand.
    title: str
    view_path: str  # "module:Class" under `steadfit.views`.
    adapter_path: str | None = None  # "module:Class" under `steadfit.search.adapters`.
    statistics: Mapping[str, str]  # The label of each attribute in the summary and in `to_dict`.
    has_means: bool = True  # False if there is no intercept to give LS-means a level.
    # The advice of a blind review if `Fit.can_fit_effects` is false for the treatment `{column}`.
    arm_effects_remedy: str = "Add the term C({column}) to the formula."
    takes_seed: bool = False  # Whether the fitter has the option `seed`.

    help: str
    example: str  # The arguments after FILE in the subcommand's help.
    options: tuple[Flag, ...]  # Of the fitter.
    extras: tuple[Flag, ...] = ()  # Extra results, in the order of the output.
    search_options: tuple[Flag, ...] = ()  # Of `forward_search`, beyond those of every model.
