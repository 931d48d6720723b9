"""Draw docs/images/search.png: the overview of a search on Hawkins, Bradu and Kass's data."""

from pathlib import Path

import steadfit as sf
from steadfit.rendering.files import write_figure

search = sf.forward_search(sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk")))
write_figure(search.plot(), Path(__file__).parents[1] / "images" / "search.png")
