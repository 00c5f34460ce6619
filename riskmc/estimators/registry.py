"""Discovery of the built-in estimators."""

import pkgutil
from functools import cache
from importlib import import_module

from riskmc.estimators import builtin
from riskmc.estimators.base import Estimator


@cache
def get_builtin_estimators() -> dict[str, Estimator]:
    """Return the estimators that the modules in `builtin` list as ESTIMATORS, sorted by name."""
    estimators: dict[str, Estimator] = {}
    for module_info in pkgutil.iter_modules(builtin.__path__):
        module = import_module(f"{builtin.__name__}.{module_info.name}")
        estimators |= {estimator.name: estimator for estimator in module.ESTIMATORS}
    return dict(sorted(estimators.items()))
