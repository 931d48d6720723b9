"""The error for a result that needs too large a dense matrix over the coefficients."""

from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.storage import MAX_ELEMENT_COUNT, StoredMatrix, densify


def check_dense_shape(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_ELEMENT_COUNT:
        raise SteadfitError.create_blind_safe(
            f"This result needs a dense matrix of {row_count:,} by {column_count:,}, and the limit "
            f"is {MAX_ELEMENT_COUNT:,} elements. Merge the levels of the largest class variable, "
            "or make it a random effect of lme."
        )


def densify_within_limit(matrix: StoredMatrix) -> FloatArray:
    check_dense_shape(*matrix.shape)
    return densify(matrix)
