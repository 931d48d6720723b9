"""Drawing of a chart on a figure. matplotlib is imported on the first call."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from steadfit.errors import SteadfitError, format_list
from steadfit.rendering.figures import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def render_chart(
    chart: Chart,
    *,
    ax: "Axes | Sequence[Axes] | None" = None,
    title: str | None = None,
    caption: str | None = None,
    factory_options: Sequence[str] = (),
    **options: Any,
) -> "Figure":
    """Draw `chart` on a new figure or on `ax`. No text is parsed as markup.

    A multi-panel chart takes one Axes per panel, or subdivides the area of a single Axes.
    `factory_options` names the chart factory's options, for the error on an unknown option.

    >>> chart = Chart("Cost", "", lambda canvas: canvas.create_panel().plot([1, 2]))
    >>> render_chart(chart, title="From $1 to $2").get_suptitle()
    'From $1 to $2'
    """
    from steadfit.rendering.canvas import Canvas

    _validate_options(chart, options, factory_options)
    canvas = Canvas(ax)
    chart.draw(canvas, **options)
    return canvas.finalize_figure(chart.title if title is None else title, caption)


def _validate_options(
    chart: Chart, options: dict[str, Any], factory_options: Sequence[str]
) -> None:
    parameters = list(inspect.signature(chart.draw).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    valid_names = [
        *factory_options,
        *(parameter.name for parameter in parameters),
        "ax",
        "title",
        "caption",
    ]
    if unknown := [name for name in options if name not in valid_names]:
        raise SteadfitError(
            f"This plot has no option {unknown[0]!r}. It takes {format_list(valid_names, 20)}."
        )
