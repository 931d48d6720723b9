"""The LAPACK Cholesky factor of a weighted Gram matrix X'WX, and quantities derived from it."""

import numpy as np
from scipy.linalg import lapack

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.absorption import AbsorbedFactor, factor_block_gram
from steadfit.solvers.linalg.block_matrix import CHUNK_SIZE, BlockMatrix, MatrixProduct
from steadfit.solvers.linalg.columns import DesignColumns
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.linalg.storage import StoredMatrix

# A relative pivot is the fraction of a column's norm that is orthogonal to earlier columns.
# Cholesky's error is eps / pivot^2, so below this value the columns are orthogonalized directly.
_MIN_RELATIVE_PIVOT = 1e-3
_MIN_THREADED_WIDTH = 128

# The upper triangular R with R'R = X'WX, or its structured form if X has absorbed columns.
InformationFactor = FloatArray | AbsorbedFactor


def factor_information(x: DesignColumns, weights: FloatArray) -> InformationFactor | None:
    """Return the factor of X'WX, or None if that is not positive definite."""
    if isinstance(x, MatrixProduct) and x.partition is not None:
        gram = x.compute_block_gram(weights)
        if not (gram.squares > 0).all() or not np.isfinite(gram.complement).all():
            return None
        absorbed_factor = factor_block_gram(x, weights, gram, _MIN_RELATIVE_PIVOT**2)
        return None if absorbed_factor.aliased.any() else absorbed_factor
    return factor_dense_information(x, weights)


def factor_dense_information(x: DesignColumns, weights: FloatArray) -> FloatArray | None:
    """Return the upper triangular R with R'R = X'WX, or None if not positive definite."""
    if isinstance(x, MatrixProduct):
        product = x.compute_gram(weights)
    else:
        product = (
            (x.T * weights).dot(x)
            if x.size < CHUNK_SIZE
            else BlockMatrix.from_array(x).compute_gram(weights)
        )
    if not len(product):
        return product
    factor, failed = _factor_cholesky(product)
    # Use Python floats: a search calls this thousands of times with few columns.
    for pivot, total in zip(factor.diagonal().tolist(), product.diagonal().tolist(), strict=True):
        if failed or not pivot * pivot > _MIN_RELATIVE_PIVOT**2 * total:
            break
    else:
        return factor
    if not np.isfinite(product).all() or weights.min(initial=0.0) < 0:
        return None if failed or not np.isfinite(factor).all() else factor
    r_factor = compute_r_factor(x, weights)
    return None if r_factor.aliased.any() else r_factor.rows


def is_ill_conditioned(factor: InformationFactor) -> bool:
    """Whether a column of the triangular `factor` is nearly collinear with earlier ones."""
    if isinstance(factor, AbsorbedFactor):
        return factor.min_relative_pivot < _MIN_RELATIVE_PIVOT
    return bool(
        (np.abs(factor.diagonal()) < _MIN_RELATIVE_PIVOT * np.linalg.norm(factor, axis=0)).any()
    )


def _factor_cholesky(product: FloatArray) -> tuple[FloatArray, bool]:
    """Return the upper Cholesky factor, and whether the factorization failed.

    SciPy has less call overhead, but on a large matrix its BLAS threads contend with NumPy's
    busy-waiting threads.
    """
    if len(product) < _MIN_THREADED_WIDTH:
        factor, failed = lapack.dpotrf(product)
        return factor, bool(failed)
    try:
        return np.asarray(np.linalg.cholesky(product.T).T, float), False
    except np.linalg.LinAlgError:
        return product, True


def solve_factored(factor: InformationFactor, right: FloatArray) -> FloatArray:
    """Solve R'R b = right."""
    if isinstance(factor, AbsorbedFactor):
        return np.asarray(factor.root @ (right @ factor.root))
    solution: FloatArray = lapack.dpotrs(factor, right)[0] if len(factor) else right
    return solution


def invert_factor(factor: InformationFactor) -> StoredMatrix:
    """The inverse of R, which is a square root of the inverse information."""
    if isinstance(factor, AbsorbedFactor):
        return factor.root
    root: FloatArray = lapack.dtrtri(factor)[0] if len(factor) else factor
    return root


def compute_leverages(x: DesignColumns, weights: FloatArray, root: FloatArray) -> FloatArray:
    """w x'Vx for each row, where V is `root @ root.T`; zero where the weight is undefined."""
    if isinstance(x, MatrixProduct):
        squares = x.compute_row_norms(root) ** 2
    else:
        product = root.T.dot(x.T)
        squares = np.einsum("ij,ij->j", product, product)
    squares *= weights
    return np.fmax(squares, 0.0, out=squares)
