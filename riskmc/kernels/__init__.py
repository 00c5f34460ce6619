"""Kernels, which are the loops that simulate replicates.

`general` runs any study. The *tuned* kernels, `simd` and `gpu`, run only φ estimators, (1 − φ(|X|²)/|X|²)X,
and rules that estimate one coordinate at a time.
"""
