"""The GPU kernels, for the same estimators and models as `riskmc.kernels.simd`, which defines their terms.

`thread_functions` has the code that one GPU thread runs, `kernel` compiles and launches it on an abstract
device, and `cuda` implements that device. The results equal those of the CPU up to rounding.
"""
