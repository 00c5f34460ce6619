"""Aliases for the NumPy array types."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

REAL_KINDS = "fiub"
"""The dtype kinds that hold real numbers: float, signed integer, unsigned integer and boolean."""
