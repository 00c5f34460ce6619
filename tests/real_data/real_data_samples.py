"""Data sets that several tests of `shrink`, `fit` and `compare` share."""

import numpy as np
import pandas as pd

# Rubin (1981). The expected estimates are those of Tak, Kelly and Morris, in the Rgbp paper.
SCHOOL_EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
SCHOOL_STANDARD_ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]
SCHOOL_ESTIMATES = [14.98, 8.08, 4.65, 7.59, 2.74, 4.63, 13.48, 9.19]

_area_rng = np.random.default_rng(15)
AREAS = pd.DataFrame(
    {
        "y": _area_rng.normal(size=24) + np.arange(24) % 3,
        "se": _area_rng.uniform(0.3, 1, 24),
        "region": ["north", "south", "west"] * 8,
        "code": [1, 2, 3] * 8,
        "income": _area_rng.normal(5e4, 1e4, 24),
        "hits": _area_rng.integers(0, 10, 24),
        "n": _area_rng.integers(10, 40, 24),
    }
)
NORMAL_FLAGS = "--value y --se se"
"""The flags that read AREAS as estimates with standard errors."""

SPARSE_RNG = np.random.default_rng(16)
SIGMA = np.sqrt(SPARSE_RNG.uniform(0.1, 1, 200))
NOISE = SIGMA * SPARSE_RNG.normal(size=200)
SPARSE_X = NOISE + 4 * (np.arange(200) < 20)
