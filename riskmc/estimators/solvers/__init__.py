"""Numerical solvers that fit the priors of the built-in estimators."""
