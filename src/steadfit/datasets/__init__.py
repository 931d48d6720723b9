"""Small public data sets, for examples and for trying steadfit out."""

import tomllib
from functools import cache
from importlib.resources import files

import pandas as pd

from steadfit.validation import validate_choice

__all__ = ["describe", "load", "names"]


@cache
def _load_catalogue() -> dict[str, dict[str, str]]:
    return tomllib.loads((files(__name__) / "catalogue.toml").read_text(encoding="utf-8"))


def names() -> list[str]:
    """List the bundled data sets.

    Returns
    -------
    list of str
        The names that `load` and `describe` accept.

    Examples
    --------
    >>> import steadfit as sf
    >>> sf.datasets.names()[:3]
    ['airquality', 'alfalfa', 'birthwt']
    """
    return list(_load_catalogue())


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    pandas.DataFrame
        A new copy of the data.

    Raises
    ------
    SteadfitError
        If `name` is not a bundled data set.

    Examples
    --------
    >>> import steadfit as sf
    >>> sf.datasets.load("rubber").head(2)
       loss  hard  tens
    0   372    45   162
    1   206    55   233
    """
    with (files(__name__) / f"{validate_choice('name', name, names())}.csv").open("rb") as file:
        return pd.read_csv(file)


def describe(name: str) -> str:
    """Describe a bundled data set.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    str
        The title, columns, credit and source, one per line.

    Raises
    ------
    SteadfitError
        If `name` is not a bundled data set.

    Examples
    --------
    >>> import steadfit as sf
    >>> print(sf.datasets.describe("cars"))
    Speed and stopping distance of cars
    Columns: speed (mph), dist (ft)
    Credit: Ezekiel (1930), Methods of Correlation Analysis
    Taken from R: datasets::cars
    """
    template = "{title}\nColumns: {columns}\nCredit: {credit}\nTaken from R: {taken_from}"
    return template.format_map(_load_catalogue()[validate_choice("name", name, names())])
