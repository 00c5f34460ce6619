"""The base class for custom seed sequences, which NumPy exports only from a module that it lists as private.

This module does not import numba.
"""

from numpy.random.bit_generator import ISpawnableSeedSequence

__all__ = ["ISpawnableSeedSequence"]
