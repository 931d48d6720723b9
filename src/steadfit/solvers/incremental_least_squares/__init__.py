"""The least-squares forward search in near-linear time, with every step exact.

A step changes few rows, so the fit is updated instead of recomputed (`updates`). Only rows near
the subset's threshold can enter or leave, so only those are ranked (`bands`).
"""

import numpy as np
from numpy.typing import NDArray

# Row indices and copy counts. 32-bit integers halve the cache footprint.
Counts = NDArray[np.int32]

# Distances of subset rows are multiplied by this, so that rounding cannot decide ties.
SUBSET_TIE_BREAK_FACTOR = 1 - 1e-12
