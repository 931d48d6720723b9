"""The models as scikit-learn estimators, for pipelines and cross-validation."""

from steadfit.errors import import_extra

import_extra("sklearn", "sklearn")

from steadfit.sklearn.binning import ReducedMonotonicBinner  # noqa: E402
from steadfit.sklearn.cgam import ShapeConstrainedRegressor  # noqa: E402
from steadfit.sklearn.forward_search import ForwardSearchRegressor  # noqa: E402
from steadfit.sklearn.redmon import ReducedMonotonicRegressor  # noqa: E402
from steadfit.sklearn.wps import WarpedPlaneRegressor  # noqa: E402

__all__ = [
    "ForwardSearchRegressor",
    "ReducedMonotonicBinner",
    "ReducedMonotonicRegressor",
    "ShapeConstrainedRegressor",
    "WarpedPlaneRegressor",
]
