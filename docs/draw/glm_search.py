"""Draw docs/images/glm-search.png: the search of insurance claims with four counts doubled."""

from pathlib import Path

import steadfit as sf
from steadfit.rendering.files import write_figure

claims = sf.datasets.load("insurance")
claims.loc[[18, 19, 22, 23], "Claims"] *= 2
formula = "Claims ~ C(District) + C(Group) + C(Age)"
search = sf.forward_search(sf.glm(formula, claims, family="poisson", offset="log(Holders)"))
write_figure(search.plot(), Path(__file__).parents[1] / "images" / "glm-search.png")
