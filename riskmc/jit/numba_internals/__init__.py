"""The code that depends on private interfaces of numba, llvmlite and NumPy.

Review this package before raising the upper bound on numba. `tests/jit/test_internals_boundary.py` checks
that no other module imports such an interface. This file imports nothing, so that a module of the package
that does not need numba can be imported without it.
"""
