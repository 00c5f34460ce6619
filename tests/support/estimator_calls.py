"""Calls of built-in estimators, for what the public API cannot express.

That is: oracles, batches of replicates, values beyond the API's limits, and interpreted fits. As in the NumPy
references, a `sigma` of 0 selects the Poisson model.
"""

import numpy as np

import riskmc
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models import get_models
from riskmc.models.base import Batch


def supports_model(name, model):
    return model in get_builtin_estimators()[name].tags.models


def supports_unequal_variances(name):
    return get_builtin_estimators()[name].tags.supports_unequal_variances


def get_min_k(name):
    return get_builtin_estimators()[name].tags.min_k


def estimate_unchecked(name, x, sigma=1.0, theta=None, **parameters):
    """Run a compiled estimator without validation, on x of shape (k,) or (replicates, k).

    `parameters` must give all of the estimator's parameters, in order.
    """
    rows = np.atleast_2d(np.array(x, float))
    is_poisson = not np.any(sigma)
    shared_shape = (1, rows.shape[1])
    arrays = {"x": rows, "sigma": np.full(shared_shape, 1 if is_poisson else sigma, float)}
    if theta is not None:
        arrays["theta"] = np.full(shared_shape, theta, float)
    configured = ConfiguredEstimator(get_builtin_estimators()[name], name, {}, parameters)
    batch = Batch(get_models()["poisson" if is_poisson else "normal"], arrays)
    return configured.compute_estimates(batch).reshape(np.shape(x))


def estimate_vector(name, x, sigma=1.0, theta=None):
    """Call `riskmc.shrink`, or for an oracle `estimate_unchecked`, with `theta` defaulting to `x`."""
    if get_builtin_estimators()[name].is_oracle:
        return estimate_unchecked(name, x, sigma, x if theta is None else theta)
    if np.any(sigma):
        return riskmc.shrink(x, sigma, name)
    return riskmc.shrink(x, estimator=name, model="poisson")


def fit_interpreted(name, x, sigma=None):
    """Return the fitted parameters by name, from the uncompiled fit. Omit `sigma` if the fit takes none."""
    estimator = get_builtin_estimators()[name]
    arrays = [np.array(x, float)]
    if sigma is not None:
        arrays.append(np.full(len(x), sigma, float))
    return dict(zip(estimator.fitted_names, estimator.function(*arrays)[1], strict=True))
