"""The built-in estimators. Each module has a list ESTIMATORS, which `estimators.registry` reads.

An estimator's function has the name that the literature uses. Its parameter names select the inputs that it
receives (see `forms.function`), so they are part of its behaviour. numba compiles these functions.
"""
