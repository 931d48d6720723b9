"""The log survival function of the F distribution with one numerator degree of freedom.

SciPy's functions cannot be called from a cached kernel, and they underflow: one extreme response
can put the whole lower tail of the null distribution below 1e-308.
"""

import math

from steadfit.solvers.jit import kernel

_LOG_SQRT_PI = 0.5 * math.log(math.pi)
_MIN_HILL_DF = 40  # From this df, Hill's expansion is accurate to about ten digits.


@kernel
def compute_log_f_tail(f: float, df: float) -> float:
    """Return log P(F(1, df) > f). An infinite `df` gives the chi-squared distribution."""
    if f <= 0 or df <= 0:
        return 0.0
    if f == math.inf:
        return -math.inf
    if df == math.inf:
        return _compute_log_normal_tails(math.sqrt(f))
    if df >= _MIN_HILL_DF and f < 0.5 * df:
        return _compute_log_normal_tails(_compute_hill_deviate(f, df))
    a, x, one_minus_x = 0.5 * df, df / (df + f), f / (df + f)
    log_beta = math.lgamma(a) + _LOG_SQRT_PI - math.lgamma(a + 0.5)
    log_prefactor = -a * math.log1p(f / df) + 0.5 * math.log(one_minus_x) - log_beta
    if f >= 0.5 * df:
        return log_prefactor + math.log(_sum_hypergeometric_series(a + 0.5, a + 1, x) / a)
    return math.log1p(
        -2 * math.exp(log_prefactor) * _sum_hypergeometric_series(a + 0.5, 1.5, one_minus_x)
    )


@kernel
def _sum_hypergeometric_series(b: float, c: float, x: float) -> float:
    """Sum the hypergeometric series 2F1(b, 1; c; x) of the incomplete beta function."""
    total = term = 1.0
    while term > 1e-16 * total:
        term *= x * b / c
        total += term
        b, c = b + 1, c + 1
    return total


@kernel
def _compute_hill_deviate(f: float, df: float) -> float:
    """Return the normal deviate with the same tail probability (Hill 1970, Algorithm 395)."""
    a = df - 0.5
    b = 48 * a * a
    y = a * math.log1p(f / df)
    correction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    return ((correction + y + 3) / b + 1) * math.sqrt(y)


@kernel
def _compute_log_normal_tails(z: float) -> float:
    """Return log P(|Z| > z), by an asymptotic series where erfc would underflow."""
    u = z / math.sqrt(2.0)
    if u < 26:
        return math.log(math.erfc(u))
    r = 0.5 / (u * u)
    return -u * u - math.log(u) - _LOG_SQRT_PI + math.log1p(-r * (1 - 3 * r * (1 - 5 * r)))
