"""Nonlinear least squares."""

from collections.abc import Mapping
from typing import Any

from steadfit.design.column_source import ColumnSource
from steadfit.design.expressions import CONSTANTS
from steadfit.design.sample import select_sample
from steadfit.errors import SteadfitError
from steadfit.frames import find_column
from steadfit.models.base import record_call
from steadfit.models.nls.fit import CurveFit, fit_curve
from steadfit.models.nls.problem import CurveModel

__all__ = ["CurveFit", "nls"]


@record_call
def nls(
    formula: str,
    data: Any,
    *,
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: str | None = None,
    freq: str | None = None,
) -> CurveFit:
    """Fit a curve by nonlinear least squares.

    Parameters
    ----------
    formula : str
        A response and an arithmetic expression of columns and parameters, such as ``"y ~ a * exp(b
        * x)"``. The self-starting curves `SSlogis`, `SSfpl`, `SSmicmen`, `SSasymp` and `SSexp`
        compute their own starting values.
    data : DataFrame or mapping
        The table that holds the columns. Rows with a missing value are dropped.
    start : mapping of str to float, optional
        Starting value of each parameter. Required unless the whole right side is a self-starting
        curve.
    bounds : mapping of str to tuple, optional
        ``(lower, upper)`` by parameter name, with None for no bound. Equal bounds fix a parameter.
    weights : str, optional
        Name of a column of precision weights.
    freq : str, optional
        Name of a column of frequencies (repeat counts).

    Returns
    -------
    CurveFit
        The fit, with `params`, `bse` and Wald inference from the linearised model.

    Raises
    ------
    SteadfitError
        If `formula`, `data`, `start` or `bounds` is invalid, if the curve is not finite at the
        starting values, if the parameters are not identified, or if the fit does not converge.

    Examples
    --------
    >>> import steadfit as sf
    >>> data = sf.datasets.load("puromycin")
    >>> fit = sf.nls("rate ~ Vm * conc / (K + conc)", data, start={"Vm": 200, "K": 0.05})
    >>> fit.params.round(4).to_dict()
    {'Vm': 212.6837, 'K': 0.0641}
    >>> sf.nls("rate ~ SSmicmen(conc)", data).bse.round(4).to_dict()
    {'Vm': 6.9472, 'K': 0.0083}
    """
    model = CurveModel.from_formula(formula, start, bounds, weights)
    table = ColumnSource.from_data(data)
    for name in (name for source in model.curve.inputs for name in source.names):
        try:
            if name not in CONSTANTS:
                find_column(table.frame, name)
        except SteadfitError as error:
            raise SteadfitError(f"{error} If it is a parameter, give it in start=.") from None
    sample = select_sample(table, [model.response, *model.curve.inputs], weights=weights, freq=freq)
    problem = model.build_problem(sample)
    return fit_curve(model, sample, problem, model.compute_start(sample, problem)).emit_warnings()
