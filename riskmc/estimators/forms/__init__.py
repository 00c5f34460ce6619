"""The subclasses of `Estimator`, one for each way in which an estimator can be written.

PhiEstimator        (1 − φ/S)x, for a scalar function φ of S, the sum of squares or the total count
RuleEstimator       a scalar function that is applied to each coordinate
VectorEstimator     a compiled function of the whole vector x
UserEstimator       a user's Python function of the whole vector x, and of any other data
DelegatingEstimator another estimator, which depends on the model and the number of units

These modules import numba lazily, so that reports can read the registry without loading it.
"""
