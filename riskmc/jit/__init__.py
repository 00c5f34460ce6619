"""Just-in-time compilation of undecorated Python functions with numba. No module here is statistical.

`linker` and `entry_points` compile functions, `options` and `bindings` configure them, and `numba_internals`
holds all code that depends on a private interface of numba, llvmlite or NumPy. `interpreter` runs the same
functions without numba.
"""
